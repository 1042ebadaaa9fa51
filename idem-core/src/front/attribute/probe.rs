//! Finds the arguments that cannot be compared, so that one compile error can name them all.
//!
//! The attribute writes `(&&&&Probe(&argument)).__idem_data()`. Method lookup strips one `&` at a
//! time, so the first of these traits whose bounds hold gives the answer.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, RwLock, atomic};

use serde::Serialize;

use crate::engine::idem::Idem;

/// An argument that is neither in the key nor in `skip`.
#[derive(Debug)]
pub struct Probe<'a, T>(pub &'a T);

/// The argument is compared, or is the store.
#[derive(Clone, Copy, Debug)]
pub struct Accounted;

/// The argument needs a decision from the programmer.
#[derive(Clone, Copy, Debug)]
pub struct Unaccounted;

/// An [`Idem`], behind any pointers.
pub trait IsIdem {}
impl IsIdem for Idem {}

/// State that changes between a call and its retry, whether or not it is `Serialize`.
pub trait IsMutable {}
impl<T: ?Sized> IsMutable for &mut T {}
impl<T: ?Sized> IsMutable for Cell<T> {}
impl<T: ?Sized> IsMutable for RefCell<T> {}
impl<T: ?Sized> IsMutable for Mutex<T> {}
impl<T: ?Sized> IsMutable for RwLock<T> {}
impl<T: IsMutable> IsMutable for Pin<T> {}
impl<T: IsMutable> IsMutable for Option<T> {}

macro_rules! atomics {
    ($($atomic:ident)*) => {$(impl IsMutable for atomic::$atomic {})*};
}

atomics!(AtomicBool AtomicI8 AtomicI16 AtomicI32 AtomicI64 AtomicIsize);
atomics!(AtomicU8 AtomicU16 AtomicU32 AtomicU64 AtomicUsize);

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: IsIdem + ?Sized> IsIdem for $pointer {}
        impl<T: IsMutable + ?Sized> IsMutable for $pointer {}
    )*};
}

pointers!(&T, Arc<T>, Rc<T>, Box<T>);

macro_rules! ranks {
    ($($rank:ident for $probe:ty where [$($bounds:tt)*] => $verdict:ident, $data:ty, $get:expr;)*) => {$(
        /// One of the traits that method lookup tries in turn.
        pub trait $rank<'a, T> {
            /// The verdict on the argument, and what to compare.
            fn __idem_data(&self) -> ($verdict, Option<&'a $data>);
        }

        impl<'a, T> $rank<'a, T> for $probe where $($bounds)* {
            fn __idem_data(&self) -> ($verdict, Option<&'a $data>) {
                ($verdict, $get(self.0))
            }
        }
    )*};
}

ranks! {
    ProbeIdem for &&&Probe<'a, T> where [T: IsIdem] => Accounted, (), |_| None;
    ProbeMutable for &&Probe<'a, T> where [T: IsMutable] => Unaccounted, (), |_| None;
    ProbeData for &Probe<'a, T> where [T: Serialize] => Accounted, T, Some;
    ProbeOther for Probe<'a, T> where [] => Unaccounted, (), |_| None;
}
