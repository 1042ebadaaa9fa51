//! Lines in and out of a pipe.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::{self, JoinHandle};

/// The longest message, in bytes.
const LONGEST: u64 = 256 << 20;
/// How many bytes a pipe holds.
const PIPE: usize = 64 << 10;

/// Passes each line to `hear`, until the input ends or has a line that is too long.
pub(super) async fn read(input: impl AsyncRead + Unpin, side: &str, hear: impl Fn(Vec<u8>)) {
    // Each read of standard input goes through another thread, so one read empties the pipe.
    let mut input = BufReader::with_capacity(PIPE, input);
    loop {
        let mut line = Vec::new();
        match (&mut input).take(LONGEST).read_until(b'\n', &mut line).await {
            Ok(length) if length as u64 == LONGEST => {
                return tracing::error!(target: "idem", "the {side} sent a message of over 256 MiB");
            }
            Ok(1..) => hear(line),
            _ => return,
        }
    }
}

/// Writes each message that is sent as a line. The task ends, and closes `output`, once the sender has
/// been dropped. Sending never waits, because a side that is busy writing may not be reading.
pub(super) fn write(
    mut output: impl AsyncWrite + Unpin + 'static,
) -> (UnboundedSender<Vec<u8>>, JoinHandle<()>) {
    let (sender, mut messages) = mpsc::unbounded_channel::<Vec<u8>>();
    let task = task::spawn_local(async move {
        while let Some(mut line) = messages.recv().await {
            line.extend((!line.ends_with(b"\n")).then_some(b'\n'));
            if output.write_all(&line).await.and(output.flush().await).is_err() {
                return;
            }
        }
    });
    (sender, task)
}
