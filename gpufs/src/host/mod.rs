//! The machine around the daemon: its clocks, its processes and whose they are, its users, and the
//! files by which shells and the old scripts see the boards.

pub mod caller;
pub mod cgroup;
pub mod children;
pub mod clock;
pub mod containers;
pub mod job_cgroups;
pub mod job_processes;
pub mod names;
pub mod peer;
pub mod procfs;
pub mod published;
pub mod script_locks;
pub mod stamps;
pub mod subuids;
pub mod survivors;
#[allow(unsafe_code)]
pub mod sys;
pub mod terminals;
pub mod watch;

pub fn name() -> String {
    common::text::escape(nix::unistd::gethostname().unwrap_or_default().as_encoded_bytes())
}

/// Returns the user of a process that has this uid: its container's maker, the owner of its subordinate
/// uid, or else the uid itself. This can wait a moment for the user database.
pub fn user_of(pid: u32, uid: common::Uid) -> common::Uid {
    containers::maker_of_process(pid).unwrap_or_else(|| subuids::user_of(pid, uid))
}

/// Starts one of the threads that last as long as the daemon.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name(name.into()).spawn(work).expect("cannot start a thread");
}
