//! Finds or creates the table, and refuses one that could not keep records.

use std::time::{Duration, Instant};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{BuildError, ProvideErrorMetadata};
use aws_sdk_dynamodb::operation::create_table::builders::CreateTableFluentBuilder;
use aws_sdk_dynamodb::types::AttributeValue::S;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, GlobalSecondaryIndex, GlobalSecondaryIndexDescription,
    IndexStatus, KeySchemaElement, KeyType, MultiRegionConsistency, Projection, ProjectionType,
    ScalarAttributeType, TableDescription, TableStatus, TimeToLiveSpecification,
};
use tokio::time::sleep;

use super::failure::failure;
use super::item::{self, KEY, TTL, UNSETTLED};
use crate::store::StoreError;

/// How long a new table may take to become active.
const CREATION: Duration = Duration::from_mins(1);

/// The key of the item whose `format` attribute gives the table's layout. A table without this item
/// has format 1, so an empty table that infrastructure code has made is ready to use.
const FORMAT: &str = "idem.format";

/// Finds or creates the table, and checks it. Returns whether it has an index of unsettled items.
pub(super) async fn locate(client: &Client, table: &str, create: bool) -> Result<bool, StoreError> {
    let (start, mut found) = (Instant::now(), describe(client, table).await?);
    if found.is_none() && !create {
        return Err(StoreError::refused(format!("DynamoDB has no table called `{table}`")));
    }
    let is_ours = found.is_none() && begin_creating(client, table).await?;
    let description = loop {
        match found {
            Some(found) if found.table_status != Some(TableStatus::Creating) => break found,
            _ if start.elapsed() >= CREATION => {
                return Err(StoreError::refused(format!("`{table}` is still being created")));
            }
            _ => sleep(start.elapsed().min(Duration::from_secs(1))).await,
        }
        found = describe(client, table).await?;
    };
    if is_ours {
        tracing::warn!(target: "idem", table, "created a new, empty store");
        enable_expiry(client, table).await?;
    }
    check(&description, table)?;

    let format = client.get_item().table_name(table).key(KEY, S(FORMAT.into()));
    match format.consistent_read(true).send().await.map_err(failure)?.item {
        Some(item) if item::read_number(&item, "format") != Some(1) => Err(StoreError::refused(
            "the store has a later format, and this idem knows only format 1. Upgrade idem",
        )),
        _ => Ok(description.global_secondary_indexes().iter().any(is_of_unsettled)),
    }
}

fn is_of_unsettled(index: &GlobalSecondaryIndexDescription) -> bool {
    index.index_name() == Some(UNSETTLED)
        && index.index_status == Some(IndexStatus::Active)
        && matches!(index.key_schema(), [key] if key.attribute_name == UNSETTLED)
}

async fn describe(client: &Client, table: &str) -> Result<Option<TableDescription>, StoreError> {
    match client.describe_table().table_name(table).send().await {
        Err(error) if error.code() == Some("ResourceNotFoundException") => Ok(None),
        described => Ok(described.map_err(failure)?.table),
    }
}

/// Returns false if another process got there first.
async fn begin_creating(client: &Client, table: &str) -> Result<bool, StoreError> {
    let create = creation(client, table).map_err(StoreError::refused)?;
    match create.send().await {
        Ok(_) => Ok(true),
        Err(error) if error.code() == Some("ResourceInUseException") => Ok(false),
        Err(error) => Err(StoreError::refused(format!(
            "cannot create the table `{table}`: {}. Create it with the partition key `{KEY}`, a \
             string, and time to live on `{TTL}`",
            failure(error)
        ))),
    }
}

fn creation(client: &Client, table: &str) -> Result<CreateTableFluentBuilder, BuildError> {
    let key =
        |name| KeySchemaElement::builder().attribute_name(name).key_type(KeyType::Hash).build();
    let text = |name| {
        let attribute = AttributeDefinition::builder().attribute_name(name);
        attribute.attribute_type(ScalarAttributeType::S).build()
    };
    let index = GlobalSecondaryIndex::builder()
        .index_name(UNSETTLED)
        .key_schema(key(UNSETTLED)?)
        .projection(Projection::builder().projection_type(ProjectionType::KeysOnly).build());
    Ok(client
        .create_table()
        .table_name(table)
        .billing_mode(BillingMode::PayPerRequest)
        .key_schema(key(KEY)?)
        .attribute_definitions(text(KEY)?)
        .attribute_definitions(text(UNSETTLED)?)
        .global_secondary_indexes(index.build()?))
}

async fn enable_expiry(client: &Client, table: &str) -> Result<(), StoreError> {
    let expiry = TimeToLiveSpecification::builder().attribute_name(TTL).enabled(true).build();
    let update = client.update_time_to_live().table_name(table);
    let updated = update.time_to_live_specification(expiry.map_err(StoreError::refused)?).send();
    updated.await.map(drop).map_err(|error| {
        StoreError::refused(format!(
            "the table `{table}` was created, but would keep its expired items: {}. Turn on time \
             to live for `{TTL}`",
            failure(error)
        ))
    })
}

fn check(description: &TableDescription, table: &str) -> Result<(), StoreError> {
    let is_text = |attribute: &AttributeDefinition| {
        attribute.attribute_name == KEY && attribute.attribute_type == ScalarAttributeType::S
    };
    if !matches!(description.key_schema(), [key] if key.attribute_name == KEY)
        || !description.attribute_definitions().iter().any(is_text)
    {
        return Err(StoreError::refused(format!(
            "`{table}` must have the partition key `{KEY}`, a string, and no sort key"
        )));
    }
    if !description.replicas().is_empty()
        && description.multi_region_consistency != Some(MultiRegionConsistency::Strong)
    {
        return Err(StoreError::refused(format!(
            "`{table}` is a global table whose regions each take writes by themselves, so an effect \
             could run once in each. Use a table in one region, or one with strong consistency"
        )));
    }
    Ok(())
}
