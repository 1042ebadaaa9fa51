//! The other crates, used as their docs advise.

use std::sync::Arc;
use std::time::Duration;

use cached::macros::concurrent_cached;
use idem_core::Idem;
use idempotency_kit as kit;
use idempotent::{ExecutionOutcome, IdempotencyKey, IdempotencyStore};

use crate::harness::{Call, Side};
use crate::workload::{REASON, Receipt, charge, customer, leak, receipt, server};

const DAY: Duration = Duration::from_hours(24);

/// A side with a new store in each round. Its callers share it through a pointer.
pub fn in_memory<S, F>(name: &'static str, new: fn() -> S, call: fn(Arc<S>, u64) -> F) -> Side
where
    S: Send + Sync + 'static,
    F: Future + Send + 'static,
{
    Side::new(name, move || {
        let store = Arc::new(new());
        move |key| call(store.clone(), key)
    })
}

pub fn idem_memory() -> Side {
    let call = |idem: Arc<Idem>, key| async move {
        charge(&idem, customer(key), key, REASON).await.unwrap()
    };
    in_memory("idem", || Idem::open("memory:").unwrap(), call)
}

pub async fn with_kit(store: &impl kit::IdempotencyStore, amount: u64) -> Receipt {
    let request = serde_json::to_vec(&(customer(amount), amount, REASON)).unwrap();
    let key = kit::IdempotencyKey::derive("charge", &request).unwrap();
    let body = async || Ok::<_, !>(serde_json::to_vec(&receipt(customer(amount), amount)).unwrap());
    serde_json::from_slice(
        &kit::IdempotencyExecutor::execute(store, &key, DAY, body).await.unwrap(),
    )
    .unwrap()
}

pub fn kit_memory() -> Side {
    in_memory("idempotency-kit", kit::MemoryStore::new, |store, key| async move {
        with_kit(&*store, key).await
    })
}

pub async fn kit_redis(url: &str) -> impl Call + use<> {
    let client = kit_redis::Client::open(url).unwrap();
    let store = leak(kit::RedisStore::new(client.get_connection_manager().await.unwrap()));
    move |key| with_kit(store, key)
}

async fn with_idempotent<S: IdempotencyStore>(store: &S, amount: u64) -> Receipt {
    let customer = customer(amount);
    let key = IdempotencyKey::new(format!("charge-{customer}-{amount}-{REASON}")).unwrap();
    let request = idempotent::fingerprint::body(&(customer, amount, REASON));
    let claim = store.claim(&key, Duration::from_secs(30)).fingerprint("charge", &request).json();
    match claim.execute_or_replay(DAY, async |_| Ok(receipt(customer, amount))).await {
        Ok(ExecutionOutcome::Executed(receipt) | ExecutionOutcome::Replayed(receipt)) => receipt,
        _ => panic!("the call was refused"),
    }
}

pub fn idempotent_memory() -> Side {
    let new = || idempotent::memory::MemoryStore::builder().try_build().unwrap();
    in_memory("idempotent", new, |store, key| async move { with_idempotent(&*store, key).await })
}

pub async fn idempotent_redis() -> Side {
    let store =
        leak(idempotent::valkey::ValkeyStore::with_url(server("REDIS")).try_build().await.unwrap());
    Side::lasting("idempotent", move |key| with_idempotent(store, key))
}

pub async fn agent_effects(url: &str) -> impl Call + use<> {
    let store = agent_effects_postgres::PostgresStore::connect(url).await.unwrap();
    let runtime = leak(agent_effects::Runtime::new(store));
    move |amount| async move {
        let effect = runtime.effect("charge", crate::sql::key(amount)).input(&(
            customer(amount),
            amount,
            REASON,
        ));
        let body = move |_| async move {
            Ok::<_, agent_effects::EffectFailure>(receipt(customer(amount), amount))
        };
        let outcome =
            effect.kind(agent_effects::EffectKind::IrreversibleWrite).run(body).await.unwrap();
        assert!(matches!(outcome, agent_effects::EffectOutcome::Committed(_)));
    }
}

#[concurrent_cached(max_size = 20_000)]
fn memoized(customer: &'static str, amount: u64, reason: &'static str) -> Receipt {
    std::hint::black_box(reason);
    receipt(customer, amount)
}

pub fn cached() -> Side {
    Side::lasting("cached", async |key| memoized(customer(key), key, REASON))
}
