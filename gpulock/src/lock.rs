//! `gpulock lock` and `gpulock unlock`.

use std::path::Path;

use common::Index;
use common::duration::brief;
use common::protocol::{self, Request, Until, Which};

use crate::args::{Lock, Unlock, trimmed};
use crate::failure::{Failure, say};
use crate::{ask, wait};

pub fn lock(socket: &Path, options: Lock) -> Result<(), Failure> {
    let until = match (options.span, options.pid) {
        (Some(span), _) if span.is_zero() => return Err(Failure::usage("--for cannot be no time")),
        (Some(span), _) => Until::Milliseconds(span.as_millis() as u64),
        (_, Some(pid)) => Until::Process(pid),
        _ if options.hog => Until::Hog,
        _ => Until::Terminal,
    };
    let request = wait::request(options.choice.selectors(options.boards), until, "gpulock lock");
    let request =
        protocol::Lock { wait: options.wait || options.waiting.timeout.is_some(), ..request };
    let granted = wait::boards(socket, request, &options.waiting)?;
    if let Some(left) = granted.limit_seconds.filter(|_| options.hog || options.span.is_some()) {
        say(&format!("this ends after {}, when it reaches your limit on a hold.", brief(left)));
    }
    match options.format.json {
        true => ask::print_json(&granted),
        false => ask::print(&(Index::list(&granted.indexes) + "\n")),
    }
}

pub fn unlock(socket: &Path, options: Unlock) -> Result<(), Failure> {
    let which = match options.pid {
        _ if options.force => Which::Force,
        _ if options.login => Which::Login,
        pid => pid.map_or(Which::Mine, Which::Process),
    };
    let vague = options.boards.is_empty() && !options.login;
    let hint = if vague {
        " A login's board is unlocked only by its number, or with --login."
    } else {
        ""
    };
    let request = Request::Unlock(protocol::Unlock { boards: trimmed(options.boards), which });
    // Only an unlock by pid ends no more holds for being asked twice, and so can ride out a restart.
    let send = if options.pid.is_some() { ask::read } else { ask::change };
    let released: Vec<Index> = send(socket, &request)?;
    if released.is_empty() {
        say(&format!("there was no hold to end.{hint}"));
        return Ok(());
    }
    ask::print(&(Index::list(&released) + "\n"))
}
