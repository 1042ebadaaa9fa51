//! The checkout example, as a real process that is killed.

use std::assert_matches;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rusqlite::Connection;
use serde_json::Value;
use support::kills::Process;

pub(crate) const POINTS: [&str; 5] =
    ["before-charge", "in-charge", "after-charge", "before-commit", "after-commit"];

/// Starts the shop, and returns it with the URL of its checkout.
pub(crate) fn start(dir: &Path, environment: &[(&str, &str)]) -> (Process, String) {
    start_as(&support::example("checkout"), dir, environment)
}

fn start_as(program: &Path, dir: &Path, environment: &[(&str, &str)]) -> (Process, String) {
    let mut command = Command::new(program);
    command
        .env_remove("IDEM_URL")
        .env("SHOP_DIR", dir)
        .env("SHOP_PORT", "0")
        .envs(environment.iter().copied());
    let (process, url) = Process::start(&mut command);
    (process, url + "/checkout")
}

async fn post(url: &str, key: &str) -> Option<reqwest::Response> {
    let request =
        reqwest::Client::builder().no_proxy().build().unwrap().post(url).bearer_auth("ana");
    let request = request.header("idempotency-key", key).header("content-type", "application/json");
    request.body(format!(r#"{{"item":"{key}","cents":4000}}"#)).send().await.ok()
}

/// The order, if the shop answers 201.
async fn buy(url: &str, key: &str) -> Option<Value> {
    let response = post(url, key).await?;
    assert_matches!(response.status().as_u16(), 201 | 409);
    let is_created = response.status() == 201;
    serde_json::from_slice(&response.bytes().await.ok()?).ok().filter(|_| is_created)
}

/// Retries every purchase until it succeeds, and audits the shop and the gateway.
async fn finish(dir: &Path, environment: &[(&str, &str)], purchases: Vec<(String, Option<Value>)>) {
    let (_shop, url) = start(dir, environment);
    let orders = Connection::open(dir.join("shop.db")).unwrap();
    for (key, earlier) in &purchases {
        let mut order = None;
        for _ in 0..200 {
            order = buy(&url, key).await;
            if order.is_some() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let order = order.expect("the purchase never finished");
        assert_eq!(earlier.as_ref().unwrap_or(&order), &order);
        let sql = "SELECT item FROM orders WHERE id = ?1";
        assert_eq!(
            &orders.query_row(sql, [order["id"].as_i64()], |row| row.get::<_, String>(0)).unwrap(),
            key
        );
    }
    audit(dir, purchases.len());
}

/// Asserts that each of `purchases` made one charge and one order.
pub(crate) fn audit(dir: &Path, purchases: usize) {
    let [orders, gateway] =
        ["shop.db", "gateway.db"].map(|file| Connection::open(dir.join(file)).unwrap());
    let count = |database: &Connection, sql| {
        database.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap() as usize
    };
    assert_eq!(count(&gateway, "SELECT count(*) FROM charges"), purchases);
    assert_eq!(count(&orders, "SELECT count(*) FROM orders"), purchases);
    assert_eq!(count(&orders, "SELECT count(DISTINCT charge) FROM orders"), purchases);
}

async fn check_each_crash_point(environment: &[(&str, &str)]) {
    let (dir, mut purchases) = (tempfile::tempdir().unwrap(), Vec::new());
    for point in POINTS {
        let (_shop, url) = start(dir.path(), &[environment, &[("SHOP_CRASH", point)]].concat());
        assert_eq!(buy(&url, point).await, None);
        purchases.push((point.to_owned(), None));
    }
    finish(dir.path(), environment, purchases).await;
}

#[tokio::test]
async fn it_finishes_an_order_after_dying_at_each_step() {
    check_each_crash_point(&[]).await;
}

#[cfg(all(feature = "postgres", feature = "redis"))]
#[tokio::test]
async fn it_does_so_on_any_store() {
    for server in ["POSTGRES", "REDIS"] {
        check_each_crash_point(&[("IDEM_URL", &support::fresh_store(server))]).await;
    }
}

#[tokio::test]
async fn it_finishes_every_order_after_being_killed_at_random() {
    let (dir, mut purchases, mut rng) =
        (tempfile::tempdir().unwrap(), Vec::new(), fastrand::Rng::with_seed(1));
    for round in 0..40 {
        let ((shop, url), key) = (start(dir.path(), &[]), format!("order-{round}"));
        let kill = async {
            tokio::time::sleep(Duration::from_millis(rng.u64(..12))).await;
            drop(shop);
        };
        let (order, ()) = tokio::join!(buy(&url, &key), kill);
        purchases.push((key, order));
    }
    finish(dir.path(), &[], purchases).await;
}

#[tokio::test]
async fn two_programs_that_share_their_code_do_not_answer_for_each_other() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut statuses = Vec::new();
    for name in ["shop-1.0", "shop-1.1", "outlet-1.1"] {
        let program = dir.path().join(name);
        std::fs::hard_link(support::example("checkout"), &program).unwrap();
        let (_shop, url) = start_as(&program, dir.path(), &[]);
        statuses.push(post(&url, "a").await.unwrap().status().as_u16());
    }
    assert_eq!(statuses, [201, 201, 422]);
    audit(dir.path(), 1);
}
