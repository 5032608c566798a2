//! Telling by its cgroup which container a process is in, and who has made that.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use common::Uid;
use common::container::{SLICES, maker_of};
use common::text::{escape, shorten};
use serde_json::Value;

use super::procfs;

/// Docker and Podman show this many digits of an id.
const SHORT_ID: usize = 12;
const MAX_NAME: usize = 64;

/// If the daemon itself runs in a container, that one is the host.
static OWN_CGROUP: LazyLock<String> =
    LazyLock::new(|| procfs::cgroup(std::process::id()).unwrap_or_default());

/// A container that a privileged engine runs. The uids in it say nothing of whose it is.
#[derive(Debug, PartialEq, Eq)]
pub struct Container {
    /// This is the engine's id for it, or its name if the cgroup has that.
    pub id: String,
    pub maker: Option<Uid>,
}

pub fn of_process(pid: u32) -> Option<Container> {
    in_cgroup(&procfs::cgroup(pid)?, &OWN_CGROUP)
}

pub fn maker_of_process(pid: u32) -> Option<Uid> {
    of_process(pid)?.maker
}

fn in_cgroup(path: &str, own: &str) -> Option<Container> {
    let slice = path.strip_prefix(SLICES).and_then(|rest| rest.split('/').nth(1));
    let shared = path.split('/').zip(own.split('/')).take_while(|(a, b)| a == b).count();
    // Beneath a user's own systemd lie their rootless containers, and whatever names they like.
    let mut names = path.split('/').take_while(|name| !name.starts_with("user@")).skip(shared);
    Some(Container { id: names.find_map(id_in)?, maker: slice.and_then(maker_of) })
}

/// Reads a cgroup's name such as `docker-ID.scope`, `libpod-ID.scope`, a bare `ID`, or `lxc.payload.NAME`.
fn id_in(name: &str) -> Option<String> {
    let stem = name.strip_suffix(".scope").unwrap_or(name);
    let id = stem.rsplit('-').next().filter(|it| is_id(it) && !stem.contains("-conmon-"));
    id.or(name.strip_prefix("lxc.payload.")).map(String::from)
}

fn is_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns what stands for a container until its name is known.
pub fn short_id(id: &str) -> String {
    shorten(&escape(if is_id(id) { &id[..SHORT_ID] } else { id }), MAX_NAME)
}

/// Returns the name that Docker or Podman has for a container. This reads their files, and so can stall.
pub fn name(id: &str) -> Option<String> {
    let json = |path: &Path| serde_json::from_slice::<Value>(&fs::read(path).ok()?).ok();
    let by_docker = || {
        let moved = json("/etc/docker/daemon.json".as_ref());
        let root =
            moved.as_ref().and_then(|it| it["data-root"].as_str()).unwrap_or("/var/lib/docker");
        Some(json(&PathBuf::from_iter([root, "containers", id, "config.v2.json"]))?["Name"].take())
    };
    let by_podman = || {
        let all = json("/var/lib/containers/storage/overlay-containers/containers.json".as_ref())?;
        Some(all.as_array()?.iter().find(|it| it["id"] == id)?["names"][0].clone())
    };
    let name = is_id(id).then(|| by_docker().or_else(by_podman))??;
    Some(shorten(&escape(name.as_str()?.trim_start_matches('/')), MAX_NAME))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_privileged_engines_cgroup_makes_a_container_and_only_the_proxys_a_maker() {
        let id = "0123456789abcdef".repeat(4);
        let user = "/user.slice/user-1000.slice/user@1000.service";
        for (path, expected) in [
            ("/system.slice/docker-ID.scope", Some(None)),
            ("/docker/ID/init.scope", Some(None)),
            ("/machine.slice/libpod-ID.scope/container", Some(None)),
            ("/kubepods.slice/kubepods-pod1.slice/cri-containerd-ID.scope", Some(None)),
            (&format!("{SLICES}/gpulock-docker-1001.slice/docker-ID.scope"), Some(Some(1001))),
            (&format!("{SLICES}/gpulock-docker-1001.slice/ID"), Some(Some(1001))),
            ("/machine.slice/libpod-conmon-ID.scope", None),
            ("/user.slice/user-1000.slice/session-3.scope", None),
            (&format!("{user}/user.slice/libpod-ID.scope"), None),
            (&format!("{user}{SLICES}/gpulock-docker-1001.slice/docker-ID.scope"), None),
        ] {
            let found = in_cgroup(&path.replace("ID", &id), "/system.slice/gpufs.service");
            assert_eq!(found, expected.map(|maker| Container { id: id.clone(), maker }), "{path}");
        }
        assert_eq!(in_cgroup("/lxc.payload.web/init.scope", "/").unwrap().id, "web");
        assert_eq!(in_cgroup("/lxc.payload.web/user.slice", "/lxc.payload.web/system.slice"), None);
    }
}
