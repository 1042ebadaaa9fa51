//! What the driver tells a caller.

use std::sync::Arc;

use futures_channel::oneshot::Sender;
use tracing::Span;

use crate::error::Error;
use crate::protocol::{Grant, Request};
use crate::record::Record;
use crate::telemetry;

pub(crate) enum Answer {
    Granted(Grant),
    Replay(Record),
    /// For an ending, this means only that it is not stored yet.
    Refused(Error),
    Ended,
}

/// Something to do outside the queue's lock, since it wakes a task or writes a log.
pub(super) enum Delivery {
    Answer(Sender<Answer>, Answer),
    HangUp(Sender<Answer>),
    /// A body succeeded, and its value was not stored, for this reason.
    Unstored(Arc<Request>, &'static str),
}

impl Delivery {
    pub(super) fn deliver(self) {
        match self {
            // A caller that has gone has told the queue so, or is about to.
            Self::Answer(reply, answer) => drop(reply.send(answer)),
            Self::HangUp(reply) => drop(reply),
            Self::Unstored(request, cause) => {
                telemetry::unstored(&Span::none(), &request.key, cause);
            }
        }
    }
}
