//! A loopback link with a set delay. It is a process of its own, so that its processor time is not
//! counted as the caller's.

use std::io::{BufRead, BufReader, Read, Write, stdin};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, process, thread};

pub struct Link {
    process: Child,
    /// The server's URL, by way of the link.
    pub url: String,
}

impl Link {
    pub fn to(url: &str, round_trip: Duration) -> Self {
        let server = url[url.find("127.0.0.1").unwrap()..].split(['/', '?']).next().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["link", server, &round_trip.as_micros().to_string()]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let address =
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url: url.replace(server, &address) }
    }
}

impl Drop for Link {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}

/// The link's own process.
pub fn serve() {
    let [server, micros] = [2, 3].map(|at| env::args().nth(at).unwrap());
    let delay = Duration::from_micros(micros.parse().unwrap()) / 2;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    println!("{}", listener.local_addr().unwrap());
    thread::spawn(|| {
        drop(stdin().read_to_end(&mut Vec::new()));
        process::exit(0);
    });
    for client in listener.incoming() {
        let (client, server) = (client.unwrap(), TcpStream::connect(&server).unwrap());
        carry(client.try_clone().unwrap(), server.try_clone().unwrap(), delay);
        carry(server, client, delay);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    to.set_nodelay(true).unwrap();
    let (sender, on_the_way) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            drop(sender.send((Instant::now() + delay, buffer[..count].to_vec())));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in on_the_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            drop(to.write_all(&bytes));
        }
        drop(to.shutdown(Shutdown::Both));
    });
}
