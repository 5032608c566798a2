//! How holds end, and how boards come and go.

mod driver;
mod expiry;
mod intrusion;
mod lingering;
mod presence;
mod reclaim;
mod release;
mod samples;
mod service;
mod users;

pub use lingering::{Findings, Leftovers};
pub use presence::{BoardSessions, PresenceReport};
pub use release::{Releaser, Scope};
pub use users::LoginRule;
