//! Reads a MySQL URL. Its parameters have the names of the `mysql` client's options.

use std::fmt;
use std::sync::Arc;

use tokio_rustls::TlsConnector;

use crate::back::open::Password;
use crate::back::tls::{Tls, Verify};
use crate::back::url::{ServerUrl, bad_parameter};
use crate::store::StoreError;

const PARAMETERS: &str =
    "`table`, `durable=false`, `socket`, `ssl-mode`, `ssl-ca`, `ssl-cert` and `ssl-key`";

/// Everything that a new connection needs.
pub(super) struct Settings {
    pub(super) address: Address,
    /// `None` where TLS is off.
    pub(super) tls: Option<Encryption>,
    pub(super) user: String,
    pub(super) password: Password,
    pub(super) database: String,
    pub(super) table: String,
    /// Whether to refuse a server that can lose a commit in a crash.
    pub(super) is_durable: bool,
}

pub(super) enum Address {
    Tcp(String, u16),
    #[cfg(unix)]
    Unix(String),
}

pub(super) struct Encryption {
    pub(super) connector: TlsConnector,
    pub(super) verify: Verify,
    pub(super) is_required: bool,
}

impl Settings {
    pub(super) fn parse(rest: &str, password: Option<Password>) -> Result<Self, StoreError> {
        let url = ServerUrl::parse(rest)?;
        let mut address = match &url.hosts[..] {
            [] => Address::Tcp("localhost".into(), 3306),
            [(host, port)] => Address::Tcp(host.clone(), port.unwrap_or(3306)),
            _ => return Err(StoreError::refused("a MySQL URL takes one host")),
        };
        let (mut table, mut is_durable) = ("idem_records".to_owned(), true);
        let (mut tls, mut mode) = (Tls::default(), None);
        for (name, value) in url.parameters {
            match (name.as_str(), value.as_str()) {
                ("table", _) => table = value,
                ("durable", "true" | "false") => is_durable = value == "true",
                #[cfg(unix)]
                ("socket", _) => address = Address::Unix(value),
                ("ssl-mode" | "sslmode", _) => mode = Some(value.to_lowercase().replace('-', "_")),
                ("ssl-ca" | "sslca" | "sslrootcert", _) => tls.roots = Some(value),
                ("ssl-cert" | "sslcert", _) => tls.certificate = Some(value),
                ("ssl-key" | "sslkey", _) => tls.key = Some(value),
                // These parameters are for sqlx. They are ignored, so that one URL can serve both.
                ("charset" | "collation" | "timezone" | "statement-cache-capacity", _) => {}
                _ => return Err(bad_parameter(&name, PARAMETERS)),
            }
        }
        let is_name = |name: &String| !name.is_empty() && !name.contains('\0');
        let Some(user) = url.user.filter(|user| is_name(user) && is_name(&url.path)) else {
            return Err(StoreError::refused(
                "a MySQL URL must name a user and a database: `mysql://user:password@host/database`",
            ));
        };
        let given = url.password.unwrap_or_default();
        Ok(Self {
            address,
            tls: encryption(mode.as_deref(), tls)?,
            user,
            password: password.unwrap_or_else(|| Password(Arc::new(move || Ok(given.clone())))),
            database: url.path,
            table,
            is_durable,
        })
    }
}

fn encryption(mode: Option<&str>, tls: Tls) -> Result<Option<Encryption>, StoreError> {
    // Naming a root means that the server is checked against it.
    let implied = match tls.roots.as_deref() {
        Some("system") => Verify::IssuerAndHost,
        Some(_) => Verify::Issuer,
        None => Verify::Nothing,
    };
    let (verify, is_required) = match mode {
        Some("disabled") => return Ok(None),
        None | Some("preferred") => (implied, implied != Verify::Nothing),
        Some("required") => (implied, true),
        // Anyone can get a certificate from the system's roots, so with those the name must match too.
        Some("verify_ca") if implied == Verify::Issuer => (implied, true),
        Some("verify_ca" | "verify_identity") => (Verify::IssuerAndHost, true),
        Some(_) => {
            return Err(bad_parameter(
                "ssl-mode",
                "`disabled`, `preferred`, `required`, `verify_ca` or `verify_identity`",
            ));
        }
    };
    let connector = Arc::new(Tls { verify, ..tls }.config()?).into();
    Ok(Some(Encryption { connector, verify, is_required }))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{}:{port}", host.escape_debug()),
            #[cfg(unix)]
            Self::Unix(path) => path.escape_debug().fmt(f),
        }
    }
}
