//! The edges of submitted jobs: their records on disk, and starting their processes. The engine's
//! `jobs` module drives both.

mod database;
mod launcher;
mod limits;
#[allow(unsafe_code)]
mod pam;
mod starter;
#[cfg(test)]
mod tests;

pub use database::{Changes, Database, FILE};
pub use launcher::{LAUNCH_TIMEOUT, LaunchError, Launcher, ask_pam, look_up};
pub use limits::unenforced;
pub use starter::{StartError, check_account, start};
