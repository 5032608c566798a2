//! The package, on a booted system. Run them with `make test-system`.

mod containers;
mod doctor;
mod jobs;
mod lasting;
mod logins;
mod package;
mod service;
mod sharing;
mod slurm;
mod steering;
mod upgrade;
