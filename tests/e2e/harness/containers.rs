//! Debian's Docker, Compose and Podman on a booted system.

use super::{Host, KEEP_NOTICES, Shell};

impl Host {
    /// Boots a server with four boards and both engines, and without gpulock.
    pub fn before_installation() -> Host {
        let host = Host::boot_variant(4, "-containers");
        host.install_driver();
        host.make_nodes();
        host.install("fixtures/nvidia_hook.py", "/usr/bin/nvidia-container-runtime-hook");
        host.install("fixtures/engines.sh", "/tmp/engines.sh");
        host.root("/tmp/engines.sh");
        host
    }

    pub fn with_proxy(config: &str) -> Host {
        let host = Host::before_installation();
        host.install_package();
        host.write("/etc/gpulock/config.toml", &format!("{KEEP_NOTICES}\n{config}"));
        host.root("systemctl restart gpufs");
        host
    }

    /// Its administrator has opted out of the proxy.
    pub fn with_engines(config: &str) -> Host {
        let host = Host::with_proxy(config);
        host.root("systemctl disable --now gpulock-docker.socket");
        host
    }

    /// Returns one field of what Docker knows of a container, such as `State.Pid`.
    pub fn inspect(&self, container: &str, field: &str) -> String {
        self.root(&format!("docker inspect -f '{{{{.{field}}}}}' {container}"))
    }

    /// Waits until a container has a hold on this board, and returns its pid.
    #[track_caller]
    pub fn await_container(&self, board: u32, name: &str) -> String {
        let pid = || self.inspect(name, "State.Pid");
        let holds = || self.json(&format!("{board}/status.json"))["holds"].take();
        let is_held = |(pid, holds): &(String, serde_json::Value)| {
            let mut holds = holds.as_array().unwrap().iter();
            holds.any(|it| {
                it["program"] == format!("container:{name}")
                    && it["pid"] == pid.parse::<u32>().unwrap()
            })
        };
        super::until(|| (pid(), holds()), is_held).0
    }
}

impl Shell {
    /// Returns the indexes of the boards that NVIDIA's hook is told to give such a container.
    #[track_caller]
    pub fn given(&mut self, options: &str) -> String {
        let said = self.ok(&format!("docker run --rm {options} cat /given"));
        said.lines().last().unwrap().replace(&super::uuid(0)[..39], "")
    }
}
