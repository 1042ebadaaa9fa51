//! What a team would write with the AWS SDK: a conditional put, then a put of the result.

use std::sync::Arc;

use aws_config::BehaviorVersion;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::types::AttributeValue::{B, S};
use aws_sdk_dynamodb::types::ReturnValuesOnConditionCheckFailure::AllOld;
use idem_core::Idem;

use crate::harness::Call;
use crate::sql::{key, run};
use crate::workload::{Receipt, leak};

/// With many callers, one request for the witness serves this many calls.
const BATCH: u64 = 16;

/// `url` is that of a new store. idem creates its table, so that every side has the same index. The
/// floor also enters its reservation in that index, and reads and writes a witness beside its calls.
pub async fn by_hand(url: &str, is_floor: bool) -> impl Call + use<> {
    drop(Idem::open(url).unwrap());
    let (table, endpoint) = url["dynamodb://".len()..].split_once("?endpoint=").unwrap();
    let http = aws_smithy_http_client::Builder::new().build_http();
    let config = aws_config::defaults(BehaviorVersion::latest()).http_client(http);
    let client = Client::new(&config.endpoint_url(endpoint).load().await);
    let (put, get) =
        (leak(client.put_item().table_name(table)), leak(client.get_item().table_name(table)));
    let callers = leak(Arc::new(()));
    move |amount| async move {
        let caller = callers.clone();
        let is_alone = Arc::strong_count(&caller) == 2;
        let has_witness = is_floor && (is_alone || amount % BATCH == 0);
        let put = |key| put.clone().item("key_hash", S(key));
        let mut reserve = put(key(amount))
            .condition_expression("attribute_not_exists(key_hash)")
            .return_values_on_condition_check_failure(AllOld);
        if is_floor {
            reserve = reserve.item("unsettled", S(key(amount)));
        }
        let read = || get.clone().key("key_hash", S("witness".into())).consistent_read(true).send();
        if let Err(error) = beside(reserve.send(), has_witness.then(read)).await {
            let PutItemError::ConditionalCheckFailedException(met) = error.into_service_error()
            else {
                panic!("the emulator failed");
            };
            let item = met.item.unwrap();
            return serde_json::from_slice::<Receipt>(item["result"].as_b().unwrap().as_ref())
                .unwrap();
        }
        let (receipt, bytes) = run(amount);
        let complete = put(key(amount)).item("result", B(bytes.into())).send();
        beside(complete, has_witness.then(|| put("witness".into()).send())).await.unwrap();
        receipt
    }
}

async fn beside<F: Future>(request: F, other: Option<impl Future>) -> F::Output {
    match other {
        Some(other) => tokio::join!(request, async { drop(other.await) }).0,
        None => request.await,
    }
}
