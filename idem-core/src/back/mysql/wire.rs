//! The part of MySQL's protocol that the store needs: packets, and scripts of text statements.
//!
//! idem speaks it itself because the client libraries take no rustls configuration. Each would turn
//! on a provider for the whole application, or panic without one.

use std::io;

use bytes::{Buf, Bytes, TryGetError};
use futures_util::FutureExt;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, empty, join,
    sink,
};

use crate::tx::SqlError;

/// A packet of this length is continued in the next.
const FULL: usize = 0xff_ffff;

const COM_QUIT: u8 = 1;
const COM_QUERY: u8 = 3;
const SERVER_MORE_RESULTS_EXISTS: u16 = 8;

/// The first byte of a packet or of a value says what it is.
pub(super) const OK: u8 = 0;
pub(super) const EOF: u8 = 0xfe;
const ERR: u8 = 0xff;
const NULL: u8 = 0xfb;

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// Why an exchange failed.
pub(super) enum Fault {
    /// The server's own error, with its number.
    Server(u16, String),
    /// The connection is of no further use.
    Broken(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Broken(match error.kind() {
            io::ErrorKind::UnexpectedEof => "the server closed the connection".into(),
            _ => error.to_string(),
        })
    }
}

impl From<TryGetError> for Fault {
    fn from(_: TryGetError) -> Self {
        malformed()
    }
}

impl From<Fault> for SqlError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Server(number, message) => Self::new(Some(number.to_string()), message),
            Fault::Broken(message) => Self::new(None, message),
        }
    }
}

pub(super) fn malformed() -> Fault {
    Fault::Broken("the server's answer is not what MySQL would send".into())
}

/// A row of a result. Numbers are in decimal.
pub(super) struct Values(Vec<Option<Bytes>>);

impl Values {
    pub(super) fn bytes(&self, column: usize) -> Option<&Bytes> {
        self.0.get(column)?.as_ref()
    }

    pub(super) fn text(&self, column: usize) -> Option<&str> {
        str::from_utf8(self.bytes(column)?).ok()
    }

    pub(super) fn number<N: std::str::FromStr>(&self, column: usize) -> Option<N> {
        self.text(column)?.parse().ok()
    }

    pub(super) fn is_true(&self, column: usize) -> bool {
        self.text(column) == Some("1")
    }
}

/// The rows of each statement in a script that has any columns.
pub(super) type Results = Vec<Vec<Values>>;

pub(super) struct Wire {
    socket: BufReader<Box<dyn Socket>>,
    sequence: u8,
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket: BufReader::new(socket), sequence: 0 }
    }

    /// Wraps the socket in another layer, such as TLS. Any bytes that were read ahead are dropped.
    pub(super) async fn wrap<S: Socket + 'static, F: Future<Output = io::Result<S>>>(
        self,
        wrap: impl FnOnce(Box<dyn Socket>) -> F,
    ) -> io::Result<Self> {
        let socket = wrap(self.socket.into_inner()).await?;
        Ok(Self { sequence: self.sequence, ..Self::new(Box::new(socket)) })
    }

    /// Returns a wire that only sends and one that only receives, which can be used at the same time.
    pub(super) fn split(self) -> (Self, Self) {
        let (reader, writer) = tokio::io::split(self.socket.into_inner());
        (Self::new(Box::new(join(empty(), writer))), Self::new(Box::new(join(reader, sink()))))
    }

    /// Whether an idle connection has closed. A server sends nothing unasked, except as it hangs
    /// up.
    pub(super) fn is_closed(&mut self) -> bool {
        self.socket.fill_buf().now_or_never().is_some()
    }

    pub(super) async fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let mut packets = Vec::with_capacity(payload.len() + 8);
        let ending = payload.len().is_multiple_of(FULL).then_some(&[][..]);
        for part in payload.chunks(FULL).chain(ending) {
            packets.extend(&part.len().to_le_bytes()[..3]);
            packets.push(self.sequence);
            packets.extend(part);
            self.sequence = self.sequence.wrapping_add(1);
        }
        self.socket.write_all(&packets).await?;
        self.socket.flush().await
    }

    /// The next packet, which is never empty.
    pub(super) async fn receive(&mut self) -> Result<Bytes, Fault> {
        let mut payload = Vec::new();
        loop {
            let header = self.socket.read_u32_le().await?;
            let (start, len) = (payload.len(), header as usize & FULL);
            self.sequence = header.to_le_bytes()[3].wrapping_add(1);
            payload.resize(start + len, 0);
            self.socket.read_exact(&mut payload[start..]).await?;
            if len < FULL {
                break;
            }
        }
        match &payload[..] {
            [] => Err(malformed()),
            [ERR, low, high, b'#', _, _, _, _, _, message @ ..]
            | [ERR, low, high, message @ ..] => Err(Fault::Server(
                u16::from_le_bytes([*low, *high]),
                String::from_utf8_lossy(message).into(),
            )),
            _ => Ok(payload.into()),
        }
    }

    /// Sends statements, which the server runs up to the first that fails.
    pub(super) async fn ask(&mut self, script: &[&str]) -> io::Result<()> {
        self.sequence = 0;
        let mut command = vec![COM_QUERY];
        for part in script {
            command.extend_from_slice(part.as_bytes());
        }
        self.send(&command).await
    }

    /// Reads the answer to one script. After a failure, `results` has what the statements before it
    /// returned.
    pub(super) async fn answer(&mut self, results: &mut Results) -> Result<(), Fault> {
        loop {
            let mut first = self.receive().await?;
            let status = if first[0] == OK {
                // The marker, the number of rows changed, and the last id.
                for _ in 0..3 {
                    length(&mut first)?;
                }
                first.try_get_u16_le()?
            } else {
                // The columns are described first, and read here by position.
                self.until_eof(|_| Ok(())).await?;
                let mut rows = Vec::new();
                let status = self.until_eof(|row| values(row).map(|row| rows.push(row))).await?;
                results.push(rows);
                status
            };
            if status & SERVER_MORE_RESULTS_EXISTS == 0 {
                return Ok(());
            }
        }
    }

    /// The rows of the last statement in `script` that has columns.
    pub(super) async fn query(&mut self, script: &str) -> Result<Vec<Values>, Fault> {
        let mut results = Vec::new();
        self.ask(&[script]).await?;
        self.answer(&mut results).await?;
        Ok(results.pop().unwrap_or_default())
    }

    /// [`query`](Self::query), for a statement that returns one row.
    pub(super) async fn query_one(&mut self, script: &str) -> Result<Values, Fault> {
        self.query(script).await?.pop().ok_or_else(malformed)
    }

    /// Passes each packet to `each` until an EOF packet, and returns the server's status from that.
    async fn until_eof(
        &mut self,
        mut each: impl FnMut(Bytes) -> Result<(), Fault>,
    ) -> Result<u16, Fault> {
        loop {
            let packet = self.receive().await?;
            if let [EOF, _, _, low, high] = packet[..] {
                return Ok(u16::from_le_bytes([low, high]));
            }
            each(packet)?;
        }
    }

    /// Tells the server that the client is leaving. Otherwise the server logs a warning.
    pub(super) async fn quit(&mut self) {
        self.sequence = 0;
        drop(self.send(&[COM_QUIT]).await);
    }
}

/// Reads an integer of variable width. Returns `None` for `NULL`.
fn length(packet: &mut Bytes) -> Result<Option<u64>, Fault> {
    Ok(Some(match packet.try_get_u8()? {
        NULL => return Ok(None),
        0xfc => packet.try_get_uint_le(2)?,
        0xfd => packet.try_get_uint_le(3)?,
        0xfe => packet.try_get_uint_le(8)?,
        small => small.into(),
    }))
}

pub(super) fn take(packet: &mut Bytes, len: u64) -> Result<Bytes, Fault> {
    let len = usize::try_from(len).ok().filter(|len| *len <= packet.len());
    Ok(packet.split_to(len.ok_or_else(malformed)?))
}

pub(super) fn until_nul(packet: &mut Bytes) -> Bytes {
    let text = packet.split_to(packet.iter().position(|byte| *byte == 0).unwrap_or(packet.len()));
    packet.advance(packet.len().min(1));
    text
}

fn values(mut packet: Bytes) -> Result<Values, Fault> {
    let mut values = Vec::new();
    while !packet.is_empty() {
        values.push(length(&mut packet)?.map(|len| take(&mut packet, len)).transpose()?);
    }
    Ok(Values(values))
}
