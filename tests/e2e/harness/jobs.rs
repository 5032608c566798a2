//! Submitting jobs, and looking at them.

use serde_json::Value;

use super::{Host, Shell, until};

/// A job that says that it has started, runs until `/tmp/go` exists, and exits with its argument.
pub const GATE: &str =
    "#!/bin/sh\necho started\nuntil [ -e /tmp/go ]; do sleep 0.05; done\nexit ${1:-0}\n";

impl Shell {
    /// Submits a job from the user's home, and returns its id.
    #[track_caller]
    pub fn submit(&mut self, arguments: &str) -> String {
        self.ok(&format!("cd; gpulock submit -q {arguments}"))
    }
}

impl Host {
    pub fn install_gate(&self) {
        self.write("/usr/bin/gate", GATE);
        self.root("chmod 755 /usr/bin/gate");
    }

    /// Returns a job or a task as root sees it.
    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        let mut answer: Value =
            serde_json::from_str(&self.root(&format!("gpulock jobs {id} --json"))).unwrap();
        if answer["array"].is_null() { answer["jobs"][0].take() } else { answer["array"].take() }
    }

    #[track_caller]
    pub fn await_job(&self, id: &str, state: &str) -> Value {
        until(|| self.job(id), |job| job["state"] == state)
    }

    /// Waits until a job of `gate` has said that it has started, and returns its pid.
    #[track_caller]
    pub fn await_gate(&self, id: &str) -> String {
        let job = self.await_job(id, "running");
        let starts = || self.lines_so_far(job["log"].as_str().unwrap()).matches("started").count();
        until(starts, |count| job["tries"] == *count);
        job["pid"].to_string()
    }

    pub fn parent_of(&self, pid: &str) -> String {
        self.root(&format!("ps -o ppid= {pid}"))
    }
}
