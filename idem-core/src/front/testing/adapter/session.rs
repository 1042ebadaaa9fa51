//! One transaction of the adapter's suite, and the calls that are made in it.

use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::{fmt, io};

use futures_util::FutureExt;

use crate::engine::call::carry::Keep;
use crate::engine::call::codec::Codec;
use crate::engine::call::plan::Plan;
use crate::engine::call::savepoint::Blocking;
use crate::engine::call::transaction::TxCall;
use crate::engine::sync::{block_on, lock};
use crate::tx::{
    BlockingTransaction, Cell, Column, Dialect, Rows, SqlError, Statement, Transaction,
};
use crate::{Batch, Effect, Error, Idem, Key};

pub(super) type Hook = Arc<dyn Fn() + Send + Sync>;

/// What a body does after it has written its order.
#[derive(Clone)]
pub(super) enum Then {
    Succeed,
    Fail,
    /// Sends a statement that the database refuses, and fails.
    Break,
    Panic,
    Hang,
    Call(Hook),
}

#[derive(Clone)]
pub(super) enum Step {
    Sql(&'static str),
    /// Places an order, and drops the call if it has not ended after this many polls.
    Order(i64, Then, usize),
    /// Places orders in one batch, whose body fails for those below zero.
    Batch(Vec<i64>),
    /// Reads the orders.
    List,
    Call(Hook),
}

/// How a call ended, or an order that was listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Seen {
    Ran(i64),
    Replayed(i64),
    Failed(String),
    Panicked,
    Dropped,
    Listed(i64),
}

/// Work that [`check_adapter`](super::check_adapter) wants done in one transaction.
pub struct Session {
    pub(super) url: String,
    pub(super) idem: Idem,
    pub(super) steps: Vec<Step>,
    pub(super) commits: bool,
    pub(super) seen: Arc<Mutex<Vec<Seen>>>,
}

impl Session {
    /// The URL of the database to connect to.
    #[must_use]
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Runs the suite's steps in `transaction`. Returns `true` if the caller must then commit it.
    ///
    /// # Panics
    ///
    /// If the adapter cannot send a plain statement.
    pub async fn run<X: Transaction<Via>, Via>(self, mut transaction: X) -> bool {
        for step in &self.steps {
            let seen = match step {
                Step::Sql(sql) => send(&mut transaction, sql, &[]).await.map(|_| Vec::new()),
                Step::Order(id, then, polls) => {
                    Ok(vec![self.order(&mut transaction, *id, then, *polls).await])
                }
                Step::Batch(ids) => self.batch(&mut transaction, ids).await,
                Step::List => list(&mut transaction).await,
                Step::Call(hook) => {
                    hook();
                    continue;
                }
            };
            lock(&self.seen).extend(seen.expect("a statement of the suite failed"));
        }
        self.commits
    }

    /// [`run`](Self::run), for a blocking adapter.
    pub fn run_blocking<X: BlockingTransaction<Via>, Via>(self, transaction: X) -> bool {
        block_on(self.run(Blocking(transaction)))
    }

    async fn order<X: Transaction<Via>, Via>(
        &self,
        transaction: &mut X,
        id: i64,
        then: &Then,
        mut polls: usize,
    ) -> Seen {
        let call = async {
            let mut plan = Plan::new(key(id));
            plan.store(&self.idem);
            let mut call = TxCall::new(plan, Codec::new(), io::Error::from)?;
            let savepoint = match call.begin(Lent(transaction)).await {
                Continue(savepoint) => savepoint,
                Break(replayed) => return replayed.map(Seen::Replayed),
            };
            let result = call.body(pin!(body(savepoint.transaction.0, id, then))).await;
            call.end(Keep, savepoint, result).await.map(Seen::Ran)
        };
        let mut call = pin!(AssertUnwindSafe(call).catch_unwind());
        poll_fn(|context| {
            polls -= 1;
            Poll::Ready(match call.as_mut().poll(context) {
                Poll::Ready(Ok(seen)) => {
                    seen.unwrap_or_else(|error| Seen::Failed(error.to_string()))
                }
                Poll::Ready(Err(_)) => Seen::Panicked,
                Poll::Pending if polls == 0 => Seen::Dropped,
                Poll::Pending => return Poll::Pending,
            })
        })
        .await
    }

    async fn batch<X: Transaction<Via>, Via>(
        &self,
        transaction: &mut X,
        ids: &[i64],
    ) -> io::Result<Vec<Seen>> {
        let batch = Batch::new(ids, |id| Ok(Effect::new(key(*id)?).store(&self.idem)));
        let results = batch.run_in_locally(Lent(transaction), async |lent, new| {
            let new: Vec<_> = new.iter().map(|id| **id).collect();
            insert(lent.0, &new).await?;
            if new.iter().any(|id| *id < 0) {
                Err(io::Error::other("out of stock"))
            } else {
                Ok(new)
            }
        });
        Ok(results.await?.into_iter().map(seen).collect())
    }
}

async fn body<X: Transaction<Via>, Via>(
    transaction: &mut X,
    id: i64,
    then: &Then,
) -> io::Result<i64> {
    insert(transaction, &[id]).await?;
    match then {
        Then::Succeed => {}
        Then::Fail => return Err(io::Error::other("out of stock")),
        Then::Break => drop(send(transaction, "SELECT 1 FROM idem_nowhere", &[]).await?),
        // Unlike `panic!`, this prints nothing.
        Then::Panic => resume_unwind(Box::new(())),
        // Each poll is followed by another, until the call is dropped.
        Then::Hang => {
            poll_fn(|context| {
                context.waker().wake_by_ref();
                Poll::<()>::Pending
            })
            .await;
        }
        Then::Call(hook) => hook(),
    }
    Ok(id)
}

fn key(id: i64) -> Result<Key, Error> {
    Key::builder("order").field("id", &id).build()
}

fn seen(result: io::Result<crate::Outcome<i64>>) -> Seen {
    match result {
        Ok(outcome) if outcome.replayed() => Seen::Replayed(outcome.value),
        Ok(outcome) => Seen::Ran(outcome.value),
        Err(error) => Seen::Failed(error.to_string()),
    }
}

async fn insert<X: Transaction<Via>, Via>(transaction: &mut X, ids: &[i64]) -> io::Result<Rows> {
    let rows: Vec<_> = ids.iter().map(|id| format!("({id})")).collect();
    send(transaction, &format!("INSERT INTO idem_orders VALUES {}", rows.join(", ")), &[]).await
}

async fn list<X: Transaction<Via>, Via>(transaction: &mut X) -> io::Result<Vec<Seen>> {
    let rows =
        send(transaction, "SELECT id FROM idem_orders ORDER BY id", &[Column::Integer]).await?;
    let listed = |cell| if let Cell::Integer(id) = cell { id.map(Seen::Listed) } else { None };
    Ok(rows.cells.into_iter().filter_map(listed).collect())
}

async fn send<X: Transaction<Via>, Via>(
    transaction: &mut X,
    sql: &str,
    columns: &'static [Column],
) -> io::Result<Rows> {
    let sent = transaction.send(&Statement::query(sql, Vec::new(), columns)).await;
    sent.map_err(|error| io::Error::other(error.message))
}

/// A transaction that is lent to one call.
struct Lent<'a, X>(&'a mut X);

#[diagnostic::do_not_recommend]
impl<X: Transaction<Via>, Via> Transaction<Via> for Lent<'_, X> {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    fn shared(&self) -> Option<usize> {
        self.0.shared()
    }

    fn is_open(&mut self) -> bool {
        self.0.is_open()
    }

    async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
        self.0.send(statement).await
    }

    async fn send_both(
        &mut self,
        completion: &Statement<'_>,
        keep: &Statement<'_>,
    ) -> Option<Result<(), SqlError>> {
        self.0.send_both(completion, keep).await
    }

    fn abandon(&mut self, undo: &Statement<'_>) {
        self.0.abandon(undo);
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
