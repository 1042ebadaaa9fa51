//! The traits behind the `tx` option: how idem writes its record in a transaction that the caller
//! owns.
//!
//! A [`Table`] writes the SQL of one database, and a [`Transaction`] sends it through one client
//! library. An adapter for another library is therefore short. [`Transaction`] says what it must do.

mod partial;
mod statement;
mod table;
mod transaction;

pub use self::partial::PartialReplies;
pub use self::statement::{Cell, Column, Param, Role, Rows, SqlError, Statement};
pub use self::table::{Dialect, Setting, Table};
pub use self::transaction::{BlockingTransaction, Transaction};
