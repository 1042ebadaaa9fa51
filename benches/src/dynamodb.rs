//! What a team would write with the AWS SDK: a conditional put, then a put of the result.

use aws_config::BehaviorVersion;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::types::AttributeValue::{B, S};
use aws_sdk_dynamodb::types::ReturnValuesOnConditionCheckFailure::AllOld;
use idem_core::Idem;

use crate::harness::Call;
use crate::sql::{key, run};
use crate::workload::{Receipt, leak};

/// `url` is that of a new store. idem creates its table, so that both sides have the same index.
pub async fn by_hand(url: &str) -> impl Call + use<> {
    drop(Idem::open(url).unwrap());
    let (table, endpoint) = url["dynamodb://".len()..].split_once("?endpoint=").unwrap();
    let http = aws_smithy_http_client::Builder::new().build_http();
    let config = aws_config::defaults(BehaviorVersion::latest()).http_client(http);
    let client = Client::new(&config.endpoint_url(endpoint).load().await);
    let put = leak(client.put_item().table_name(table));
    move |amount| async move {
        let put = || put.clone().item("key_hash", S(key(amount)));
        let reserve = put()
            .condition_expression("attribute_not_exists(key_hash)")
            .return_values_on_condition_check_failure(AllOld);
        if let Err(error) = reserve.send().await {
            let PutItemError::ConditionalCheckFailedException(met) = error.into_service_error()
            else {
                panic!("the emulator failed");
            };
            let item = met.item.unwrap();
            return serde_json::from_slice::<Receipt>(item["result"].as_b().unwrap().as_ref())
                .unwrap();
        }
        let (receipt, bytes) = run(amount);
        put().item("result", B(bytes.into())).send().await.unwrap();
        receipt
    }
}
