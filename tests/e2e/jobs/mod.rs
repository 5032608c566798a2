//! Submitted jobs, without systemd. `system::jobs` has them with it.

mod administrators;
mod arrays;
mod basics;
mod changing;
mod inside;
mod leftovers;
mod mislaid;
mod outages;
mod records;
mod rights;
mod scripts;
mod waiting;

use crate::harness::{Host, KEEP_NOTICES};

fn host(boards: usize, config: &str) -> Host {
    let host = Host::start(&vec![""; boards], &format!("{KEEP_NOTICES}\n{config}"));
    host.install_gate();
    host
}

fn reason(job: &serde_json::Value) -> &str {
    job["reason"].as_str().unwrap_or_default()
}
