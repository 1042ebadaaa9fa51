//! URLs as providers hand them out.

use std::sync::{Arc, Mutex};

use idem_core::Idem;
use redis::cmd;
use support::loss::Survivor;
use support::{Ledger, assert_says, fresh_store, server, unique};

use crate::pay;
use crate::postgres::execute;
use crate::server::Server;

#[test]
fn each_postgres_parameter_works_or_is_named() {
    let own = Server::start("postgres");
    let (url, ca) = (&own.url, own.dir.path().join("ca.crt").display().to_string());
    let port = url.rsplit([':', '/']).nth(1).unwrap();
    let by_name = url.replace("127.0.0.1", "localhost");
    for url in [
        format!("{url}?sslmode=require&channel_binding=require&connect_timeout=10"),
        format!("{url}?ssl-mode=verify-full&ssl-root-cert={ca}&target_session_attrs=read-write"),
        format!("{by_name}?sslmode=verify-ca&sslrootcert={ca}&options=-c%20work_mem%3D8MB"),
        url.replace('@', "@127.0.0.1:1,").replace("postgres:", "postgresql:"),
        format!(
            "postgres://idem:not-a-secret@/postgres?host={}&port={port}",
            own.dir.path().display()
        ),
        fresh_store("PGBOUNCER") + "&pgbouncer=true",
    ] {
        let survivor =
            Survivor::new(Idem::open(&url).unwrap_or_else(|error| panic!("{url}: {error}")));
        assert_eq!(survivor.pay(1).unwrap(), 1);
    }
    for (url, cause) in [
        (format!("{url}?sslmode=disable&channel_binding=require"), "channel binding"),
        (format!("{by_name}?sslmode=verify-full&sslrootcert={ca}"), "certificate"),
        (format!("{url}?sslmode=require&sslrootcert={}", server("POSTGRES_CA")), "certificate"),
        (format!("{url}?sslmode=verify-ca&sslrootcert=/no/such/file"), "`sslrootcert`"),
        // The pooler offers no TLS.
        (format!("{}?sslrootcert={ca}", server("PGBOUNCER")), "TLS"),
        (format!("{url}?sslmode=always"), "`sslmode`"),
        (format!("{url}?connect_timeout=soon"), "`connect_timeout`"),
        (format!("{url}?sslcrl=revoked.pem"), "`sslcrl`"),
        (format!("{url}?target_session_attrs=read-only"), "not read only"),
    ] {
        assert_says(&Idem::open(&url).unwrap_err(), cause);
    }
}

#[test]
fn each_mysql_parameter_works_or_is_named() {
    let (url, ca) = (fresh_store("MYSQL"), server("MYSQL_CA"));
    let by_name = url.replace("127.0.0.1", "localhost");
    for url in [
        format!("{url}&ssl-mode=REQUIRED&charset=utf8mb4"),
        format!("{url}&ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}"),
        format!("{by_name}&sslmode=verify-ca&sslrootcert={ca}"),
        format!("{url}&ssl-mode=disabled").replacen("mysql", "mariadb", 1),
        format!("{url}&socket={}", ca.replace("ca.crt", "mysql.sock")),
    ] {
        let idem = Idem::open(&url).unwrap_or_else(|error| panic!("{url}: {error}"));
        assert_eq!(pay(&idem, &Ledger::default(), 1).unwrap(), 1);
    }
    for (url, cause) in [
        (format!("{url}&ssl-mode=verify_identity"), "certificate"),
        (format!("{by_name}&ssl-mode=verify_identity&ssl-ca={ca}"), "certificate"),
        (format!("{url}&ssl-ca={}", server("POSTGRES_CA")), "certificate"),
        (format!("{url}&ssl-mode=always"), "`ssl-mode`"),
        (format!("{url}&durable=no"), "`durable`"),
        (url.replace('@', "@127.0.0.1:1,"), "one host"),
    ] {
        assert_says(&Idem::open(&url).unwrap_err(), cause);
    }
}

#[test]
fn valkey_urls_work_and_a_tls_parameter_is_never_dropped() {
    let root = format!("&sslrootcert={}", server("REDIS_CA"));
    for url in [fresh_store("REDIS"), fresh_store("REDIS_TLS") + &root] {
        assert_eq!(
            Survivor::new(Idem::open(url.replacen("redis", "valkey", 1)).unwrap()).pay(1).unwrap(),
            1
        );
    }
    assert_says(&Idem::open(fresh_store("REDIS") + &root).unwrap_err(), "`sslrootcert`");
}

#[test]
fn each_new_connection_asks_for_the_password() {
    for kind in ["postgres", "mysql", "redis"] {
        let (server, current) =
            (Server::start(kind), Arc::new(Mutex::new("not-a-secret".to_owned())));
        let asked = current.clone();
        let builder =
            Idem::builder().password(move || std::io::Result::Ok(asked.lock().unwrap().clone()));
        let survivor =
            Survivor::new(builder.open(server.url.replace("not-a-secret", "expired")).unwrap());

        let next = unique();
        current.lock().unwrap().clone_from(&next);
        if kind == "postgres" {
            let cut = "SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity WHERE application_name = 'idem'";
            execute(&server.url, &format!("ALTER ROLE idem PASSWORD '{next}'; COMMIT; {cut}"));
        } else if kind == "mysql" {
            crate::mysql::execute(&server.url, &format!("ALTER USER idem IDENTIFIED BY '{next}'"));
            server.kill();
            server.restart();
        } else {
            let admin = &mut crate::redis::connect(&server.url);
            cmd("CONFIG").arg(&["SET", "requirepass", &next]).exec(admin).unwrap();
            cmd("CLIENT").arg(&["KILL", "TYPE", "normal"]).exec(admin).unwrap();
        }
        assert_eq!([1, 2].map(|id| survivor.pay(id).unwrap()), [1, 2]);
        let failing = Idem::builder().password(|| Err("the vault is sealed"));
        assert_says(&failing.open(&server.url).unwrap_err(), "the vault is sealed");
    }
}
