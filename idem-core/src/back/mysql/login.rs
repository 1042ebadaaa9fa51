//! Connects, starts TLS, and proves the password.

use bytes::{Buf, BufMut};
use rustls::pki_types::ServerName;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;

use super::config::{Address, Settings};
use super::greeting::{CLIENT_SSL, Greeting};
use super::wire::{EOF, Fault, OK, Wire, malformed, until_nul};
use crate::back::tls::Verify;

const CLIENT_LONG_PASSWORD: u32 = 1;
const CLIENT_CONNECT_WITH_DB: u32 = 1 << 3;
const CLIENT_PROTOCOL_41: u32 = 1 << 9;
const CLIENT_TRANSACTIONS: u32 = 1 << 13;
const CLIENT_SECURE_CONNECTION: u32 = 1 << 15;
const CLIENT_MULTI_STATEMENTS: u32 = 1 << 16;
const CLIENT_MULTI_RESULTS: u32 = 1 << 17;
const CLIENT_PLUGIN_AUTH: u32 = 1 << 19;

const CAPABILITIES: u32 = CLIENT_LONG_PASSWORD
    | CLIENT_CONNECT_WITH_DB
    | CLIENT_PROTOCOL_41
    | CLIENT_TRANSACTIONS
    | CLIENT_SECURE_CONNECTION
    | CLIENT_MULTI_STATEMENTS
    | CLIENT_MULTI_RESULTS
    | CLIENT_PLUGIN_AUTH;

const UTF8MB4_GENERAL_CI: u8 = 45;

const NATIVE: &[u8] = b"mysql_native_password";
const CACHING_SHA2: &[u8] = b"caching_sha2_password";

/// How well the connection is protected from other readers.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Privacy {
    Plain,
    Encrypted,
    Verified,
}

pub(super) async fn log_in(settings: &Settings, password: &str) -> Result<Wire, Fault> {
    let mut wire = Wire::new(match &settings.address {
        Address::Tcp(host, port) => {
            let socket = TcpStream::connect((host.as_str(), *port)).await?;
            socket.set_nodelay(true)?;
            Box::new(socket)
        }
        #[cfg(unix)]
        Address::Unix(path) => Box::new(tokio::net::UnixStream::connect(path).await?),
    });
    let Greeting { has_tls, nonce, plugin } = Greeting::parse(wire.receive().await?)?;

    let (mut capabilities, mut privacy) = (CAPABILITIES, Privacy::Plain);
    match (&settings.address, &settings.tls) {
        (Address::Tcp(host, _), Some(tls)) if has_tls => {
            let name = ServerName::try_from(host.clone()).map_err(std::io::Error::other)?;
            capabilities |= CLIENT_SSL;
            wire.send(&introduction(capabilities)).await?;
            wire = wire.wrap(|socket| tls.connector.connect(name, socket)).await?;
            let is_verified = tls.verify != Verify::Nothing;
            privacy = if is_verified { Privacy::Verified } else { Privacy::Encrypted };
        }
        (Address::Tcp(..), Some(tls)) if tls.is_required => {
            return Err(Fault::Broken("the server does not offer TLS".into()));
        }
        (Address::Tcp(..), _) => {}
        #[cfg(unix)]
        (Address::Unix(_), _) => privacy = Privacy::Verified,
    }

    // The greeting names only the default plugin. If the account has another, the server says so
    // next.
    let plugin = if plugin == CACHING_SHA2 { CACHING_SHA2 } else { NATIVE };
    let (mut response, first) =
        (introduction(capabilities), proof(plugin, &nonce, password, privacy)?);
    response.extend(terminated(settings.user.as_bytes()));
    response.push(u8::try_from(first.len()).expect("it is a digest"));
    response.extend([first, terminated(settings.database.as_bytes()), terminated(plugin)].concat());
    wire.send(&response).await?;
    loop {
        let mut packet = wire.receive().await?;
        match (packet.get_u8(), &packet[..]) {
            (OK, _) => return Ok(wire),
            (EOF, _) => {
                let plugin = until_nul(&mut packet);
                let nonce = &packet[..packet.len().min(20)];
                wire.send(&proof(&plugin, nonce, password, privacy)?).await?;
            }
            // `caching_sha2_password` says whether its cache had the account.
            (1, [3]) => {}
            (1, [4]) => wire.send(&in_clear(password, privacy, Privacy::Encrypted)?).await?,
            _ => return Err(malformed()),
        }
    }
}

/// The start of the client's answer to the greeting. Sent alone, it asks the server to start TLS.
fn introduction(capabilities: u32) -> Vec<u8> {
    let mut packet = Vec::new();
    packet.put_u32_le(capabilities);
    packet.put_u32_le(1 << 30);
    packet.put_u8(UTF8MB4_GENERAL_CI);
    packet.put_bytes(0, 23);
    packet
}

fn proof(plugin: &[u8], nonce: &[u8], password: &str, privacy: Privacy) -> Result<Vec<u8>, Fault> {
    let xor = |left: &[u8], right: &[u8]| left.iter().zip(right).map(|(l, r)| l ^ r).collect();
    match plugin {
        NATIVE | CACHING_SHA2 if password.is_empty() => Ok(Vec::new()),
        NATIVE => {
            let hash = Sha1::digest(password);
            Ok(xor(&hash, &Sha1::digest([nonce, &Sha1::digest(hash)].concat())))
        }
        CACHING_SHA2 => {
            let hash = Sha256::digest(password);
            Ok(xor(&hash, &Sha256::digest([&Sha256::digest(hash), nonce].concat())))
        }
        b"mysql_clear_password" => in_clear(password, privacy, Privacy::Verified),
        _ => Err(Fault::Broken(format!(
            "the account logs in with `{}`. idem knows `caching_sha2_password`, \
             `mysql_native_password` and `mysql_clear_password`",
            plugin.escape_ascii()
        ))),
    }
}

fn in_clear(password: &str, privacy: Privacy, needed: Privacy) -> Result<Vec<u8>, Fault> {
    if privacy >= needed {
        return Ok(terminated(password.as_bytes()));
    }
    let mode = if needed == Privacy::Verified { "verify_identity" } else { "required" };
    Err(Fault::Broken(format!(
        "the server asks for the password itself, which idem sends only with `ssl-mode={mode}` or \
         over a Unix socket"
    )))
}

fn terminated(text: &[u8]) -> Vec<u8> {
    [text, &[0]].concat()
}
