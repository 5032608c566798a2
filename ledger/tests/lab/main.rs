//! The ledger through its public commands alone, with no process, file or clock.

mod bookings;
mod containers;
mod day;
mod forecast;
mod habits;
mod host;
mod preemption;
mod queue;
mod server;
mod shares;
mod slurm;
mod steering;
mod submitted;
mod sweeps;
mod updates;
mod verbs;
