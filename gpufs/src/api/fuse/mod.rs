//! The FUSE edge, and the only module that knows `fuser`.

mod adapter;
mod mount;
mod nodes;

pub use mount::{Mount, prepare};
