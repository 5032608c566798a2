//! `make bench-schedule`: plays job traces on the ledger and on other policies, for one server.
//! `docs/dev/figures.md` has the figures.

mod forecast;
mod ours;
mod play;
mod reference;
mod report;
#[cfg(test)]
mod tests;
mod trace;

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let (Some(dir), Ok(seed)) =
        (words.first().filter(|it| !it.is_empty()), words.get(1).map_or(Ok(1), |it| it.parse()))
    else {
        eprintln!("usage: make bench-schedule TRACES=DIR [SEED=N]");
        return ExitCode::from(2);
    };
    forecast::print();
    for (name, trace) in [
        ("Alibaba", trace::alibaba(Path::new(dir), seed)),
        ("Philly", trace::philly(Path::new(dir), seed)),
    ] {
        match trace {
            Ok(trace) if trace.iter().all(|run| !run.is_empty()) => {
                report::print(name, seed, &trace)
            }
            outcome => {
                let why = outcome
                    .map_or_else(|error| error.to_string(), |_| "it has too few jobs".into());
                eprintln!("The {name} trace cannot be read from {dir}: {why}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}
