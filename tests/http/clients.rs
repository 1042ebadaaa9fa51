//! Other people's clients retry by themselves, while the checkout dies at each step and is restarted.

use std::assert_matches;
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tonic::Code;

use crate::checkout::{POINTS, audit, start};

/// `buy` is given the shop's URL and a new key, and returns the order's id.
fn check(buy: fn(&str, &str) -> i64) {
    let dir = tempfile::tempdir().unwrap();
    // It is below the kernel's range for clients, so that a restart finds it still free.
    let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(20_000..30_000)).find(is_free).unwrap();
    let (url, port) = (format!("http://127.0.0.1:{port}"), ("SHOP_PORT", &*port.to_string()));
    let orders = POINTS.map(|point| {
        let (mut doomed, _) = start(dir.path(), &[port, ("SHOP_CRASH", point)]);
        thread::scope(|scope| {
            let client = scope.spawn(|| buy(&url, point));
            support::eventually(|| doomed.0.try_wait().unwrap().is_some());
            let _restarted = start(dir.path(), &[port]);
            client.join().unwrap()
        })
    });
    assert_eq!(orders, [1, 2, 3, 4, 5]);
    audit(dir.path(), POINTS.len());
}

fn output(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn curl_gets_one_order() {
    check(|url, key| {
        let mut curl = Command::new("curl");
        curl.args([
            "-sSf",
            "--noproxy",
            "*",
            "--retry",
            "20",
            "--retry-delay",
            "1",
            "--retry-all-errors",
        ]);
        curl.args(["--oauth2-bearer", "ana", "-H", &format!("Idempotency-Key: {key}")]);
        curl.args(["--json", r#"{"item":"lamp","cents":4000}"#, &format!("{url}/checkout")]);
        output(&mut curl)["id"].as_i64().unwrap()
    });
}

#[test]
fn a_generated_sdk_gets_one_order() {
    check(|url, _| output(support::python("tests/http/sdk.py").arg(url)).as_i64().unwrap());
}

#[test]
fn a_tonic_client_gets_one_order() {
    #[derive(Clone, prost::Message)]
    struct Cart {
        #[prost(uint32, tag = "2")]
        cents: u32,
    }
    check(|url, key| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let metadata = [("authorization", "Bearer ana"), ("idempotency-key", key)];
        for _ in 0..100 {
            match runtime.block_on(crate::grpc::call(
                url,
                "/shop.Shop/Checkout",
                &metadata,
                Cart { cents: 4000 },
            )) {
                Ok(order) => return order.into_inner(),
                // tonic reports a connection that breaks as one of these.
                Err(status) => {
                    assert_matches!(status.code(), Code::Unavailable | Code::Unknown, "{status}");
                }
            }
            thread::sleep(Duration::from_millis(200));
        }
        panic!("the purchase never finished")
    });
}
