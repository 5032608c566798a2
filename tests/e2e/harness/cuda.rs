//! Programs that start CUDA, through its stand-in.

use super::{Host, Shell};

impl Host {
    /// Installs `train`, which Python can also import, and lets anyone's programs onto the simulated boards.
    pub fn install_train(&self) {
        self.install("world/train.py", "/usr/bin/train");
        self.root(
            "mkdir -p /usr/lib/python3/dist-packages; cp /usr/bin/train /usr/lib/python3/dist-packages/train.py
             install -m 666 /dev/null /run/sim/boards.programs",
        );
    }

    /// Starts a world with `train` in which alice's login trains on board 0.
    pub fn with_alice_training(boards: usize, config: &str) -> (Host, Shell) {
        let host = Host::start(&vec!["model = 'a100'"; boards], config);
        host.install_train();
        let mut alice = host.login("alice");
        alice.nohup("train 2000 80");
        host.until("0/utilization", "80");
        (host, alice)
    }
}

impl Shell {
    /// Runs a command line, and returns the boards that each `train` in it has seen.
    #[track_caller]
    pub fn lands(&mut self, command: &str) -> Vec<String> {
        let said = self.ok(command);
        said.lines().filter_map(|line| line.strip_prefix("on ")).map(String::from).collect()
    }
}
