//! Everything that needs no server, one topic to a module.

mod comparison;
mod doubt;
mod effects;
mod endings;
mod examples;
mod executors;
mod incidents;
mod key_properties;
mod keys;
mod limits;
mod load;
mod loss;
mod manual;
mod members;
mod operating;
mod protocol;
mod reconciling;
mod rekeying;
mod reservations;
mod retention;
mod sandbox;
mod signatures;
mod sqlite;
mod transactions;
mod undo;
mod values;
