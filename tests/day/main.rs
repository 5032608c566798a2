//! `make day`: a lab's day in real time, on a booted system on which no setting is changed.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod script;

use harness::{Host, recipe, released_package};

fn main() {
    let host = Host::boot_variant(0, "-containers");
    host.write_scenario("", &["model = 'a100'"; 8]);
    host.install_driver();
    host.root("mkdir /opt/day");
    for script in ["play.py", "judge.py", "work.py"] {
        host.install(&format!("day/{script}"), &format!("/opt/day/{script}"));
    }
    host.install(released_package().to_str().unwrap(), "/tmp/released.deb");
    host.write("/opt/day/overnight.sh", recipe("guide", "Overnight jobs")[0]);

    let minutes = std::env::args().nth(1).expect("the minutes");
    host.play(&format!("/opt/day/play.py {minutes}"));
}
