//! What is particular to DynamoDB.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::{BehaviorVersion, Credentials, Region};
use idem_core::admin::Filter;
use idem_core::store::{self, Applied, Op, Options, Verdict, Write};
use idem_core::{Effect, ErrorKind, Idem, Key, State};
use serde_json::{Value, json};
use support::loss::Survivor;
use support::{Fail, Ledger, assert_says, fixture, fresh_store, insert, kind, refusal};

use crate::emulator::{Answer, address, execute, intercept, table};
use crate::pay;

fn effect(idem: &Idem, id: u32) -> Effect {
    Effect::new(Key::builder("effect").field("id", &id).build().unwrap()).store(idem)
}

fn create(url: &str, key: &str) {
    let table = json!({
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": [{ "AttributeName": key, "KeyType": "HASH" }],
        "AttributeDefinitions": [{ "AttributeName": key, "AttributeType": "S" }],
    });
    execute(url, "CreateTable", table);
}

type Requests = Arc<Mutex<Vec<(String, Value)>>>;

fn watch(url: &str) -> (String, Requests) {
    let requests = Requests::default();
    let seen = requests.clone();
    let url = intercept(url, move |operation, request, pass_on| {
        seen.lock().unwrap().push((operation.into(), request.clone()));
        pass_on()
    });
    (url, requests)
}

#[test]
fn many_starting_at_once_create_one_table_that_expires_its_items() {
    let (url, start, ledger) = (fresh_store("DYNAMODB"), Barrier::new(8), Ledger::default());
    assert_says(&Idem::builder().create(false).open(&url).unwrap_err(), "no table called");
    let open = || {
        start.wait();
        Idem::open(&url).unwrap()
    };
    let all = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(open)).map(|opening| opening.join().unwrap())
    });
    assert_eq!(all.map(|idem| pay(&idem, &ledger, 1).unwrap()), [1; 8]);
    assert_eq!(
        execute(&url, "DescribeTimeToLive", json!({}))["TimeToLiveDescription"],
        json!({ "AttributeName": "ttl", "TimeToLiveStatus": "ENABLED" })
    );
}

#[test]
fn the_format_1_fixture_opens_and_replays_and_a_newer_format_is_refused() {
    let url = fresh_store("DYNAMODB");
    create(&url, "key_hash");
    let put = |item: Value| execute(&url, "PutItem", json!({ "Item": item }));
    for line in include_str!("../fixtures/dynamodb-1.jsonl").lines() {
        put(serde_json::from_str(line).unwrap());
    }
    put(json!({ "key_hash": { "S": "an item of the application's" } }));
    fixture::check_format_1(&Idem::builder().create(false).open(&url).unwrap());
    put(json!({ "key_hash": { "S": "idem.format" }, "format": { "N": "2" } }));
    assert_says(&Idem::open(&url).unwrap_err(), "Upgrade idem");
}

#[test]
fn a_table_with_another_key_or_with_replicas_that_take_writes_is_refused() {
    let url = fresh_store("DYNAMODB");
    create(&url, "id");
    assert_says(&Idem::open(&url).unwrap_err(), "the partition key `key_hash`");

    let url = fresh_store("DYNAMODB");
    create(&url, "key_hash");
    let global = |consistency: &'static str| {
        Idem::open(intercept(&url, move |operation, _, pass_on| {
            let mut answer = pass_on();
            if operation == "DescribeTable" {
                answer.body["Table"]["Replicas"] = json!([{ "RegionName": "eu-west-1" }]);
                answer.body["Table"]["MultiRegionConsistency"] = consistency.into();
            }
            answer
        }))
    };
    assert_says(&global("EVENTUAL").unwrap_err(), "once in each");
    global("STRONG").unwrap();
}

#[test]
fn a_table_that_is_made_again_under_a_running_process_is_refused() {
    let url = fresh_store("DYNAMODB");
    let survivor = Survivor::new(Idem::open(&url).unwrap());
    execute(&url, "DeleteTable", json!({}));
    survivor.assert_refuses("ResourceNotFoundException");
    drop(Idem::open(&url).unwrap());
    survivor.assert_refuses("may have lost records");
}

#[test]
fn every_read_is_consistent_every_write_conditional_and_none_outlives_its_call() {
    let (url, requests) = watch(&fresh_store("DYNAMODB"));
    let (idem, ledger) = (Idem::open(url).unwrap(), Ledger::default());
    let count = || requests.lock().unwrap().len();
    pay(&idem, &ledger, 1).unwrap();
    let counts = [2, 2].map(|id| {
        let before = count();
        pay(&idem, &ledger, id).unwrap();
        count() - before
    });
    assert_eq!(counts, [4, 2], "the manual gives these as the cost of a first call and a replay");
    assert_eq!(idem.list(Filter::default()).count(), 2);

    let before = count();
    thread::sleep(Duration::from_millis(1500));
    for (at, (operation, request)) in requests.lock().unwrap().iter().enumerate() {
        match operation.as_str() {
            "GetItem" | "Scan" => assert_eq!(request["ConsistentRead"], true),
            "PutItem" => assert!(request["ConditionExpression"].is_string()),
            _ => {}
        }
        assert!(at < before || operation == "GetItem", "an idle process sent {operation}");
    }
}

#[test]
fn doubts_are_listed_through_the_index_if_there_is_one_and_never_from_its_stale_entries() {
    for is_indexed in [true, false] {
        let url = fresh_store("DYNAMODB");
        if !is_indexed {
            create(&url, "key_hash");
        }
        let settled = Key::builder("effect").field("id", &1).build().unwrap().hash().to_string();
        let (url, requests) = watch(&intercept(&url, move |_, request, pass_on| {
            let mut answer = pass_on();
            if request["IndexName"].is_string() {
                let stale = json!({ "key_hash": { "S": settled }, "unsettled": { "S": settled } });
                answer.body["Items"].as_array_mut().unwrap().push(stale);
            }
            answer
        }));
        let idem = Idem::open(url).unwrap();
        effect(&idem, 1).run(|_| Ok::<_, Fail>(())).unwrap();
        effect(&idem, 2).run::<(), _>(|_| Err(Fail::Timeout)).unwrap_err();
        let doubts = idem.list(Filter::default().state(State::InDoubt));
        assert_eq!(doubts.map(Result::unwrap).count(), 1);
        let requests = requests.lock().unwrap();
        let scan = requests.iter().find(|(operation, _)| operation == "Scan").unwrap();
        assert_eq!(scan.1["IndexName"].is_string(), is_indexed);
    }
}

#[test]
fn an_expired_item_that_is_still_there_is_absent_and_can_be_erased() {
    let (url, ledger) = (fresh_store("DYNAMODB"), Ledger::default());
    // This table has no time to live, and so keeps every item.
    create(&url, "key_hash");
    let idem = Idem::open(&url).unwrap();
    let secret = |_| Ok::<_, Fail>(format!("secret {}", ledger.act("")));
    for value in ["secret 1", "secret 2"] {
        let outcome = effect(&idem, 1).ttl(Duration::from_millis(1)).run(secret).unwrap();
        assert_eq!(outcome.value, value);
        thread::sleep(Duration::from_millis(5));
    }
    let key = Key::builder("effect").field("id", &1).build().unwrap().hash();
    let request = json!({ "Key": { "key_hash": { "S": key.to_string() } } });
    let stored = || execute(&url, "GetItem", request.clone())["Item"].clone();
    let number = |name: &str| stored()[name]["N"].as_str().unwrap().parse::<u64>().unwrap();
    assert_eq!(number("ttl"), number("expires_at").div_ceil(1000));
    let read = store::open(&url).unwrap().apply(&Op::read(key)).unwrap();
    assert_eq!(read.applied, Applied::Found(None));

    let before = stored();
    assert_eq!(idem.erase(&Filter::default().effect("effect"), drop).unwrap(), 1);
    assert_ne!(stored()["data"], before["data"]);
}

#[test]
fn a_result_too_large_for_an_item_runs_once_and_a_row_too_large_fails_alone() {
    let url = fresh_store("DYNAMODB");
    let idem = Idem::open(&url).unwrap();
    let call = |id, size| effect(&idem, id).run(|_| Ok::<_, Fail>("x".repeat(size)));
    let largest = idem.max_value_size() - 5;
    assert_eq!([(); 2].map(|()| call(1, largest).unwrap().replayed()), [false, true]);
    assert_eq!(call(2, 500_000).unwrap().value.len(), 500_000);
    assert_eq!(kind(call(2, 500_000)), ErrorKind::Unreadable);

    let large = |byte: u8, size| {
        let mut write = Write::new(None, [byte; 16].into(), vec![0; size]);
        write.life = Some(1 << 40);
        Op::write([byte; 32].into(), write)
    };
    let ops = [large(1, 400 << 10), large(2, (400 << 10) - 512)];
    let [over, within] = store::open(&url).unwrap().apply_batch(&ops).try_into().unwrap();
    assert_says(&over.unwrap_err(), "400 KB");
    assert_eq!(within.unwrap().applied, Applied::Written);
}

#[test]
fn throttling_delays_a_call_and_then_fails_it_in_time_with_nothing_done() {
    let (is_throttled, ledger, mut serial) =
        (Arc::new(AtomicBool::new(false)), Ledger::default(), 0);
    let throttles = is_throttled.clone();
    let url = intercept(&fresh_store("DYNAMODB"), move |operation, _, pass_on| {
        serial += usize::from(matches!(operation, "PutItem" | "Scan"));
        match (operation, serial % 5) {
            ("PutItem", _) if throttles.load(SeqCst) => {
                Answer::error(400, "ThrottlingException", "")
            }
            ("PutItem" | "Scan", 3) => {
                Answer::error(400, "ProvisionedThroughputExceededException", "")
            }
            ("PutItem" | "Scan", 4) => Answer::error(400, "RequestLimitExceeded", ""),
            _ => pass_on(),
        }
    });
    let idem = Idem::open(url).unwrap();
    for id in 1..=5 {
        assert_eq!([(); 2].map(|()| pay(&idem, &ledger, id).unwrap()), [id as usize; 2]);
        assert_eq!(idem.list(Filter::default()).map(Result::unwrap).count(), id as usize);
    }
    is_throttled.store(true, SeqCst);
    let start = Instant::now();
    assert_says(&refusal(pay(&idem, &ledger, 6)), "ThrottlingException");
    assert!(start.elapsed() < Duration::from_secs(5));
    is_throttled.store(false, SeqCst);
    // A last try may be on its way, and is then taken back.
    idem.flush().unwrap();
    assert_eq!(pay(&idem, &ledger, 6).unwrap(), 6);
}

#[test]
fn the_applications_client_never_sends_a_conditional_write_twice() {
    let (watched, requests) = watch(&fresh_store("DYNAMODB"));
    let url = intercept(&watched, |operation, _, pass_on| match (operation, pass_on()) {
        ("PutItem", _) => Answer::error(500, "InternalServerError", "it was made all the same"),
        (_, answer) => answer,
    });
    let config = aws_sdk_dynamodb::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .credentials_provider(Credentials::new("fake", "not-a-secret", None, None, "test"))
        .region(Region::new("us-east-1"))
        .endpoint_url(format!("http://{}", address(&url)))
        .retry_config(RetryConfig::standard().with_max_attempts(10))
        .http_client(aws_smithy_http_client::Builder::new().build_http());
    let client = aws_sdk_dynamodb::Client::from_conf(config.build());
    let opened = Options::default().open_dynamodb(&client, table(&url)).unwrap();

    for mut store in [Box::new(store::blocking(opened)) as _, store::open(&url).unwrap()] {
        requests.lock().unwrap().clear();
        let store: &mut Box<dyn store::Store> = &mut store;
        assert_eq!(store.apply(&insert(1)).unwrap_err().verdict(), Verdict::Unknown);
        assert_eq!(requests.lock().unwrap().len(), 1);
        let read = store.apply(&Op::read([1; 32].into())).unwrap();
        assert_matches!(read.applied, Applied::Found(Some(_)));
    }
}

#[test]
fn a_clock_that_disagrees_with_the_services_is_refused() {
    let (is_wrong, ledger) = (Arc::new(AtomicBool::new(false)), Ledger::default());
    let wrong = is_wrong.clone();
    let url = intercept(&fresh_store("DYNAMODB"), move |_, _, pass_on| Answer {
        date: wrong.load(SeqCst).then_some("Wed, 01 Jan 2025 00:00:00 GMT"),
        ..pass_on()
    });
    let idem = Idem::open(&url).unwrap();
    is_wrong.store(true, SeqCst);
    assert_says(&Idem::open(&url).unwrap_err(), "Set the clock");
    let call = || effect(&idem, 1).run(|_| Ok(ledger.act("")));
    assert_says(&refusal(call()), "Set the clock");
    is_wrong.store(false, SeqCst);
    assert_eq!(call().unwrap().value, 1);
}

#[test]
fn a_refused_signature_is_named_without_the_sessions_token() {
    let url = intercept(&fresh_store("DYNAMODB"), |_, _, _| {
        let message = "The signature does not match.\n\nx-amz-security-token:hunter2";
        Answer::error(400, "InvalidSignatureException", message)
    });
    let error = Idem::open(url).unwrap_err();
    assert_says(&error, "InvalidSignatureException");
    assert!(!format!("{:?}", anyhow::Error::from(error)).contains("hunter2"));
}
