//! `make simulate`: plays seeded days of a lab on the ledger, in simulated time.
//!
//! A seed draws the `scenario`. `users` and `upsets` take its steps, the `machine` runs their processes, and
//! `daemon` stands in for the engine. The `judge` sees what users see, and panics at the first fault.

mod daemon;
mod judge;
mod lab;
mod machine;
mod scenario;
mod upsets;
mod users;

use std::panic::catch_unwind;
use std::process::ExitCode;

use clap::Parser;
use judge::Tally;
use lab::Lab;

#[derive(Parser)]
struct Options {
    /// The first seed.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to play in a row.
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    /// Each seed plays this many days, of eight hours.
    #[arg(long, default_value_t = 1)]
    days: u32,
    /// Print every step and event.
    #[arg(long)]
    trace: bool,
}

fn main() -> ExitCode {
    let Options { seed, seeds, days, trace } = Options::parse();
    let (mut tally, mut failed) = (Tally::default(), Vec::new());
    for seed in seed..seed.saturating_add(seeds) {
        match catch_unwind(|| Lab::new(seed, trace).play(days)) {
            Ok(played) => tally.add(played),
            Err(_) => {
                eprintln!(
                    "Seed {seed} fails. See `make simulate SEED={seed} DAYS={days} TRACE=1`."
                );
                failed.push(seed);
            }
        }
    }
    println!("{tally}{} of {seeds} seeds fail.", failed.len());
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
