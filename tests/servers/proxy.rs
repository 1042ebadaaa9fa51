//! A loopback proxy that breaks connections on demand.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Mode {
    #[default]
    Forward,
    /// Cuts the connection instead of delivering the next request.
    CutRequest,
    /// Cuts the connection instead of delivering the next reply.
    CutReply,
    /// Accepts connections and requests, and never answers.
    Swallow,
}

/// What the network between the client and the server is like.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub(crate) one_way: Duration,
    /// Shared by all connections.
    pub(crate) per_byte: Duration,
}

#[derive(Default)]
struct Shared {
    mode: Mutex<Mode>,
    requests: AtomicUsize,
    link: Link,
    /// When the link will have carried all that it has been given.
    free_at: Mutex<Option<Instant>>,
}

pub(crate) struct Proxy {
    shared: Arc<Shared>,
    /// The upstream's URL, through the proxy.
    pub(crate) url: String,
}

impl Proxy {
    pub(crate) fn new(url: &str) -> Self {
        Self::over(Link::default(), url)
    }

    pub(crate) fn over(link: Link, url: &str) -> Self {
        let upstream = url.split(['@', '/', '?']).find(|part| part.starts_with("127.0.0.1:"));
        let upstream = upstream.unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(&upstream, &listener.local_addr().unwrap().to_string());
        let proxy = Self { shared: Arc::new(Shared { link, ..Shared::default() }), url };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                let (client, server) = (client.unwrap(), TcpStream::connect(&upstream).unwrap());
                relay(&shared, &client, &server, Mode::CutRequest);
                relay(&shared, &server, &client, Mode::CutReply);
            }
        });
        proxy
    }

    pub(crate) fn set(&self, mode: Mode) {
        *self.shared.mode.lock().unwrap() = mode;
    }

    pub(crate) fn mode(&self) -> Mode {
        *self.shared.mode.lock().unwrap()
    }

    /// How many small requests clients have sent.
    pub(crate) fn requests(&self) -> usize {
        self.shared.requests.load(SeqCst)
    }
}

fn relay(shared: &Arc<Shared>, from: &TcpStream, to: &TcpStream, cut: Mode) {
    let (shared, mut from, mut to) =
        (shared.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let (link, (wire, arrivals)) = (shared.link, mpsc::channel::<(Instant, Vec<u8>)>());
    thread::spawn(move || {
        for (due, bytes) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Both));
    });
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            shared.requests.fetch_add(usize::from(cut == Mode::CutRequest), SeqCst);
            let mut mode = shared.mode.lock().unwrap();
            if *mode == cut {
                *mode = Mode::Forward;
                break;
            }
            let swallows = *mode == Mode::Swallow;
            drop(mode);
            let mut free_at = shared.free_at.lock().unwrap();
            let sent = Instant::now().max(free_at.unwrap_or_else(Instant::now))
                + link.per_byte * u32::try_from(len).unwrap();
            *free_at = Some(sent);
            drop(free_at);
            thread::sleep(sent.saturating_duration_since(Instant::now()));
            if !swallows && wire.send((sent + link.one_way, buffer[..len].to_vec())).is_err() {
                break;
            }
        }
        drop(from.shutdown(Shutdown::Both));
    });
}
