//! The benchmarks and the fault run. Both run as root in the private world of `tests/world/enter.sh`;
//! `docs/dev/figures.md` describes them.

mod bare_fs;
mod bench;
#[allow(unsafe_code)]
mod cuda;
mod daemon;
#[allow(unsafe_code)]
mod pam;
mod soak;

use std::path::Path;
use std::{env, process};

fn main() {
    let words: Vec<String> = env::args().skip(1).collect();
    let number = |word: &str| word.parse().expect("a number");
    if !Path::new("/run/world").exists() {
        eprintln!("This runs only in the private world: use `make bench` or `make soak`.");
        process::exit(2);
    }
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["bench", ref only @ ..] => bench::run(only),
        ["bare-fs", dir] => bare_fs::serve(dir),
        ["soak", seed, operations, kills] => {
            soak::run(number(seed), number(operations), number(kills))
        }
        ["client", ref task @ ..] => soak::client::run(task),
        _ => {
            eprintln!("usage: gpulock-trials bench [PART]... | soak SEED OPERATIONS KILLS");
            process::exit(2);
        }
    }
}
