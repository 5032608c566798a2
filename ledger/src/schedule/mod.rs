//! Who gets which boards, and whose turn it is.
//!
//! One allocator serves logins, files and commands. `admission` is the way in. It asks `login` or
//! `placement` for boards, as `context` shows them to the asker, and `proposal` gives them.

mod admission;
mod boardless;
mod context;
mod login;
mod placement;
mod proposal;
mod select;
mod topology;
mod turns;

pub use admission::{Admission, HAND_OVER_TIMEOUT};
pub(crate) use context::{AllocationContext, Decision};
pub use proposal::Proposal;
pub(crate) use turns::{Outlook, Reservation};
