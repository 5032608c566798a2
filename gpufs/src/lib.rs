//! `gpufs`: the daemon. `docs/architecture.md` has the map.

mod accounts;
mod args;
mod budget;
mod check_config;
mod clock;
mod config;
mod daemon;
mod driver;
mod events;
mod files;
mod filter;
mod fuse;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod greeting;
mod inventory;
mod lanes;
mod ledger;
mod limits;
mod logging;
mod machine;
mod names;
mod notices;
mod process;
mod reason;
mod refusal;
mod run;
mod script_locks;
mod select;
mod shell;
mod socket;
mod store;
mod subuids;
#[allow(unsafe_code)]
mod sys;
mod usage;
mod view;

use std::process::ExitCode;

use args::Args;
use clap::Parser;
use config::Config;

const FAILED: u8 = 1;
/// `EX_CONFIG`, after which systemd does not start the daemon again.
const BAD_CONFIG: u8 = 78;

pub fn main() -> ExitCode {
    // A daemon short of a thread would go on half working. The next one starts from what is stored.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let outcome = dispatch(&Args::parse());
    log::logger().flush();
    outcome.map_or_else(
        |(code, why)| {
            logging::last_words(&why);
            ExitCode::from(code)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn dispatch(args: &Args) -> Result<(), (u8, String)> {
    if args.driver_process {
        return driver::run_child(args.backend()).map_err(|error| (FAILED, error.to_string()));
    }
    if args.probe {
        return driver::probe(&args.backend()).map_err(|why| (FAILED, why));
    }
    if let Some(dir) = &args.backup {
        return store::back_up(&args.data_dir, dir).map_err(|why| (FAILED, why));
    }
    let file = args.check_config.clone().flatten().or_else(|| args.config.clone());
    let config = Config::load(file.as_deref());
    if args.remove_filter {
        // A package must come off even with a broken configuration.
        let cgroup = config.ok().and_then(|config| config.enforce.cgroup);
        let removed = filter::purge(&args.runtime_dir, cgroup.as_deref());
        return removed.map_err(|error| (FAILED, format!("the device filter stays: {error}")));
    }
    let config = config.map_err(|why| (BAD_CONFIG, why))?;
    match args.check_config {
        Some(_) => check_config::report(&config).map_err(|error| error.to_string()),
        None => run::run(args, config).inspect_err(|_| run::brake()),
    }
    .map_err(|why| (FAILED, why))
}

/// Starts one of the threads that last as long as the daemon.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name(name.into()).spawn(work).expect("cannot start a thread");
}
