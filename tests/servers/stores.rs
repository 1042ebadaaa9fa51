//! What every store must pass, on every server.

use idem_core::{ErrorKind, Idem, store};
use support::{assert_says, fresh_store, server};

macro_rules! on_each {
    ($($module:ident: $server:literal,)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn passes_the_conformance_suite() {
                let url = fresh_store($server);
                idem_core::testing::check_store(|| store::open(&url).unwrap());
            }

            #[test]
            fn passes_every_scenario() {
                let url = fresh_store($server);
                support::scenarios::check_all(&url);
                support::scenarios::check_catalogue(&url);
            }

            #[test]
            fn survives_two_hundred_kills() {
                let _busy = crate::processors();
                support::kills::check_kills(crate::WORKER, &fresh_store($server));
            }

            #[test]
            fn serves_forked_workers_and_refuses_an_inherited_store() {
                support::forks::check_forked_workers(crate::WORKER, &fresh_store($server));
                support::forks::check_inherited_store(crate::WORKER, &fresh_store($server));
            }
        }
    )*};
}

on_each! {
    postgres: "POSTGRES",
    pgbouncer: "PGBOUNCER",
    mysql: "MYSQL",
    dynamodb: "DYNAMODB",
    redis: "REDIS",
    redis_cluster: "REDIS_CLUSTER",
}

#[test]
fn a_wrong_password_is_named_without_being_shown() {
    for name in ["POSTGRES", "PGBOUNCER", "MYSQL", "REDIS", "REDIS_CLUSTER"] {
        let error = Idem::open(server(name).replace("not-a-secret", "hunter2")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Store);
        let causes = ["authentication failed", "Access denied", "WRONGPASS"];
        assert!(causes.iter().any(|cause| error.to_string().contains(cause)), "{error}");
        assert!(!format!("{:?}", anyhow::Error::from(error)).contains("hunter2"));
    }
}

#[test]
fn a_wrong_url_names_its_cause_without_the_password() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (url, cause) in [
        (
            format!("postgres://sam:hunter2@{closed}/db"),
            "cannot connect to PostgreSQL at 127.0.0.1",
        ),
        (format!("mysql://sam:hunter2@{closed}/db"), "cannot connect to MySQL at 127.0.0.1"),
        (format!("mysql://sam:hunter2@{closed}"), "a user and a database"),
        (format!("mariadb://sam@{closed}/db?password=hunter2"), "the parameter `password`"),
        (server("MYSQL") + "?table=a`;DROP", "lower-case letters"),
        (server("DYNAMODB").replace("//idem", "//id:hunter2@idem"), "the AWS environment"),
        (server("DYNAMODB") + "&secret=hunter2", "the parameter `secret`"),
        (format!("{}&endpoint=http://{closed}", server("DYNAMODB")), "cannot connect to DynamoDB"),
        (format!("redis://:hunter2@{closed}"), "cannot connect to 127.0.0.1"),
        (format!("postgres://sam:hunter2/x@{closed}/db"), "Percent-encode"),
        (format!("redis://:hunter2#x@{closed}"), "Percent-encode"),
        (format!("postgres://{closed}/hunter2@{closed}/db"), "Percent-encode"),
        (format!("postgre://sam:hunter2@{closed}/db"), "unknown scheme"),
        (format!("redis://:hunter2@{closed}?durabel=false"), "`durable=false`"),
        (format!("redis+cluster://:hunter2@{closed}"), "in any failover"),
        (format!("postgres://sam@{closed}/db?sslpassword=hunter2"), "the parameter `sslpassword`"),
        (server("POSTGRES") + "?table=a;DROP", "lower-case letters"),
    ] {
        let error = Idem::open(&url).unwrap_err();
        assert_says(&error, cause);
        assert!(!format!("{:?}", anyhow::Error::from(error)).contains("hunter2"), "{url}");
    }
}
