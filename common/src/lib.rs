//! What gpulock's programs share. sshd loads this crate with the PAM module, so it starts no
//! thread, keeps no global state and has few dependencies.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod client;
mod commands;
pub mod container;
pub mod duration;
mod index;
pub mod jobs;
pub mod module_options;
pub mod outlook;
pub mod protocol;
pub mod report;
pub mod schedule;
pub mod share;
pub mod size;
pub mod slurm;
pub mod status;
pub mod steering;
pub mod text;

pub use index::Index;

/// A numeric user id.
pub type Uid = u32;

/// Where the daemon listens unless it is given another runtime directory.
pub const DEFAULT_SOCKET: &str = "/run/gpulock/socket";

/// This directory is beside the socket. It has a file named by the uid of each user who has a board for
/// their shells or has turned logins off, and `DEFAULT_STAMP` for everyone else. A file's text changes
/// when those shells may need another `CUDA_VISIBLE_DEVICES`. Unlike the mount, it can be read while the
/// daemon is stopped.
pub const STAMPS: &str = "stamps";
pub const DEFAULT_STAMP: &str = "default";

/// With this variable, as in a service, Podman leaves a container's monitor in its own scope. By the value that
/// `gpulock run` gives it, the daemon knows whose that scope is.
pub const INVOCATION: &str = "INVOCATION_ID";

pub fn invocation_of(job: u32) -> String {
    format!("{job:032x}")
}

/// How the name of a job's cgroup begins, and that of the one beneath it in which `deny` mode confines it.
pub const JOB_CGROUP: &str = "gpulock-job-";
pub const CONFINED_CGROUP: &str = "gpulock-confined-";

/// Every mail system installs a program of this name.
pub const SENDMAIL: &str = "/usr/sbin/sendmail";

pub const DEVICES: &str = "CUDA_VISIBLE_DEVICES";
pub const ORDER: &str = "CUDA_DEVICE_ORDER";
pub const BY_BUS: &str = "PCI_BUS_ID";
/// This variable has the same boards by names that mean the same everywhere, as to a container engine.
pub const UUIDS: &str = "GPULOCK_UUIDS";
/// This variable has what gpulock last put in `CUDA_VISIBLE_DEVICES`. If the two differ, the user
/// has set the latter by hand.
pub const MARK: &str = "GPULOCK_DEVICES";
/// Apptainer passes these on without their prefix, also under `--cleanenv`.
pub const APPTAINER_DEVICES: &str = "APPTAINERENV_CUDA_VISIBLE_DEVICES";
pub const APPTAINER_ORDER: &str = "APPTAINERENV_CUDA_DEVICE_ORDER";

/// Returns the variables that give a program these boards. Nothing steers inside Apptainer, so a number that stands
/// for no board is not passed in.
pub fn board_variables<'a>(devices: &'a str, uuids: &'a str) -> [(&'static str, &'a str); 5] {
    [
        (DEVICES, devices),
        (ORDER, BY_BUS),
        (UUIDS, uuids),
        (APPTAINER_DEVICES, if uuids.is_empty() { "" } else { devices }),
        (APPTAINER_ORDER, BY_BUS),
    ]
}
