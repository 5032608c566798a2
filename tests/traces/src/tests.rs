//! The models and the measures, on a run that is small enough to work out by hand.

use crate::ours::{Gives, Ours};
use crate::play::{Policy, play};
use crate::reference::{Reference, Rule};
use crate::trace::{Job, WHOLE};

/// One user's job has half of the boards, and another user waits for all. The first then adds a short job
/// and a long one, and a third user a short one.
fn run() -> [Job; 5] {
    [
        (1000, 4, 0, 1000),
        (1001, 8, 10, 100),
        (1000, 2, 20, 100),
        (1000, 2, 30, 5000),
        (1002, 8, 40, 100),
    ]
    .map(|(user, count, arrival, length)| Job {
        user,
        count,
        thousandths: WHOLE,
        arrival,
        length,
        limit: length,
        preemptible: length == 5000,
    })
}

/// Returns each job's wait in the order of their ends, and the board-seconds that were wasted.
fn outcome(mut policy: impl Policy) -> (Vec<u64>, u64) {
    let outcome = play(&run(), &mut policy);
    assert_eq!((outcome.used, outcome.unfinished), (15_800_000, 0));
    (outcome.waits.iter().map(|(.., wait)| *wait).collect(), outcome.wasted / 1000)
}

#[test]
fn the_reference_policies_do_what_their_names_say() {
    assert_eq!(
        outcome(Reference::new(Rule::FirstComeFirstServed)),
        (vec![0, 990, 1080, 1070, 6060], 3920)
    );
    assert_eq!(outcome(Reference::new(Rule::InTurn)), (vec![0, 990, 1080, 1160, 1270], 4520));
    assert_eq!(outcome(Reference::new(Rule::Easy)), (vec![0, 0, 990, 1070, 6060], 3700));
}

#[test]
fn the_ledger_backfills_and_lends_only_where_jobs_allow_it() {
    assert_eq!(outcome(Ours::new(Gives::Nothing)), (vec![0, 990, 1060, 1180, 1170], 3920));
    assert_eq!(outcome(Ours::new(Gives::Time)), (vec![0, 0, 990, 1060, 1170], 3700));
    // A preemptible waiter leaves a board alone for 3 s after a job, which the player rounds up.
    assert_eq!(outcome(Ours::new(Gives::TimeAndConsent)), (vec![0, 0, 990, 1060, 204], 32));
}

#[test]
fn sixteen_halves_run_at_once_with_shares_and_in_two_turns_without() {
    let jobs = [Job { count: 1, thousandths: WHOLE / 2, ..run()[0] }; 16];
    let waited = |mut policy| play(&jobs, &mut policy).waits.iter().map(|it| it.2).sum::<u64>();
    assert_eq!([Ours::with_shares, Ours::new].map(|new| waited(new(Gives::Nothing))), [0, 8000]);
}
