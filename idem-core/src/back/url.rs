//! Takes a store's URL apart. A server's may name several hosts, or none, which a general URL
//! parser refuses.

use percent_encoding::percent_decode_str;

use crate::store::StoreError;

/// The parts of `//user:password@host:port,host:port/path?parameters`, percent-decoded.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "redis"))]
pub(super) struct ServerUrl {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    /// An IPv6 address is without its brackets.
    pub(super) hosts: Vec<(String, Option<u16>)>,
    pub(super) path: String,
    pub(super) parameters: Vec<(String, String)>,
}

#[cfg(any(feature = "postgres", feature = "mysql", feature = "redis"))]
impl ServerUrl {
    /// `rest` is what follows the scheme's colon.
    pub(super) fn parse(rest: &str) -> Result<Self, StoreError> {
        let malformed = |cause: &str| {
            StoreError::refused(format!(
                "the store's URL is malformed: {cause}. Percent-encode any `/`, `?` or `#` in its password"
            ))
        };
        let rest = rest.strip_prefix("//").ok_or_else(|| malformed("it has no `//`"))?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = location.split_once('/').unwrap_or((location, ""));
        // A password with such a character can still parse, as a port and a path, which later
        // messages would quote.
        if rest.contains('#') || path.contains('@') {
            return Err(malformed("it has a `#`, or an `@` in its path"));
        }
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let host = |address: &str| {
            let (host, port) = match address.rsplit_once(':') {
                Some((host, port)) if !port.ends_with(']') => (host, port),
                _ => (address, ""),
            };
            let port = (!port.is_empty()).then(|| port.parse()).transpose();
            let port = port.map_err(|_| malformed("its port is not a number up to 65535"))?;
            Ok((decode(host.trim_matches(['[', ']']))?, port))
        };
        let optional = |part: &str| (!part.is_empty()).then(|| decode(part)).transpose();
        Ok(Self {
            user: optional(user)?,
            password: optional(password)?,
            hosts: hosts.split_terminator(',').map(host).collect::<Result<_, StoreError>>()?,
            path: decode(path)?,
            parameters: parameters(query),
        })
    }
}

#[allow(dead_code, reason = "DynamoDB's names need no decoding")]
pub(super) fn decode(part: &str) -> Result<String, StoreError> {
    let decoded = percent_decode_str(part).decode_utf8();
    decoded
        .map(String::from)
        .map_err(|_| StoreError::refused("the store's URL is not UTF-8 once it is decoded"))
}

pub(super) fn parameters(query: &str) -> Vec<(String, String)> {
    form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

/// The error for a parameter that is unknown, or has a wrong value. It is named only if it looks like
/// a name, since a malformed URL can have a part of its password there.
pub(super) fn bad_parameter(name: &str, expected: &str) -> StoreError {
    let is_name = name.len() <= 32
        && name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte));
    let name = if is_name { format!("the parameter `{name}`") } else { "a parameter".into() };
    StoreError::refused(format!("idem cannot use {name} in the store's URL. It takes {expected}"))
}
