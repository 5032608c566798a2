//! Who gets which boards, and whose turn it is. `docs/scheduling.md` has the rules in words.
//!
//! One allocator serves logins, files and commands. `admission` is the way in. It asks `login` or
//! `placement` for boards, or `packing` for shares, as `context` shows them to the asker, and `proposal` gives them.
//!
//! Those who must wait are served by the `plan`. It takes them in `order`, makes the `reservation`,
//! and so decides on each board's `allowance` for everyone else. `submitted` jobs wait in the same
//! queue, and a `step` inside one does not, nor does a `container`. What `slurm` has given out is only followed.
//! `steering` decides again for each program, when that starts CUDA.

mod admission;
mod allowance;
mod boardless;
mod container;
mod context;
mod expectation;
mod login;
mod order;
mod packing;
mod placement;
mod plan;
mod proposal;
mod prospects;
mod reservation;
mod round;
mod select;
mod slurm;
mod steering;
mod step;
mod submitted;
mod topology;
mod waiting;

pub use admission::{Admission, HAND_OVER_TIMEOUT};
pub use container::{ContainerPlan, ContainerRequest};
pub(crate) use context::{AllocationContext, Decision, Standing};
pub(crate) use placement::within_limit;
pub(crate) use plan::{BookedSpan, Plan};
pub use proposal::Proposal;
pub(crate) use prospects::{Outlook, Prospects, ProspectsCache};
pub(crate) use reservation::Head;
pub use steering::{Course, Starter, Steering};
pub(crate) use topology::closest;
