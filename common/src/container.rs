//! What the proxy before Docker and the daemon agree on.
//!
//! Nothing in Docker says who has made a container. So the proxy has Docker put it in a slice that is
//! named after its maker, where the daemon and the kernel's filter find it.

use serde::{Deserialize, Serialize};

use crate::Uid;

/// The makers' slices lie in this cgroup, as their names imply to systemd.
pub const SLICES: &str = "/gpulock.slice/gpulock-docker.slice";
/// Besides root, only a process in this cgroup may speak for a container's maker.
pub const PROXY_CGROUP: &str = "/system.slice/gpulock-docker.service";

/// Docker's clients connect here.
pub const PUBLIC_SOCKET: &str = "/run/docker.sock";
/// While the proxy is enabled, its socket is also the public one, and Docker's own has this name.
pub const PROXY_SOCKET: &str = "/run/gpulock-docker/proxy.sock";
pub const DIRECT_SOCKET: &str = "/run/gpulock-docker/docker.sock";
/// This is there while Docker runs.
pub const DOCKER_PID_FILE: &str = "/run/docker.pid";

/// No process can have this uid. It stands for the user of a container whose maker is not known.
pub const UNKNOWN_MAKER: Uid = Uid::MAX;

pub fn slice(maker: Uid) -> String {
    format!("gpulock-docker-{maker}.slice")
}

pub fn maker_of(slice: &str) -> Option<Uid> {
    slice.strip_prefix("gpulock-docker-")?.strip_suffix(".slice")?.parse().ok()
}

/// Returns how a container is shown where a user or a program would be. No user's name has a colon.
pub fn shown(name: &str) -> String {
    format!("container:{name}")
}

/// Which boards a container asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gpus {
    All,
    Count(u32),
    /// These are indexes, UUIDs or device files. With none, only the maker is asked for.
    Named(Vec<String>),
    /// A container that is being made can have another board in place of each of these.
    Preferred(Vec<String>),
}

/// The process that has asked Docker for something, and waits for the answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub uid: Uid,
    pub pid: u32,
}

/// Asks for a container's boards.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admit {
    pub token: u64,
    pub name: String,
    pub gpus: Gpus,
    /// The maker of a container that does not exist yet is the client's user.
    pub maker: Option<Uid>,
    /// A container that exists was made with this many MiB of each board, or else with the whole.
    pub share: Option<u64>,
    /// It is being restarted, and goes on under the terms of this process, which has been its first.
    pub replaces: Option<u32>,
    /// There is no client when Docker starts the container by itself.
    pub client: Option<Client>,
    /// The holds end with this process, which is the container's first. Without one they are the proxy's,
    /// until it reports the start.
    pub pid: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admitted {
    pub maker: Uid,
    pub boards: crate::protocol::Granted,
    /// It is part of a job, and is stopped with that.
    pub in_job: bool,
    /// These are the numbers of the boards' device files.
    #[serde(default)]
    pub minors: Vec<u32>,
    /// This says so if they are not the boards that it has named.
    #[serde(default)]
    pub warning: Option<String>,
}
