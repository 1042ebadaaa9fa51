//! Settles doubts in the background, by calling their functions again.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::admin::Filter;
use crate::engine::call::context::resuming;
use crate::engine::call::run::describe;
use crate::engine::protocol::{edits, rules};
use crate::engine::sync::block_on;
use crate::engine::telemetry;
use crate::engine::time::{Millis, millis};
use crate::engine::value::{self, Value};
use crate::{Idem, KeyHash, Record, State};

/// The longest pause between two scans of the store's doubts. A slow scan is followed by a longer
/// pause.
const INTERVAL: Millis = 2_000;

const WITHHELD: &str = "the handler failed before the effect took its key. Its error is not kept, \
                        because it could quote a redacted field";

type Call = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;
type Handler = Box<dyn Fn(KeyHash, &Value) -> Result<Call, String> + Send + Sync>;

/// Retries in-doubt effects in the background, so that their `recover` or `rerun_within` can settle
/// them even if no client retries. Each effect needs the `resume` option, and a handler.
///
/// A handler gets the kept arguments as a tuple, adds the ones that were skipped, and calls the function.
///
/// ```
/// use std::sync::Arc;
///
/// use idem_core::{Error, Idem, idempotent};
///
/// struct Mailer;
///
/// #[idempotent(key = fields(order), skip(mailer), resume, rerun_within = "1d")]
/// async fn confirm(mailer: &Mailer, order: u64, to: &str) -> Result<(), Error> {
///     Ok(())
/// }
///
/// let (idem, mailer) = (Idem::open("memory:")?, Arc::new(Mailer));
/// let reconciling = idem
///     .reconciler()
///     .resume("confirm", move |(order, to): (u64, String)| {
///         let mailer = mailer.clone();
///         async move { confirm(&mailer, order, &to).await }
///     })
///     .start();
/// reconciling.stop();
/// # Ok::<_, Error>(())
/// ```
#[must_use = "a reconciler does nothing until it is started or run"]
pub struct Reconciler {
    idem: Idem,
    handlers: HashMap<String, Handler>,
    concurrency: usize,
}

impl Idem {
    /// A reconciler for this store, with no handlers yet.
    pub fn reconciler(&self) -> Reconciler {
        Reconciler { idem: self.clone(), handlers: HashMap::new(), concurrency: 16 }
    }
}

impl Reconciler {
    /// Sets the handler for the async effect named `effect`. The handler must call the effect
    /// directly, and not in a spawned task. It may call no other effect, although the effect's own
    /// body may.
    pub fn resume<A, F, T, E>(
        mut self,
        effect: &str,
        handler: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>> + Send + 'static,
        E: Display,
    {
        let handler = move |_, kept: &Value| {
            let call = handler(arguments(kept)?);
            Ok(call.map(|result| result.map(drop).map_err(|error| describe(&error))).boxed())
        };
        self.handlers.insert(effect.into(), Box::new(handler));
        self
    }

    /// [`resume`](Self::resume), for a sync effect. Each call has a thread of its own.
    pub fn resume_blocking<A, T, E>(
        mut self,
        effect: &str,
        handler: impl Fn(A) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self
    where
        A: Serialize + DeserializeOwned + Send + 'static,
        E: Display,
    {
        let (handler, idem) = (Arc::new(handler), self.idem.clone());
        let handler = move |key, kept: &Value| {
            let (arguments, handler, idem) = (arguments(kept)?, handler.clone(), idem.clone());
            let (reply, answer) = oneshot::channel();
            let call = move || handler(arguments).map(drop).map_err(|error| describe(&error));
            thread::spawn(move || reply.send(confined(&idem, key, call).flatten()));
            Ok(answer.map(|answer| answer.unwrap_or(Ok(()))).boxed())
        };
        self.handlers.insert(effect.into(), Box::new(handler));
        self
    }

    /// How many effects the reconciler resumes at once. The default is 16.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls.max(1), ..self }
    }

    /// Runs the reconciler on a thread of its own. With the `tokio` feature, handlers can use the
    /// runtime that `start` is called in.
    pub fn start(self) -> Reconciling {
        let (stop, stopped) = oneshot::channel();
        #[cfg(feature = "tokio")]
        let runtime = tokio::runtime::Handle::try_current().ok();
        let thread = thread::spawn(move || {
            #[cfg(feature = "tokio")]
            let _entered = runtime.as_ref().map(tokio::runtime::Handle::enter);
            block_on(self.run_until(stopped));
        });
        Reconciling { stop, thread }
    }

    /// Runs the reconciler until `stop` is ready, and the calls that it has begun have ended.
    pub async fn run_until(self, stop: impl Future) {
        let (mut stop, mut census) = (pin!(stop), Census::default());
        let due =
            stream::unfold(&mut census, async |census| Some((self.next_due(census).await, census)));
        let due = due.take_until(stop.as_mut());
        due.for_each_concurrent(self.concurrency, |doubt| self.settle(doubt)).await;
    }

    /// Goes through the store's doubts, again and again, until it meets one to resume. Returns it with
    /// its kept arguments.
    async fn next_due(&self, census: &mut Census) -> (Record, Value) {
        let idem = &self.idem.0;
        loop {
            let start = Instant::now();
            let records = census.records.get_or_insert_with(|| {
                self.idem.list(Filter::default().state(State::InDoubt)).shuffled()
            });
            let next = records.next_async().await;
            census.reading += start.elapsed();
            match next {
                Some(Ok(doubt)) => {
                    idem.doubts.met(&doubt);
                    census.count(&doubt);
                    if self.handlers.contains_key(doubt.effect())
                        && rules::is_due(&doubt, idem.leasing)
                        && let Some(arguments) = doubt.kept().arguments
                    {
                        return (doubt, arguments.value);
                    }
                }
                Some(Err(error)) => telemetry::not_listed(&error),
                // Pausing for twice the scan's time limits scans to a third of the store's time.
                None => drop(
                    idem.driver
                        .sleep(INTERVAL.min(idem.leasing.lease).max(2 * census.close()))
                        .await,
                ),
            }
        }
    }

    async fn settle(&self, (doubt, kept): (Record, Value)) {
        let key = doubt.key();
        let call = confined(&self.idem, key, || self.handlers[doubt.effect()](key, &kept));
        let result = match call.flatten() {
            Ok(mut call) => {
                let poll = |context: &mut Context<'_>| {
                    confined(&self.idem, key, || call.as_mut().poll(context))
                        .unwrap_or_else(|why| Poll::Ready(Err(why)))
                };
                // The handler has the redacted values, and only the effect itself can cut them out
                // of an error's text.
                poll_fn(poll)
                    .await
                    .map_err(|why| if doubt.is_redacted() { WITHHELD.into() } else { why })
            }
            Err(why) => Err(why),
        };
        let Err(why) = result else { return };
        // If the call reserved the key, it has stored its own error. The record's version has then
        // changed, so this write does nothing.
        drop(self.idem.apply(vec![edits::postpone(&doubt, &why).over(&doubt)]).await);
        telemetry::not_settled(&doubt);
    }
}

fn arguments<A: Serialize + DeserializeOwned>(kept: &Value) -> Result<A, String> {
    value::decode(kept.encoding, &kept.bytes)
        .map_err(|why| format!("its arguments cannot be read: {why}"))
}

/// Runs a handler's code on this store, where it can call only the effect with `key`.
fn confined<R>(idem: &Idem, key: KeyHash, code: impl FnOnce() -> R) -> Result<R, String> {
    let _default = idem.set_default();
    resuming(key, code).map_err(|_| "the handler panicked".into())
}

/// One pass over the store's doubts.
#[derive(Default)]
struct Census {
    records: Option<crate::admin::Records>,
    reading: Duration,
    /// For each effect that has ever had a doubt, how many it has, and the age of the oldest.
    effects: BTreeMap<String, (u32, Duration)>,
}

impl Census {
    fn count(&mut self, doubt: &Record) {
        let (count, oldest) = self.effects.entry(doubt.effect().into()).or_default();
        (*count, *oldest) = (*count + 1, doubt.age().max(*oldest));
    }

    /// Ends the pass and publishes its counts. Returns the time that was spent reading the store.
    fn close(&mut self) -> Millis {
        for (effect, counted) in &mut self.effects {
            let (count, oldest) = std::mem::take(counted);
            telemetry::doubts(effect, count, oldest);
        }
        self.records = None;
        millis(std::mem::take(&mut self.reading))
    }
}

/// A [`Reconciler`] on its own thread. Dropping this handle stops the reconciler, without waiting
/// for its calls.
#[derive(Debug)]
#[must_use = "the reconciler stops when this is dropped"]
pub struct Reconciling {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Reconciling {
    /// Stops the reconciler, and blocks until the calls that it has begun have ended.
    pub fn stop(self) {
        drop(self.stop);
        drop(self.thread.join());
    }
}

impl fmt::Debug for Reconciler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reconciler").field("effects", &self.handlers.keys()).finish_non_exhaustive()
    }
}
