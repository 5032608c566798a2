//! Any program, unchanged, lands on its user's own board.

mod launchers;
mod nearby;
mod robustness;
mod sessions;
