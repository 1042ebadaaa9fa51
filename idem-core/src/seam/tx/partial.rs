//! Completes the replies to a statement that does not say why it left a write unmade.

use crate::store::{Op, Reply};

/// The replies to some operations, in which a write that was not made has none yet.
#[derive(Debug)]
pub struct PartialReplies<'a> {
    ops: &'a [Op],
    replies: Vec<Option<Reply>>,
}

impl<'a> PartialReplies<'a> {
    /// `replies` are in the order of `ops`. If there are too few, the last operations have none.
    #[must_use]
    pub fn new(ops: &'a [Op], mut replies: Vec<Option<Reply>>) -> Self {
        replies.resize(ops.len(), None);
        Self { ops, replies }
    }

    /// A read for each operation that has no reply.
    #[must_use]
    pub fn reads(&self) -> Vec<Op> {
        let unmade = self.ops.iter().zip(&self.replies).filter(|(_, reply)| reply.is_none());
        unmade.map(|(op, _)| Op::read(op.key)).collect()
    }

    /// Takes the replies to those reads, and returns a reply for every operation. Returns `None` if a
    /// read has no reply either.
    #[must_use]
    pub fn complete(self, found: Vec<Option<Reply>>) -> Option<Vec<Reply>> {
        let mut found = found.into_iter();
        let answer =
            |(op, reply): (&Op, Option<_>)| reply.or_else(|| Some(found.next()??.explaining(op)));
        self.ops.iter().zip(self.replies).map(answer).collect()
    }
}
