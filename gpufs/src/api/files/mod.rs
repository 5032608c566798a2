//! The files under the mount, apart from FUSE itself.

mod handle;
mod render;
mod snapshot;
mod table;
mod tree;
pub mod values;
mod write;

pub use handle::{Handle, Writer};
pub use snapshot::{Snapshot, SnapshotCache};
pub use table::Accepts;
pub use tree::{Entry, FileAt};
pub use write::set;
