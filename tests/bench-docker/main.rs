//! `docker run` through the proxy, beside the same on Docker's own socket, on the booted system of the tests.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/harness/mod.rs"]
mod harness;

use std::time::Instant;

use harness::Host;

const ROUNDS: usize = 101;
const TARGET: f64 = 1.05;

fn main() {
    let host = Host::with_proxy("");
    let mut bob = host.login("bob");
    for options in ["--gpus all", ""] {
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..ROUNDS {
            // What one run leaves to clear away slows the next, so each side goes first in turn.
            for side in [round % 2, 1 - round % 2] {
                let socket = ["/run/docker.sock", "/run/gpulock-docker/docker.sock"][side];
                let begun = Instant::now();
                bob.ok(&format!("docker -H unix://{socket} run --rm {options} cuda true"));
                times[side].push(begun.elapsed().as_secs_f64() * 1000.0);
            }
        }
        let [ours, direct] =
            times.map(|mut all| *all.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
        let (ratio, work) = (ours / direct, format!("docker run {options}"));
        let verdict = if ratio <= TARGET { "met" } else { "**missed**" };
        println!(
            "| `{}` through the proxy | {ours:.0} ms | without: {direct:.0} ms | {ratio:.2} | at most {TARGET} | {verdict} |",
            work.trim()
        );
    }
}
