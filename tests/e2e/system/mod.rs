//! The package, on a booted system. Run them with `make test-system`.

mod doctor;
mod logins;
mod package;
mod service;
mod sharing;
mod upgrade;
