//! `pam_gpulock.so`: asks the daemon for a board when a session opens, and gives it back at close.
//!
//! This code runs inside sshd and login. It starts no thread or child, handles no signal, prints
//! nothing, and releases nothing from a destructor, which would also run in their forked children.

#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::indexing_slicing,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod hooks;
mod session;
mod steering;
#[allow(unsafe_code)]
mod sys;
