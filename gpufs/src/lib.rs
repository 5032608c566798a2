//! `gpufs`: the daemon. `docs/dev/architecture.md` has the map.

mod accounts;
mod api;
mod args;
mod config;
mod driver;
mod enforce;
mod engine;
mod failure;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod host;
mod jobs;
mod logging;
mod notify;
mod run;
mod store;
mod throttle;

use std::process::ExitCode;

use args::Args;
use clap::Parser;
use config::Config;
use failure::Failure;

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
        |failure| {
            logging::fatal(&failure);
            failure.exit_code()
        },
        |()| ExitCode::SUCCESS,
    )
}

fn dispatch(args: &Args) -> Result<(), Failure> {
    if args.driver_process {
        return Ok(driver::run_child(args.backend())?);
    }
    if let Some(uid) = args.check_account {
        return Ok(jobs::check_account(uid).map(drop)?);
    }
    if let ([uid, gid], [program, arguments @ ..]) = (&args.start_job[..], &args.command[..]) {
        return Ok(jobs::start(*uid, *gid, program.as_ref(), arguments, args.attached)?);
    }
    if args.cuda_devices {
        let seen = driver::cuda::visible_boards().map(|all| format!("sees {}", all.join(",")));
        println!("{}", seen.unwrap_or_else(|why| why));
        return Ok(());
    }
    if args.probe {
        return Ok(driver::probe(&args.backend())?);
    }
    if let Some(dir) = &args.backup {
        return Ok(store::back_up(&args.data_dir, dir)?);
    }
    let file = args.check_config.clone().flatten().or_else(|| args.config.clone());
    let config = Config::load(file.as_deref());
    if args.remove_filter {
        // A package must come off even with a broken configuration.
        let cgroup = config.ok().and_then(|config| config.enforce.cgroup);
        let removed = enforce::purge(&args.runtime_dir, cgroup.as_deref());
        return removed.map_err(Failure::about("the device filter stays"));
    }
    match (config?, &args.check_config) {
        (config, Some(_)) => Ok(config::check::report(&config)?),
        (config, None) => run::run(args, config).inspect_err(|_| run::delay_restart()),
    }
}
