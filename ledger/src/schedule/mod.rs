//! Who gets which boards, and whose turn it is. `docs/dev/architecture.md` has the rules on one screen.
//!
//! | File | Says |
//! |---|---|
//! | `fits` | Whether a request fits on a board, as if some `tenants` had gone, and so when it could have it. |
//! | `yields` | Which tenants give way to it. |
//! | `window` | For how long it may have a board that is reserved or booked. |
//! | `limits` | Whether its user may have those boards. |
//! | `place` | Which boards it gets, by `preference` or by the rules for a `login`. |
//!
//! `admission` is the way in, and makes an `ask` of a request. A decision becomes a `proposal`, or a `promise`.
//! Those who must wait are served by the `plan`. It takes them in `order`, makes the `reservation`, and
//! plays a `round`. `submitted` jobs wait in the same queue, and a `step` inside one does not, nor does a
//! `container`. What `slurm` has given out is only followed. `steering` decides again for each program.

mod access;
mod admission;
mod ask;
mod boardless;
mod container;
mod fits;
mod host;
mod idle_programs;
mod limits;
mod login;
mod offers;
mod order;
mod place;
mod plan;
mod preference;
mod promise;
mod proposal;
mod reservation;
mod round;
mod select;
mod shell;
mod slurm;
mod steering;
mod step;
mod submitted;
mod tenants;
mod topology;
mod update;
mod waiting;
mod window;
mod yields;

pub use admission::Admission;
pub(crate) use ask::{Ask, Manner, Rank};
pub use container::{ContainerPlan, ContainerRequest, Verdict};
pub(crate) use fits::Access;
pub(crate) use offers::{Feasibility, Offer, Offers, OffersCache};
pub(crate) use place::Decision;
pub use proposal::Proposal;
pub use shell::Stamps;
pub use steering::{Course, Starter, Steering};
pub(crate) use topology::closest;
