//! Checking that Docker's clients come through the proxy.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use common::container::{DIRECT_SOCKET, DOCKER_PID_FILE, PROXY_SOCKET, PUBLIC_SOCKET};

use super::Report;

/// Docker may have to be started first.
const TIMEOUT: Duration = Duration::from_secs(15);
const RESTART: &str = "systemctl restart gpulock-docker";

pub fn check(report: &mut Report) {
    let inode = |path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    match (inode(PUBLIC_SOCKET), inode(PROXY_SOCKET)) {
        (None, None) => {}
        (Some(_), None) => report.warn(
            "docker",
            "Docker is here without gpulock's proxy, so '--gpus all' gives a container everyone's boards",
            "systemctl enable --now gpulock-docker.socket",
        ),
        _ if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() => report.fault(
            "docker",
            "the proxy needs cgroup v2, so '--gpus all' gives a container everyone's boards",
            "boot with systemd.unified_cgroup_hierarchy=1",
        ),
        (public, proxy) if public != proxy => report.fault(
            "docker",
            format!("{PUBLIC_SOCKET} is not the proxy's, so '--gpus all' gives a container everyone's boards"),
            format!(
                "see 'systemctl status gpulock-docker'. The socket must be open to the group docker, and dockerd \
                 must have '-H fd://'. Then {RESTART}"
            ),
        ),
        _ => check_proxy(report),
    }
}

fn check_proxy(report: &mut Report) {
    let is_ours = |host: &str| {
        host.contains("/run/user/") || host.ends_with(PUBLIC_SOCKET) || host.is_empty()
    };
    if let Some(host) = env::var("DOCKER_HOST").ok().filter(|host| !is_ours(host)) {
        let what =
            format!("DOCKER_HOST is {host}, so your Docker commands do not come through the proxy");
        report.warn("docker", what, "unset it, unless it names another machine");
    }
    match ping() {
        Ok(true) if !Path::new(DOCKER_PID_FILE).exists() => report.fault(
            "docker",
            format!("there is no {DOCKER_PID_FILE}, so the proxy does not follow containers' restarts"),
            "take 'pidfile' out of Docker's configuration",
        ),
        Ok(true) => report.fine("docker", format!("Docker answers through the proxy at {PUBLIC_SOCKET}")),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            report.fine("docker", format!("{PUBLIC_SOCKET} is the proxy's. You may not use Docker, so it was not tried"))
        }
        Ok(false) => report.fault(
            "docker",
            format!("the proxy cannot reach Docker at {DIRECT_SOCKET}"),
            format!("see 'systemctl status docker'; that socket must be open to the group docker. Then {RESTART}"),
        ),
        Err(error) => report.fault(
            "docker",
            format!("Docker does not answer through the proxy: {error}"),
            "see 'systemctl status gpulock-docker docker'. 'systemctl disable --now gpulock-docker.socket' takes the proxy away",
        ),
    }
}

fn ping() -> io::Result<bool> {
    let (mut stream, mut answer) = (UnixStream::connect(PUBLIC_SOCKET)?, Vec::new());
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /_ping HTTP/1.1\r\nHost: docker\r\nConnection: close\r\n\r\n")?;
    stream.read_to_end(&mut answer)?;
    Ok(answer.starts_with(b"HTTP/1.1 200"))
}
