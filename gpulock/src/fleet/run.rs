//! `gpulock fleet run`: choosing the host.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use common::protocol::{Fault, Selectors};
use common::text::escape;
use formats::lab::Fleet;
use nix::unistd::{User, getuid};

use super::host::Host;
use super::remote::Reservation;
use crate::args::Run;
use crate::failure::{Failure, say};

/// A caller who waits asks the hosts again after this long.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

pub fn run(source: &Fleet, options: Run) -> Result<(), Failure> {
    let Run { choice, consent, terms, waiting, job, command } = options;
    if job.is_some() || !terms.terms().is_plain() {
        return Err(Failure::usage(
            "'fleet run' has no --job, --mem, --cpus or --signal. Use 'ssh HOST gpulock run' with those.",
        ));
    }
    if consent.preemptible {
        return Err(Failure::usage(
            "'fleet run' locks its boards first, and so cannot borrow them. Use 'ssh HOST gpulock run --preemptible'.",
        ));
    }
    let (selectors, begun) = (choice.selectors(Vec::new()), Instant::now());
    if selectors.share.is_some() {
        return Err(Failure::usage(
            "'fleet run' chooses a host by its free boards, and takes them whole. Use 'ssh HOST gpulock run --gpu-memory SIZE'.",
        ));
    }
    let wanted = selectors.count.map_or(selectors.boards.len().max(1), |count| count as usize);
    let tell = |news: &str| {
        if !waiting.quiet {
            say(news)
        }
    };
    let mut refusals = BTreeMap::new();
    for round in 0.. {
        let hosts = super::survey(source)?;
        for host in ranked(&hosts, &selectors, wanted, round == 0) {
            match Reservation::make(&host.host, &selectors) {
                Ok(reservation) => {
                    tell(&format!(
                        "running on {}, GPU {}.",
                        escape(&host.host),
                        reservation.boards
                    ));
                    // Whatever happens from here on, the job is not tried again.
                    return reservation.run(&command, selectors.least_used, consent.time);
                }
                Err(why) => drop(refusals.insert(host.host.clone(), why.to_string())),
            }
        }
        let left = waiting.timeout.unwrap_or_default().saturating_sub(begun.elapsed());
        if left.is_zero() {
            let why = |host: &Host| {
                let why = refusals.get(&host.host).or(host.error.as_ref());
                escape(format!(
                    "{}: {}",
                    host.host,
                    why.map_or("it has too few such boards free", String::as_str)
                ))
            };
            let reasons: Vec<_> = hosts.iter().map(why).collect();
            let message = format!(
                "no host has the boards; --timeout TIME waits for one.\n  {}",
                reasons.join("\n  ")
            );
            return Err(Failure::Message(Fault::Busy.exit_code(), message));
        }
        if round == 0 {
            tell("no host has the boards now; waiting.");
        }
        thread::sleep(left.min(LOOK_AGAIN));
    }
    Ok(())
}

/// Returns the hosts that are worth a login, those with the most free boards first. Metrics lag, and
/// know nothing of what can be reclaimed, so a `bold` caller also tries those that seem to have too few.
fn ranked<'a>(
    hosts: &'a [Host],
    selectors: &Selectors,
    wanted: usize,
    bold: bool,
) -> Vec<&'a Host> {
    let us = User::from_uid(getuid()).ok().flatten().map(|user| user.name);
    let free = |host: &Host| host.fitting(selectors).filter(|board| board.available).count();
    let own = |host: &Host| {
        host.fitting(selectors).filter(|it| it.owner.is_some() && it.owner == us).count()
    };
    // On a full host the login itself reclaims a board, which must not be for nothing.
    let harmless = |host: &Host| {
        let any_would_do = wanted == 1
            && host.fitting(selectors).count() == host.boards.iter().filter(|it| !it.mig).count();
        any_would_do || host.boards.iter().any(|board| board.available)
    };
    let possible = |host: &&Host| {
        host.error.is_none()
            && host.fitting(selectors).count() >= wanted
            && (free(host) + own(host) >= wanted || (bold && harmless(host)))
    };
    let mut ranked: Vec<_> = hosts.iter().filter(possible).collect();
    ranked.sort_by_key(|host| (Reverse(free(host)), Reverse(own(host)), host.waiting));
    ranked
}
