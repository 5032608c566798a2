//! The benchmarks of submitted jobs. They need systemd, and so run on the booted system of the tests.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/harness/mod.rs"]
mod harness;
#[path = "../day/script.rs"]
mod script;

use harness::Host;

fn main() {
    let host = Host::installed(8);
    host.install_slurm("0-7", "");
    host.install("bench-jobs/measure.py", "/usr/bin/measure");
    host.play("measure");
}
