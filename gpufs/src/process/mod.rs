//! The process edge: who is calling, when they exit, and what they leave running.

pub mod caller;
mod helpers;
pub mod procfs;
pub mod survivors;
pub mod watch;
