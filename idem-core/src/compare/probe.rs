//! Tells data, which is compared, from handles, which are not, by the argument's type.
//!
//! The attribute writes `(&&&&&&Probe(&argument)).classify().data(&argument)`. Method lookup strips
//! one `&` at a time, so the first of these traits whose bounds hold decides.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, RwLock, atomic};

use serde::Serialize;

/// An argument to classify.
#[derive(Debug)]
pub struct Probe<'a, T>(pub &'a T);

/// A shared pointer.
pub trait Pointer: Deref {}
impl<T: ?Sized> Pointer for &T {}
impl<T: ?Sized> Pointer for Arc<T> {}
impl<T: ?Sized> Pointer for Rc<T> {}

/// State that changes between a call and its retry, whether or not it is `Serialize`.
pub trait Changing {}
impl<T: ?Sized> Changing for &mut T {}
impl<T: ?Sized> Changing for Cell<T> {}
impl<T: ?Sized> Changing for RefCell<T> {}
impl<T: ?Sized> Changing for Mutex<T> {}
impl<T: ?Sized> Changing for RwLock<T> {}
impl<T: Changing + ?Sized> Changing for &T {}
impl<T: Changing + ?Sized> Changing for Arc<T> {}
impl<T: Changing + ?Sized> Changing for Rc<T> {}
impl<T: Changing> Changing for Pin<T> {}

macro_rules! atomics {
    ($($atomic:ident)*) => {$(impl Changing for atomic::$atomic {})*};
}

atomics!(AtomicBool AtomicI8 AtomicI16 AtomicI32 AtomicI64 AtomicIsize);
atomics!(AtomicU8 AtomicU16 AtomicU32 AtomicU64 AtomicUsize);

/// `Serialize`, with a better compile error.
#[diagnostic::on_unimplemented(
    message = "idem cannot compare this `{Self}` with the one that an earlier call had",
    label = "this argument is outside the key, and is not `Serialize`",
    note = "arguments outside the key are compared, so that a different call with the same key is \
            refused instead of being answered with the first call's result",
    note = "if it is data, derive `Serialize` for it, or add `+ serde::Serialize` to its bounds",
    note = "if it makes no difference to the effect (a client, a pool, a request id), add its name \
            to `skip(..)` in the attribute"
)]
pub trait Comparable: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize> Comparable for T {}

macro_rules! classes {
    ($($(#[$doc:meta])* $class:ident fn[$($bounds:tt)*]($argument:pat) -> $data:ty $body:block)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $class;

        impl $class {
            /// What to compare, if anything.
            #[allow(clippy::unnecessary_wraps, reason = "every class has this signature")]
            pub fn data<T>(self, $argument: &T) -> Option<&$data> where $($bounds)* $body
        }
    )*};
}

classes! {
    /// Not compared.
    Handle fn[](_) -> () { None }
    /// Compared.
    Data fn[](argument) -> T { Some(argument) }
    /// Compared by what it points to.
    Shared fn[T: Deref](argument) -> T::Target { Some(argument) }
    /// Compared by what lies behind two pointers, as in `&Arc<T>`.
    SharedTwice fn[T: Deref<Target: Deref>](argument) -> <T::Target as Deref>::Target { Some(argument) }
    /// A compile error.
    Opaque fn[T: Comparable](_) -> () { None }
}

macro_rules! ranks {
    ($($rank:ident for $probe:ty where [$($bounds:tt)*] => $class:ident;)*) => {$(
        /// One rank of the lookup.
        pub trait $rank {
            /// The argument's class.
            fn classify(&self) -> $class {
                $class
            }
        }

        impl<T> $rank for $probe where $($bounds)* {}
    )*};
}

ranks! {
    IsChanging for &&&&&Probe<'_, T> where [T: Changing] => Handle;
    IsData for &&&&Probe<'_, T> where [T: Serialize] => Data;
    IsShared for &&&Probe<'_, T> where [T: Pointer<Target: Serialize>] => Shared;
    IsSharedTwice for &&Probe<'_, T> where [T: Pointer<Target: Pointer<Target: Serialize>>] => SharedTwice;
    IsHandle for &Probe<'_, T> where [T: Pointer] => Handle;
    IsOpaque for Probe<'_, T> where [] => Opaque;
}
