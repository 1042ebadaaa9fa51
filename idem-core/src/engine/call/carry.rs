//! Keeps a future `Send` whenever the plain function's is, even if its error type is not.

/// Whether an error may be kept while the store is awaited.
pub trait Carry<E> {
    /// The form in which the error is kept.
    type Carried;

    /// Hands the error back if it cannot be kept.
    fn carry(error: E) -> Result<Self::Carried, E>;

    /// Turns the kept form back into the error.
    fn restore(carried: Self::Carried) -> E;
}

/// Keeps the error, so that the call returns only once its failure is stored.
#[derive(Clone, Copy, Debug)]
pub struct Keep;

impl<E> Carry<E> for Keep {
    type Carried = E;

    fn carry(error: E) -> Result<E, E> {
        Ok(error)
    }

    fn restore(error: E) -> E {
        error
    }
}

/// For an error that is not `Send`: keeping it would make the future not `Send` either. The call
/// returns at once, and its failure is stored in the background, ahead of any retry.
#[derive(Clone, Copy, Debug)]
pub struct Return;

impl<E> Carry<E> for Return {
    type Carried = !;

    fn carry(error: E) -> Result<!, E> {
        Err(error)
    }

    fn restore(never: !) -> E {
        never
    }
}

/// The result in a form that may be kept across an await, or the error if it may not.
pub fn carry<C: Carry<E>, T, E>(_: C, result: Result<T, E>) -> Result<Result<T, C::Carried>, E> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) => C::carry(error).map(Err),
    }
}
