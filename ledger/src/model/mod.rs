//! The things that the rules are about.

mod board;
mod boardless;
mod booking;
mod device;
mod hold;
mod holds;
mod inventory;
mod job;
mod limits;
mod ownership;
mod policy;
mod presence;
mod queue;
mod recent_use;
mod request;
mod reservation;
mod room;
mod share;
mod time;
mod usage;

pub use board::{Block, Blocks, BoardUse, Intruder, LOST_AFTER, Payer, Uuid};
pub(crate) use board::{Board, RELEASE_GRACE, SampleState};
pub(crate) use boardless::BoardlessLogins;
pub use boardless::{BoardlessLogin, LostBoard};
pub use booking::{Booking, BookingId, Calendar, Drain, Progress};
pub use device::{DriverError, Facts, Instance, Node, Sample, Settings, Xid};
pub use hold::{EndReason, Hold, HoldId, ProcessId, Session, Term};
pub(crate) use hold::{KindRules, MAX_HOLDS};
pub(crate) use holds::Holds;
pub use inventory::HistoryPoint;
pub(crate) use inventory::{HISTORY, Inventory, Slot};
pub use job::{Job, JobLabel, StopReason, Stopping};
pub(crate) use job::{Jobs, Remains, STUCK_AFTER};
pub(crate) use limits::LimitTable;
pub use limits::{Bound, Identity, LimitRule, LimitRules, UserLimits};
pub use ownership::{Claim, OwnershipRecord};
pub(crate) use ownership::{Excess, Ownership};
pub(crate) use policy::FilterState;
pub use policy::{BoardName, BusyMemory, Export, Policy, SchedulePolicy, SharePolicy};
pub(crate) use presence::Presence;
pub use presence::Program;
pub use queue::{Departure, Waiter};
pub(crate) use queue::{Line, Queue};
pub(crate) use recent_use::RecentUse;
pub use request::{BoardKind, BoardRequest, HoldRequest, Request, RequestId, Want};
pub use reservation::{Reservation, ScheduleRecord};
pub use room::Memory;
pub use share::{CONTEXT, EndedPart, Fraction, Part, ShareId, Size};
pub(crate) use share::{Shares, share_sizes};
pub use time::{Clock, Tick};
pub use usage::Waiver;
pub(crate) use usage::{Cause, CpuMeter, Usage, UsageTracker, counts_as_owners};

#[cfg(test)]
pub(crate) use queue::ABSENCE_TIMEOUT;
