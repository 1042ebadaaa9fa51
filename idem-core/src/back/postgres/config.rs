//! Reads a PostgreSQL URL, with libpq's parameters and its environment variables.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::back::open::Password;
use crate::back::tls::{Tls, Verify};
use crate::back::url::{ServerUrl, bad_parameter};
use crate::store::StoreError;

/// The parameters that the client reads for itself.
const CLIENT: [&str; 19] = [
    "user",
    "password",
    "dbname",
    "host",
    "hostaddr",
    "port",
    "options",
    "application_name",
    "sslmode",
    "sslnegotiation",
    "channel_binding",
    "connect_timeout",
    "target_session_attrs",
    "load_balance_hosts",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
];

/// The parameters that idem reads itself. The last is for sqlx, and is accepted but ignored.
const OWN: [&str; 6] =
    ["table", "pgbouncer", "sslrootcert", "sslcert", "sslkey", "statement-cache-capacity"];

/// The variables that stand in for parameters which the URL lacks.
const VARIABLES: [(&str, &str); 13] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGDATABASE", "dbname"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGCHANNELBINDING", "channel_binding"),
];

/// Everything that a new connection needs.
pub(super) struct Settings {
    pub(super) config: Config,
    /// `None` where TLS is off.
    pub(super) tls: Option<MakeRustlsConnect>,
    pub(super) password: Option<Password>,
    /// The URL says that there is a pooler.
    pub(super) is_pooled: bool,
    pub(super) table: String,
    /// The hosts and ports, which are safe to show.
    pub(super) address: String,
    /// How long connecting may take, over all the hosts.
    pub(super) patience: Duration,
}

struct Parameters(BTreeMap<String, String>);

impl Settings {
    pub(super) fn parse(rest: &str, password: Option<Password>) -> Result<Self, StoreError> {
        let mut parameters = Parameters::of(ServerUrl::parse(rest)?)?;
        let tls = parameters.tls()?;
        let is_pooled = match parameters.0.get("pgbouncer").map(String::as_str) {
            None | Some("false") => false,
            Some("true") => true,
            Some(_) => return Err(bad_parameter("pgbouncer", "`true` or `false`")),
        };
        let config = parameters.client_config()?;
        let hosts = u32::try_from(config.get_hosts().len()).unwrap_or(u32::MAX);
        let patience =
            config.get_connect_timeout().map_or(Duration::ZERO, |each| each.saturating_mul(hosts));
        Ok(Self {
            tls: tls.map(|tls| tls.config().map(MakeRustlsConnect::new)).transpose()?,
            password,
            is_pooled,
            table: parameters.0.remove("table").unwrap_or_else(|| "idem_records".into()),
            address: format!("{}:{}", parameters.0["host"].escape_debug(), parameters.0["port"]),
            patience: patience.clamp(super::TIMEOUT, Duration::from_mins(5)),
            config,
        })
    }
}

impl Parameters {
    fn of(url: ServerUrl) -> Result<Self, StoreError> {
        let from_environment = VARIABLES
            .iter()
            .filter_map(|(variable, name)| Some(((*name).to_owned(), env::var(variable).ok()?)));
        let mut all = Self(from_environment.collect());
        let (hosts, ports): (Vec<_>, Vec<_>) = url.hosts.into_iter().unzip();
        let has_port = ports.iter().any(Option::is_some);
        let ports: Vec<_> =
            ports.into_iter().map(|port| port.unwrap_or(5432).to_string()).collect();
        let given = [
            ("user", url.user),
            ("password", url.password),
            ("host", Some(hosts.join(","))),
            ("port", has_port.then(|| ports.join(","))),
            ("dbname", Some(url.path)),
        ];
        for (name, value) in given {
            all.0.extend(value.filter(|value| !value.is_empty()).map(|value| (name.into(), value)));
        }
        for (name, value) in url.parameters {
            all.set(&name, value)?;
        }

        let socket = Some("/var/run/postgresql").filter(|directory| Path::new(directory).exists());
        let host =
            all.0.get("hostaddr").cloned().unwrap_or_else(|| socket.unwrap_or("localhost").into());
        all.default("host", &host);
        all.default("port", "5432");
        all.default("application_name", "idem");
        if all.0["host"].contains(',') {
            all.default("target_session_attrs", "read-write");
            all.default("connect_timeout", "2");
        }
        Ok(all)
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), StoreError> {
        let setting = name.strip_circumfix("options[", ']');
        let name = match name {
            "ssl-mode" => "sslmode",
            "ssl-root-cert" | "ssl-ca" => "sslrootcert",
            "ssl-cert" => "sslcert",
            "ssl-key" => "sslkey",
            _ if setting.is_some() => "options",
            name => name,
        };
        if !CLIENT.contains(&name) && !OWN.contains(&name) {
            return Err(bad_parameter(
                name,
                &format!("`{}`", [&OWN[..], &CLIENT].concat().join("`, `")),
            ));
        }
        if name == "options" {
            let escape = |text: String| text.replace('\\', r"\\").replace(' ', r"\ ");
            let option = setting.map_or_else(
                || value.clone(),
                |setting| format!("-c {}", escape(format!("{setting}={value}"))),
            );
            self.0.entry(name.into()).or_default().extend([" ", &option]);
        } else {
            self.0.insert(name.into(), value);
        }
        Ok(())
    }

    fn default(&mut self, name: &str, value: &str) {
        self.0.entry(name.into()).or_insert_with(|| value.into());
    }

    /// Removes the TLS parameters that the client does not understand, and returns them as a `Tls`.
    /// The `sslmode` that is left tells the client only whether to ask for TLS.
    fn tls(&mut self) -> Result<Option<Tls>, StoreError> {
        let roots = self.0.remove("sslrootcert");
        // As in libpq, naming a root means that the server is checked against it.
        let implied = match roots.as_deref() {
            Some("system") => Verify::IssuerAndHost,
            Some(_) => Verify::Issuer,
            None => Verify::Nothing,
        };
        let is_on_a_socket = self.0["host"].starts_with('/');
        let default = match implied {
            Verify::IssuerAndHost => "verify-full",
            // Otherwise an impostor could get round the check by offering no TLS.
            Verify::Issuer if !is_on_a_socket => "require",
            _ => "prefer",
        };
        let (mode, verify) =
            match &*self.0.get("sslmode").map_or(default.into(), |mode| mode.to_lowercase()) {
                "disable" => ("disable", None),
                "allow" | "prefer" => ("prefer", Some(implied)),
                "require" => ("require", Some(implied)),
                "verify-ca" => ("require", Some(Verify::Issuer)),
                "verify-full" => ("require", Some(Verify::IssuerAndHost)),
                _ => {
                    return Err(bad_parameter(
                        "sslmode",
                        "`disable`, `prefer`, `require`, `verify-ca` or `verify-full`",
                    ));
                }
            };
        self.0.insert("sslmode".into(), mode.into());
        let (certificate, key) = (self.0.remove("sslcert"), self.0.remove("sslkey"));
        Ok(verify.map(|verify| Tls { verify, roots, certificate, key }))
    }

    fn client_config(&self) -> Result<Config, StoreError> {
        let pairs = self.0.iter().filter(|(name, _)| CLIENT.contains(&name.as_str()));
        let quoted = pairs.map(|(name, value)| {
            format!("{name}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
        });
        // The client's message names the parameter, and not its value.
        quoted
            .collect::<Vec<_>>()
            .join(" ")
            .parse()
            .map_err(|error| StoreError::refused(super::describe(&error).message))
    }
}
