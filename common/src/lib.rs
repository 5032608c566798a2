//! What gpulock's programs share. sshd loads this crate with the PAM module, so it starts no
//! thread, keeps no global state and has few dependencies.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod client;
pub mod duration;
pub mod module_options;
pub mod protocol;
pub mod status;
pub mod table;
pub mod text;

/// A numeric user id.
pub type Uid = u32;

/// Where the daemon listens unless it is given another runtime directory.
pub const DEFAULT_SOCKET: &str = "/run/gpulock/socket";
