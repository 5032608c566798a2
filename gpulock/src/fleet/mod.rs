//! `gpulock fleet`: several servers, through their metrics and OpenSSH.

mod host;
mod remote;
mod run;
mod series;

use std::env;
use std::path::PathBuf;

use common::status::or_na;
use common::text::escape;
use formats::config::DEFAULT_PATH;
use formats::lab::Fleet;
use formats::table;
use formats::table::Column::{Left, Right};
use host::Host;
use serde_json::json;
use series::FetchError;

use crate::args::{self, FleetCommand};
use crate::failure::Failure;
use crate::{ask, config};

pub fn run(options: args::Fleet) -> Result<(), Failure> {
    let source = source(Fleet {
        prometheus: options.prometheus,
        hosts: crate::options::trimmed(options.hosts),
    })?;
    match options.run {
        Some(FleetCommand::Run(job)) => run::run(&source, job),
        None if options.format.json => {
            ask::print_json(&json!({"version": 1, "hosts": survey(&source)?}))
        }
        None => ask::print(&render(&survey(&source)?)),
    }
}

/// Returns the first source that names any servers: the options, the user's file, or the machine's.
fn source(mut source: Fleet) -> Result<Fleet, Failure> {
    let named = |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
    let own = named("XDG_CONFIG_HOME").or_else(|| Some(named("HOME")?.join(".config")));
    let mut files =
        own.map(|dir| dir.join("gpulock/config.toml")).into_iter().chain([DEFAULT_PATH.into()]);
    while source == Fleet::default() {
        let lacking = || {
            Failure::usage(format!(
                "name the servers with --hosts or --prometheus, or under [fleet] in {DEFAULT_PATH}"
            ))
        };
        source = config::read(&files.next().ok_or_else(lacking)?)?.fleet;
    }
    match source.hosts.iter().find(|host| host.is_empty() || host.contains(['/', '@', ' '])) {
        Some(odd) => {
            Err(Failure::usage(format!("{} is not HOST or HOST:PORT", common::text::quote(odd))))
        }
        None => Ok(source),
    }
}

fn survey(source: &Fleet) -> Result<Vec<Host>, Failure> {
    let Some(url) = &source.prometheus else {
        return Ok(series::from_hosts(&source.hosts)
            .into_iter()
            .map(|(at, it)| Host::new(&at, it))
            .collect());
    };
    let unanswered =
        |why: FetchError| Failure::Message(69, format!("cannot ask Prometheus: {why}"));
    match series::from_prometheus(url).map_err(unanswered)? {
        none if none.is_empty() => Err(unanswered(FetchError::NoMetrics)),
        scrapes => {
            Ok(scrapes.into_iter().map(|(at, it)| Host::seen_by_prometheus(&at, it)).collect())
        }
    }
}

fn render(hosts: &[Host]) -> String {
    let columns = [Right(7), Left(24), Right(4), Right(9), Left(9), Left(16)];
    let row = |cells: [&str; 6]| table::row(columns, cells);
    let mut text = row(["GPU", "MODEL", "LOAD", "MEM GiB", "STATE", "OWNER"]);
    for host in hosts {
        let free = host.boards.iter().filter(|board| board.available).count();
        let all = host.boards.iter().filter(|board| !board.mig).count();
        let summary = host
            .error
            .clone()
            .unwrap_or_else(|| format!("{free} of {all} free, {} waiting", host.waiting));
        text += &format!(
            "{}: {summary}{}\n",
            escape(&host.host),
            if host.simulated { "  SIMULATED BOARDS" } else { "" }
        );
        for board in &host.boards {
            let memory = board.memory_used.zip(board.memory_total);
            let memory = or_na(memory.map(|(used, all)| {
                format!("{:.1}/{:.0}", used as f64 / 1024.0, all as f64 / 1024.0)
            }));
            let load = or_na(board.utilization.map(|percent| format!("{percent}%")));
            let state = match board.state.as_str() {
                "free" if !board.available => "kept",
                "blocked" if board.mig => "split",
                state => state,
            };
            text += &row([
                &board.index.to_string(),
                formats::status::model(&board.name),
                &load,
                &memory,
                state,
                board.owner.as_deref().unwrap_or("-"),
            ]);
        }
    }
    text
}
