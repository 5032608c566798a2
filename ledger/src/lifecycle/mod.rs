//! How holds and jobs end, and how boards come and go.

mod accounts;
mod cancel;
mod driver;
mod eviction;
mod excess;
mod expiry;
mod idle_locks;
mod intrusion;
mod jobs;
mod lending;
mod lingering;
mod presence;
mod programs;
mod release;
mod remains;
mod samples;
mod service;
mod users;

pub use excess::SharesInUse;
pub use lingering::{Findings, Leftovers};
pub use presence::{BoardSessions, PresenceReport, SeenProcess};
pub use release::{Releaser, Scope};
pub use users::LoginRule;
pub(crate) use users::is_address;
