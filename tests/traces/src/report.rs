//! The tables: each policy's figures, and whether ours meet their targets.

use std::collections::BTreeSet;

use crate::ours::{Gives, Ours};
use crate::play::{Outcome, Policy, play};
use crate::reference::{Reference, Rule};
use crate::trace::{BOARDS, Job, Trace, WHOLE};

const GIVES: [Gives; 3] = [Gives::Nothing, Gives::Time, Gives::TimeAndConsent];

fn outcome<P: Policy>(trace: &Trace, policy: impl Fn() -> P) -> Outcome {
    trace.iter().map(|jobs| play(jobs, &mut policy())).fold(Outcome::default(), Outcome::add)
}

impl Outcome {
    fn percent(&self, part: u64) -> f64 {
        100.0 * part as f64 / self.time as f64
    }

    /// Returns the mean, the median and the longest wait in hours, of all jobs or of those of one size.
    fn hours(&self, size: Option<u32>) -> [f64; 3] {
        let such = self.waits.iter().filter(|(count, ..)| size.is_none_or(|size| size == *count));
        let mut waits: Vec<f64> = such.map(|(.., wait)| *wait as f64 / 3600.0).collect();
        waits.sort_by(f64::total_cmp);
        let at = |at: usize| waits.get(at).copied().unwrap_or(f64::NAN);
        [
            waits.iter().sum::<f64>() / waits.len() as f64,
            at(waits.len() / 2),
            at(waits.len().wrapping_sub(1)),
        ]
    }
}

pub fn print(name: &str, seed: u64, trace: &Trace) {
    let [in_turn, first_come, easy] = [Rule::InTurn, Rule::FirstComeFirstServed, Rule::Easy]
        .map(|rule| outcome(trace, || Reference::new(rule)));
    let [nothing, time, consent] = GIVES.map(|gives| outcome(trace, || Ours::new(gives)));
    let ours =
        [("nothing", &nothing), ("`--time`", &time), ("`--time`, some `--preemptible`", &consent)];

    let sizes = BTreeSet::from_iter(trace.iter().flatten().map(|job| job.count));
    let jobs = trace.iter().map(Vec::len).sum::<usize>();
    println!("## {name}: {jobs} jobs on {BOARDS} boards\n");
    println!(
        "The six users, and the limits of one to three times a job's length, are made up from seed {seed}."
    );
    println!("Waits are in hours: mean / median / longest.\n");
    let headings: String = sizes.iter().map(|size| format!(" Wait, `-n {size}` |")).collect();
    println!(
        "| Policy | Use | Idle while a waiter fits | Wait, all |{headings}\n|{}",
        "---|".repeat(4 + sizes.len())
    );
    let others = [
        ("In turn", &in_turn),
        ("First come, first served", &first_come),
        ("EASY backfill", &easy),
    ];
    let named = ours.map(|(gives, outcome)| (format!("gpulock, jobs give {gives}"), outcome));
    for (policy, outcome) in others.map(|(name, it)| (name.to_owned(), it)).into_iter().chain(named)
    {
        let waits = [None]
            .into_iter()
            .chain(sizes.iter().copied().map(Some))
            .map(|size| outcome.hours(size));
        let waits: String = waits
            .map(|[mean, median, most]| format!(" {mean:.1} / {median:.1} / {most:.0} |"))
            .collect();
        println!(
            "| {policy} | {:.1}% | {:.2}% |{waits}",
            outcome.percent(outcome.used),
            outcome.percent(outcome.wasted)
        );
    }

    println!("\n| Jobs give | Figure | gpulock | At most | |\n|---|---|---|---|---|");
    let check = |gives: &str, figure: &str, value: f64, most: f64| {
        println!(
            "| {gives} | {figure} | {value:.2} | {most:.2} | {} |",
            if value <= most { "met" } else { "**missed**" }
        );
    };
    let waste = |outcome: &Outcome| outcome.percent(outcome.wasted);
    for ((gives, outcome), most) in ours.into_iter().zip([waste(&in_turn) / 2.0, 2.0, 0.5]) {
        check(gives, "Idle while a waiter fits, %", waste(outcome), most);
        if std::ptr::eq(outcome, &time) {
            check(gives, "Mean wait, hours", outcome.hours(None)[0], easy.hours(None)[0]);
        }
        let longest = |outcome: &Outcome| outcome.hours(sizes.last().copied())[2];
        check(
            gives,
            "Longest wait of the largest jobs, hours",
            longest(outcome),
            2.0 * longest(&easy),
        );
        if std::ptr::eq(outcome, &consent) {
            let waits =
                outcome.waits.iter().copied().filter(|(_, preemptible, _)| !preemptible).collect();
            let firm = Outcome { waits, ..Outcome::default() };
            check(
                gives,
                "The same, of those that are not preemptible",
                longest(&firm),
                2.0 * longest(&easy),
            );
        }
        check(gives, "Jobs that never ran", outcome.unfinished as f64, 0.0);
    }
    println!();
    if trace.iter().flatten().any(|job| job.thousandths < WHOLE) {
        print_shares(trace, ours);
    }
}

/// Plays the trace again, with each job that needs part of a board asking for only that.
fn print_shares(trace: &Trace, without: [(&str, &Outcome); 3]) {
    let parts = trace.iter().flatten().filter(|job| job.thousandths < WHOLE).count();
    let time = |each: fn(&Job) -> u32| -> u64 {
        trace.iter().flatten().map(|job| job.length * u64::from(job.count * each(job))).sum()
    };
    let saved = 100.0 - 100.0 * time(|job| job.thousandths) as f64 / time(|_| WHOLE) as f64;
    println!(
        "{parts} of the jobs need only part of a board, which is {saved:.1}% less board time.\n"
    );
    println!(
        "| Jobs give | Shares | Wait, all | Wait, `-n {BOARDS}` | Jobs that never ran |\n|---|---|---|---|---|"
    );
    for ((name, whole), gives) in without.into_iter().zip(GIVES) {
        let shared = outcome(trace, || Ours::with_shares(gives));
        for (word, outcome) in [("no", whole), ("yes", &shared)] {
            let [all, largest] = [None, Some(BOARDS)].map(|size| {
                let [mean, median, most] = outcome.hours(size);
                format!("{mean:.1} / {median:.1} / {most:.0}")
            });
            println!("| {name} | {word} | {all} | {largest} | {} |", outcome.unfinished);
        }
    }
    println!();
}
