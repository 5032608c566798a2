//! `gpufs`: the daemon. `docs/architecture.md` has the map.

mod args;
mod clock;
mod config;
mod daemon;
mod driver;
mod events;
mod files;
mod fuse;
mod greeting;
mod inventory;
mod lanes;
mod ledger;
mod limits;
mod logging;
mod machine;
mod names;
mod process;
mod refusal;
mod run;
mod socket;
mod store;
#[allow(unsafe_code)]
mod sys;
mod usage;
mod view;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    // A daemon short of a thread would go on half working. The next one starts from what is stored.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let args = args::Args::parse();
    let outcome = match args.driver_process {
        true => driver::run_child(args.backend()).map_err(|error| error.to_string()),
        false => run::run(&args),
    };
    log::logger().flush();
    outcome.map_or_else(
        |why| {
            eprintln!("gpufs: {why}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Starts one of the threads that last as long as the daemon.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name(name.into()).spawn(work).expect("cannot start a thread");
}
