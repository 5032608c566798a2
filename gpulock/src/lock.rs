//! `gpulock lock`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::Path;

use common::duration::brief;
use common::protocol::{self, Granted, Until};
use common::{Index, size};
use serde::Serialize;

use crate::args::Lock;
use crate::failure::{Failure, say};
use crate::{ask, wait};

#[derive(Serialize)]
struct Locked {
    #[serde(flatten)]
    granted: Granted,
    /// The caller should set these for its share, and remove those that are `null`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    variables: BTreeMap<&'static str, Option<String>>,
}

pub fn lock(socket: &Path, options: Lock) -> Result<(), Failure> {
    if options.pid.is_none() && (options.consent.time.is_some() || options.consent.preemptible) {
        return Err(Failure::usage(
            "--time and --preemptible stop a process, so they need --pid. '--for TIME' holds the \
             boards for that long, and '--timeout TIME' limits the wait.",
        ));
    }
    let until = match (options.span, options.pid) {
        (Some(span), _) if span.is_zero() => return Err(Failure::usage("--for cannot be no time")),
        (Some(span), _) => Until::Milliseconds(span.as_millis() as u64),
        _ if options.extend.is_some_and(|span| span.is_zero()) => {
            return Err(Failure::usage("--extend cannot be no time"));
        }
        (_, Some(pid)) => Until::Process(pid),
        _ if options.hog => Until::Hog,
        _ => {
            options.extend.map_or(Until::Terminal, |span| Until::Extension(span.as_millis() as u64))
        }
    };
    let request = wait::request(options.choice.selectors(options.boards), until, "gpulock lock");
    let request = options.consent.add_to(request);
    let request =
        protocol::Lock { wait: options.wait || options.waiting.timeout.is_some(), ..request };
    let granted = wait::boards(socket, request, &options.waiting)?;
    let sets_end = !matches!(until, Until::Terminal | Until::Process(_));
    match granted.limit_seconds.filter(|_| sets_end || io::stderr().is_terminal()) {
        Some(left) => {
            say(&format!("this ends after {}, when it reaches your limit on a hold.", brief(left)))
        }
        None => {
            ending(&granted, until).filter(|_| !options.waiting.quiet).iter().for_each(|it| say(it))
        }
    }
    match options.format.json {
        true => {
            let variables = common::share::changes(granted.share, crate::environment::variable);
            ask::print_json(&Locked { granted, variables: variables.into_iter().collect() })
        }
        false => ask::print(&(Index::list(&granted.indexes) + "\n")),
    }
}

/// Says when the holds end. A script hears only of a time, since it has chosen any other end itself.
fn ending(granted: &Granted, until: Until) -> Option<String> {
    let time = granted.until.as_ref().zip(granted.seconds_left);
    let time = time.map(|(time, left)| {
        format!("{}, which is in {}", formats::moment::in_words(time), brief(left))
    });
    let (end, is_timed) = match until {
        Until::Milliseconds(_) | Until::Extension(_) => (time?, true),
        Until::Hog => ("you unlock it".into(), false),
        Until::Process(pid) => (format!("process {pid} exits"), false),
        Until::Terminal | Until::Job => ("this terminal closes".into(), false),
    };
    let part = granted.share.map(|it| format!("{} of ", size::exact(it))).unwrap_or_default();
    (is_timed || io::stderr().is_terminal())
        .then(|| format!("{part}GPU {} is yours until {end}.", Index::list(&granted.indexes)))
}
