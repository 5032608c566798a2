//! Real Docker, Compose and Podman. NVIDIA's hook is a stand-in that writes down what it is told.

mod asking;
mod holding;
mod installing;
mod passing;
mod whose;

use crate::harness::*;

/// This runs until it is stopped, and needs no grace for that.
const SERVE: &str = "sh -c 'trap exit TERM; sleep 600 & wait'";
