//! The harness that the tests are written in.

mod boot;
mod cgroup;
mod containers;
mod cuda;
mod host;
mod jobs;
mod notices;
mod screen;
mod shell;
mod slurm;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

pub use boot::{INSTALL, PAST_TIMEOUTS, package, release, released_package};
pub use host::{Host, STAND_IN, source};
pub use notices::KEEP_NOTICES;
pub use screen::Screen;
pub use shell::Shell;

/// Only a test that is failing waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Calls `look` until `good` accepts what it gives, and returns that.
#[track_caller]
pub fn until<T: Debug>(mut look: impl FnMut() -> T, good: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let seen = look();
        if good(&seen) {
            return seen;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting; last saw {seen:?}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Returns the line that gives a board one compute process in a scenario.
pub fn running(pid: &str) -> String {
    format!("process = [{{ pid = {pid}, memory = 100 }}]")
}

/// Returns the UUID that gpusim makes up for the board at an index.
pub fn uuid(index: u32) -> String {
    format!("GPU-51300000-0000-4000-8000-{index:012x}")
}

/// Returns the code blocks under a heading of a page of the manual.
pub fn recipe(page: &str, heading: &str) -> Vec<&'static str> {
    let text = std::fs::read_to_string(source(&format!("../docs/{page}.md"))).unwrap().leak();
    let section = text.split(&format!("\n## {heading}\n")).nth(1).expect(heading);
    let blocks = section.split("\n## ").next().unwrap().split("```").skip(1).step_by(2);
    blocks.map(|block| block.split_once('\n').unwrap().1).collect()
}
