//! The least that a driver can be.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::workload::leak;

/// A thread that answers requests in batches. Like idem's, it waits up to 100 µs for each of the
/// callers that it has just answered.
pub struct Batcher<Q, A>(mpsc::Sender<(Q, oneshot::Sender<A>)>);

impl<Q: Send + 'static, A: Send + 'static> Batcher<Q, A> {
    pub fn spawn(mut answer: impl FnMut(Vec<Q>) -> Vec<A> + Send + 'static) -> &'static Self {
        let (sender, queue) = mpsc::channel::<(Q, oneshot::Sender<A>)>();
        let mut answered = 0;
        thread::spawn(move || {
            loop {
                let (mut batch, mut last) = (Vec::new(), Instant::now());
                while batch.len() < answered && last.elapsed() < Duration::from_micros(100) {
                    thread::yield_now();
                    batch.extend(queue.try_iter().inspect(|_| last = Instant::now()));
                }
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
