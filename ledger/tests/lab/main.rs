//! The ledger through its public commands alone, with no process, file or clock.

mod day;
mod habits;
mod model;
mod server;
mod sizes;
