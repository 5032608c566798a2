//! The two ways in: the socket, and the files under the mount.

pub mod files;
pub mod fuse;
pub mod socket;
