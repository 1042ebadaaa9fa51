//! What the driver tells a caller.

use std::sync::Arc;

use futures_channel::oneshot::Sender;
use tracing::Span;

use crate::engine::error::Error;
use crate::engine::protocol::{Grant, Request};
use crate::engine::record::Record;
use crate::engine::telemetry;
use crate::store::StoreError;

pub(crate) enum Answer {
    Granted(Grant),
    Replay(Record),
    /// The call is refused. In answer to an ending, this means only that the ending is not stored
    /// yet.
    Refused(Error),
    Ended,
}

/// Something to do outside the queue's lock, since it wakes a task or writes a log.
pub(super) enum Delivery {
    Answer(Sender<Answer>, Answer),
    HangUp(Sender<Answer>),
    /// The store has been found to have lost records.
    Lost(StoreError),
    /// A body succeeded, and its value was not stored, for this reason.
    Unstored(Arc<Request>, &'static str),
}

impl Delivery {
    pub(super) fn deliver(self) {
        match self {
            // Sending fails if the caller has gone. Its drop tells the queue, so nothing is lost.
            Self::Answer(reply, answer) => drop(reply.send(answer)),
            Self::HangUp(reply) => drop(reply),
            Self::Lost(cause) => telemetry::lost(&cause),
            Self::Unstored(request, cause) => {
                telemetry::unstored(&Span::none(), &request.key, cause);
            }
        }
    }
}
