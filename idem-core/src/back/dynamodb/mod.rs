//! The DynamoDB store: one conditional write, or one consistent read, for each operation.

mod clock;
mod failure;
mod http;
mod item;
mod locate;

use std::time::Duration;

use aws_config::{BehaviorVersion, Region};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::types::AttributeValue::S;
use aws_sdk_dynamodb::types::ReturnValuesOnConditionCheckFailure::AllOld;
use futures_util::future::{join_all, try_join_all};

use self::clock::ClockCheck;
use self::failure::failure;
use self::item::{EXPIRES_AT, Item, KEY, UNSETTLED, VERSION};
use super::open::{Options, block_on};
use super::url::{bad_parameter, parameters};
use crate::KeyHash;
use crate::store::{self, AnyStore, AsyncStore, Limits, Op, Page, Reply, Scan, StoreError, Write};

const TIMEOUT: Duration = Duration::from_secs(4);

/// Each operation in flight has a connection of its own, so these two limits allow 64 connections.
const BATCH_SIZE: usize = 16;
const BATCHES_IN_FLIGHT: usize = 4;

/// How many keys a page of the index has. Their items are read concurrently, like a batch's.
const INDEX_PAGE: i32 = 16;

/// This leaves 16 KiB of an item for the rest of a record.
const VALUE_SIZE: usize = 384 << 10;

struct DynamoDb {
    /// The client for reads and writes, which never sends a request twice. A second try at a
    /// conditional write would fail its condition, and the first one's success would be reported as
    /// someone else's.
    once: Client,
    /// The client for scans and for finding the table, which retries.
    retrying: Client,
    table: String,
    /// Whether the table has an index of its unsettled items.
    is_indexed: bool,
}

pub(super) fn open(rest: &str, options: &Options) -> Result<AnyStore, StoreError> {
    let (table, query) = rest.split_once('?').unwrap_or((rest, ""));
    let table = table.strip_prefix("//").unwrap_or_default();
    check_name(table)?;
    let mut loader = aws_config::defaults(BehaviorVersion::latest());
    for (name, value) in parameters(query) {
        loader = match name.as_str() {
            "region" => loader.region(Region::new(value)),
            "endpoint" => loader.endpoint_url(value),
            _ => return Err(bad_parameter(&name, "`region` and `endpoint`")),
        };
    }
    let loader = loader.http_client(http::client()?);
    let config = block_on(async { Ok(loader.load().await) })?;
    if config.region().is_none() {
        return Err(StoreError::refused(
            "DynamoDB needs a region. Set `AWS_REGION`, or add `?region=..` to the URL",
        ));
    }
    options.open_dynamodb(&Client::new(&config), table)
}

/// The error does not quote the name, since a mistaken URL can have a secret there.
fn check_name(table: &str) -> Result<(), StoreError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (3..=255).contains(&table.len()) && table.bytes().all(is_plain) {
        return Ok(());
    }
    Err(StoreError::refused(
        "the name in `dynamodb://table` must be 3 to 255 letters, digits, `_`, `-` and `.`. \
         Credentials come from the AWS environment",
    ))
}

impl Options {
    /// Opens a DynamoDB table through the application's own client, for
    /// [`Builder::start`](crate::Builder::start). idem sets the retries and the timeouts of its own
    /// requests, and leaves `client` as it is.
    ///
    /// # Errors
    ///
    /// If the table cannot be reached or created, or is not fit to keep records.
    pub fn open_dynamodb(&self, client: &Client, table: &str) -> Result<AnyStore, StoreError> {
        check_name(table)?;
        let with = |retries| {
            let timeouts = TimeoutConfig::builder().operation_timeout(TIMEOUT).build();
            let config = client.config().to_builder().interceptor(ClockCheck);
            Client::from_conf(config.retry_config(retries).timeout_config(timeouts).build())
        };
        let retries = RetryConfig::standard().with_initial_backoff(Duration::from_millis(50));
        let (once, retrying) = (with(RetryConfig::disabled()), with(retries.with_max_attempts(5)));
        let is_indexed = block_on(locate::locate(&retrying, table, self.create.unwrap_or(true)))?;
        Ok(AnyStore::new(DynamoDb { once, retrying, table: table.into(), is_indexed }))
    }
}

impl DynamoDb {
    async fn get(&self, client: &Client, key: KeyHash) -> Result<Option<Item>, StoreError> {
        let get = client.get_item().table_name(&self.table).key(KEY, S(key.to_string()));
        Ok(Box::pin(get.consistent_read(true).send()).await.map_err(failure)?.item)
    }

    async fn read(&self, op: &Op) -> Result<Reply, StoreError> {
        let item = self.get(&self.once, op.key).await?;
        let now = store::now();
        Ok(Reply::found(now, item::live(item, now)?))
    }

    /// A write that is not made returns the item that it met, so a replay is one request.
    async fn write(&self, op: &Op, write: &Write) -> Result<Reply, StoreError> {
        let now = store::now();
        let put = self
            .once
            .put_item()
            .table_name(&self.table)
            .set_item(Some(item::encode(op.key, write, now)?))
            .return_values_on_condition_check_failure(AllOld)
            .expression_attribute_names("#version", VERSION);
        let put = match write.expected {
            Some(expected) => put
                .condition_expression("#version = :expected")
                .expression_attribute_values(":expected", item::binary(expected.as_bytes())),
            None => put
                .condition_expression("attribute_not_exists(#version) OR #expires_at <= :now")
                .expression_attribute_names("#expires_at", EXPIRES_AT)
                .expression_attribute_values(":now", item::number(now)),
        };
        let Err(error) = Box::pin(put.send()).await else { return Ok(Reply::written(now)) };
        match SdkError::as_service_error(&error) {
            Some(PutItemError::ConditionalCheckFailedException(met)) => {
                Ok(Reply::found(now, item::live(met.item.clone(), now)?).explaining(op))
            }
            _ => Err(failure(error)),
        }
    }
}

impl AsyncStore for DynamoDb {
    async fn apply(&self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        join_all(ops.iter().map(|op| async move {
            match &op.write {
                Some(write) => self.write(op, write).await,
                None => self.read(op).await,
            }
        }))
        .await
    }

    /// A scan returns expired items too, so that `erase` reaches them.
    async fn scan(&self, scan: &Scan) -> Result<Page, StoreError> {
        let by_index = scan.unsettled && self.is_indexed;
        let mut request = self.retrying.scan().table_name(&self.table).consistent_read(!by_index);
        if by_index {
            request = request.index_name(UNSETTLED).limit(INDEX_PAGE);
        } else if scan.unsettled {
            request = request
                .filter_expression("attribute_exists(#unsettled)")
                .expression_attribute_names("#unsettled", UNSETTLED);
        } else if !scan.prefix.is_empty() {
            request = request
                .filter_expression("begins_with(#key, :prefix)")
                .expression_attribute_names("#key", KEY)
                .expression_attribute_values(":prefix", S(scan.prefix.clone()));
        }
        if let Some(cursor) = &scan.cursor {
            let key = S(String::from_utf8_lossy(cursor).into());
            request = request.exclusive_start_key(KEY, key.clone());
            if by_index {
                request = request.exclusive_start_key(UNSETTLED, key);
            }
        }
        let page = Box::pin(request.send()).await.map_err(failure)?;
        let mut items = page.items.unwrap_or_default();
        if by_index {
            // An index lags behind its table, so it only says which items to read.
            let reads = items.iter().filter_map(item::key).map(|key| self.get(&self.retrying, key));
            items = try_join_all(reads).await?.into_iter().flatten().collect();
        }
        let rows = items.into_iter().filter_map(|item| {
            let key = item::key(&item)?;
            Some(item::decode(item).map(|row| (key, row)))
        });
        let next = page.last_evaluated_key.as_ref().and_then(|last| last.get(KEY)?.as_s().ok());
        let next = next.map(|key| key.clone().into_bytes());
        Ok(Page::new(store::now(), rows.collect::<Result<_, _>>()?, next))
    }

    /// DynamoDB removes expired items by itself, at no cost. Finding them would read the whole table.
    async fn purge(&self, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }

    fn limits(&self) -> Limits {
        Limits::default()
            .with_batch_size(BATCH_SIZE)
            .with_batches_in_flight(BATCHES_IN_FLIGHT)
            .with_value_size(VALUE_SIZE)
    }
}
