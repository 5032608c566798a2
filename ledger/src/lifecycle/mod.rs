//! How holds and jobs end, and how boards come and go.

mod cancel;
mod clearing;
mod driver;
mod excess;
mod expiry;
mod idle_locks;
mod intrusion;
mod jobs;
mod lending;
mod lingering;
mod presence;
mod programs;
mod reclaim;
mod release;
mod remains;
mod samples;
mod service;
mod users;

pub(crate) use clearing::Clearing;
pub use excess::SharesInUse;
pub use lingering::{Findings, Leftovers};
pub use presence::{BoardSessions, PresenceReport};
pub(crate) use reclaim::Taking;
pub use release::{Releaser, Scope};
pub use users::LoginRule;
