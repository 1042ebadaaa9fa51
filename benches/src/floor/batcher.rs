//! The least that a driver can be.

use std::sync::mpsc;
use std::time::Duration;
use std::{iter, thread};

use tokio::sync::oneshot;

use crate::workload::leak;

/// A thread that answers requests in batches. Like idem's, after it has answered several callers, it
/// sleeps up to 100 µs for each to return.
pub struct Batcher<Q, A>(mpsc::Sender<(Q, oneshot::Sender<A>)>);

impl<Q: Send + 'static, A: Send + 'static> Batcher<Q, A> {
    pub fn spawn(mut answer: impl FnMut(Vec<Q>) -> Vec<A> + Send + 'static) -> &'static Self {
        let (sender, queue) = mpsc::channel::<(Q, oneshot::Sender<A>)>();
        let mut answered = 0;
        thread::spawn(move || {
            loop {
                let returning =
                    iter::from_fn(|| queue.recv_timeout(Duration::from_micros(100)).ok());
                let mut batch: Vec<_> =
                    returning.take(if answered > 1 { answered } else { 0 }).collect();
                batch.extend(queue.try_iter());
                if batch.is_empty() {
                    batch.extend(queue.recv().into_iter().chain(queue.try_iter()));
                }
                answered = batch.len();
                let (requests, callers): (_, Vec<_>) = batch.into_iter().unzip();
                for (caller, answer) in callers.into_iter().zip(answer(requests)) {
                    drop(caller.send(answer));
                }
            }
        });
        leak(Self(sender))
    }

    pub async fn ask(&self, request: Q) -> A {
        let (caller, answer) = oneshot::channel();
        self.0.send((request, caller)).unwrap();
        answer.await.unwrap()
    }
}
