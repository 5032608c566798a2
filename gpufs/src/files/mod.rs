//! The files under the mount, apart from FUSE itself.

mod handle;
mod render;
mod table;
mod tree;
mod values;
mod write;

pub use handle::{Handle, Snapshot, Writer};
pub use table::Accepts;
pub use tree::{Entry, FileAt};
pub use write::set;
