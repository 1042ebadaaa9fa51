//! Reads the first packet that a server sends.

use bytes::{Buf, Bytes};

use super::wire::{Fault, malformed, take, until_nul};

pub(super) const CLIENT_SSL: u32 = 1 << 11;

const PROTOCOL: u8 = 10;

pub(super) struct Greeting {
    pub(super) has_tls: bool,
    pub(super) nonce: Vec<u8>,
    /// The server's default way of logging in.
    pub(super) plugin: Bytes,
}

impl Greeting {
    pub(super) fn parse(mut packet: Bytes) -> Result<Self, Fault> {
        if packet.try_get_u8()? != PROTOCOL {
            return Err(malformed());
        }
        // The server's version, and the connection's id.
        until_nul(&mut packet);
        take(&mut packet, 4)?;
        let start = take(&mut packet, 9)?;
        let has_tls = u32::from(packet.try_get_u16_le()?) & CLIENT_SSL != 0;
        // The collation, the status, more capabilities, the nonce's length, and padding.
        take(&mut packet, 16)?;
        let nonce = [&start[..8], &take(&mut packet, 13)?[..12]].concat();
        Ok(Self { has_tls, nonce, plugin: until_nul(&mut packet) })
    }
}
