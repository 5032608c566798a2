//! One user's holds on one board. Every change to a hold passes through here, and so is announced
//! and stored.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;

use common::status::HoldKind;

use super::{BoardLog, Change, Class, EndReason, Event, Hold, HoldId, KindRules, Size, Tick};

/// The holds, the oldest first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Holds {
    all: Vec<Hold>,
    summary: Summary,
}

/// What each decision asks of the holds, of which there can be thousands.
#[derive(Debug, Clone, Default)]
struct Summary {
    /// The position of the oldest hold of each kind that there is.
    oldest: Vec<(HoldKind, usize)>,
    timed: Vec<usize>,
    shell_hash: Option<u64>,
    any_whole: bool,
    any_share: bool,
    strongest: Option<Class>,
    any_preemptible: bool,
    /// The kinds of the firm holds.
    firm: Vec<HoldKind>,
    any_firm_whole: bool,
    distinct: Vec<usize>,
    logins: usize,
    first_standing: Option<HoldId>,
}

impl Deref for Holds {
    type Target = [Hold];

    fn deref(&self) -> &[Hold] {
        &self.all
    }
}

impl Holds {
    pub fn restore(all: Vec<Hold>) -> Holds {
        Holds { summary: Summary::of(&all), all }
    }

    pub fn oldest(&self, kind: HoldKind) -> Option<&Hold> {
        self.summary.oldest.iter().find(|(it, _)| *it == kind).map(|(_, at)| &self.all[*at])
    }

    /// Returns the timed holds. There is at most one of the whole board, and one of a share.
    pub fn timed(&self) -> impl Iterator<Item = &Hold> {
        self.summary.timed.iter().map(|at| &self.all[*at])
    }

    pub fn whole_timed(&self) -> Option<&Hold> {
        self.timed().find(|hold| hold.size.is_whole())
    }

    /// Returns each kind that there is, once.
    pub fn kinds(&self) -> impl Iterator<Item = HoldKind> {
        self.summary.oldest.iter().map(|(kind, _)| *kind)
    }

    /// Returns a number that changes with the holds that show in a shell, if there are any.
    pub fn shell_hash(&self) -> Option<u64> {
        self.summary.shell_hash
    }

    pub fn logins(&self) -> usize {
        self.summary.logins
    }

    pub fn first_standing(&self) -> Option<HoldId> {
        self.summary.first_standing
    }

    pub fn has_whole(&self) -> bool {
        self.summary.any_whole
    }

    pub fn has_share(&self) -> bool {
        self.summary.any_share
    }

    pub fn strongest_class(&self) -> Option<Class> {
        self.summary.strongest
    }

    pub fn has_preemptible(&self) -> bool {
        self.summary.any_preemptible
    }

    /// Returns each kind of which there is a firm hold, once.
    pub fn firm_kinds(&self) -> &[HoldKind] {
        &self.summary.firm
    }

    pub fn has_firm_whole(&self) -> bool {
        self.summary.any_firm_whole
    }

    /// Returns the holds that differ in what they keep of the board. Of the firm ones that have it whole, one
    /// stands for each kind: the last to end.
    pub fn distinct(&self) -> impl Iterator<Item = &Hold> {
        self.summary.distinct.iter().map(|at| &self.all[*at])
    }

    /// Changes the holds that `picks` picks. They go on, so this is stored and not announced.
    pub fn amend(
        &mut self,
        picks: impl Fn(&Hold) -> bool,
        change: impl Fn(&mut Hold),
        log: &mut BoardLog<'_>,
    ) {
        for hold in self.all.iter_mut().filter(|hold| picks(hold)) {
            change(hold);
            log.store(hold);
        }
        self.summary = Summary::of(&self.all);
    }

    /// Adds a hold. One that has the same id ends for this reason, and is returned.
    pub fn put(&mut self, hold: Hold, why: EndReason, log: &mut BoardLog<'_>) -> Option<Hold> {
        let place = self.all.binary_search_by_key(&hold.id, |held| held.id);
        let replaced = place.ok().map(|at| self.all.remove(at));
        if let Some(old) = &replaced {
            log.announce_with(Some(old.user), || Event::HoldEnded(old.clone(), why));
        }
        log.store(&hold);
        log.announce_with(Some(hold.user), || Event::HoldBegan(hold.clone()));
        self.all.insert(place.unwrap_or_else(|at| at), hold);
        self.summary = Summary::of(&self.all);
        replaced
    }

    /// Removes the holds that `ends` picks, and returns them.
    pub fn remove(
        &mut self,
        ends: impl Fn(&Hold) -> bool,
        why: EndReason,
        log: &mut BoardLog<'_>,
    ) -> Vec<Hold> {
        let ended: Vec<Hold> = self.all.extract_if(.., |hold| ends(hold)).collect();
        for hold in &ended {
            log.outbox.changes.push(Change::Hold(hold.id, None));
            log.outbox.let_go.extend(hold.term.process());
            log.announce_with(Some(hold.user), || Event::HoldEnded(hold.clone(), why));
        }
        if !ended.is_empty() {
            self.summary = Summary::of(&self.all);
        }
        ended
    }

    /// Gives each hold the `warned_at` that `review` returns for it.
    pub fn set_warnings(
        &mut self,
        log: &mut BoardLog<'_>,
        review: impl Fn(&Hold, &mut BoardLog<'_>) -> Option<Tick>,
    ) {
        for hold in &mut self.all {
            let warned_at = review(hold, log);
            if std::mem::replace(&mut hold.warned_at, warned_at) != warned_at {
                log.store(hold);
            }
        }
    }
}

impl Summary {
    fn note_distinct(&mut self, holds: &[Hold], at: usize) {
        let hold = &holds[at];
        let is_alike = |other: &Hold| {
            (other.kind(), other.is_for_programs(), other.preemptible)
                == (hold.kind(), hold.is_for_programs(), hold.preemptible)
                && match hold.size {
                    Size::Whole if !hold.preemptible => other.size.is_whole(),
                    _ => hold.kind() == HoldKind::Login && other.part() == hold.part(),
                }
        };
        let end = |hold: &Hold| (hold.deadline().is_none(), hold.deadline());
        match self.distinct.iter_mut().find(|other| is_alike(&holds[**other])) {
            Some(other) if end(&holds[*other]) < end(hold) => *other = at,
            Some(_) => {}
            None => self.distinct.push(at),
        }
    }

    fn of(holds: &[Hold]) -> Summary {
        let mut summary = Summary::default();
        let mut shell_hash: Option<DefaultHasher> = None;
        for (at, hold) in holds.iter().enumerate() {
            if summary.oldest.iter().all(|(kind, _)| *kind != hold.kind()) {
                summary.oldest.push((hold.kind(), at));
            }
            if KindRules::of(hold.kind()).shows_in_shell {
                (hold.since, hold.size.share()).hash(shell_hash.get_or_insert_default());
            }
            summary.timed.extend((hold.kind() == HoldKind::Timed).then_some(at));
            summary.any_whole |= hold.size.is_whole();
            summary.any_share |= !hold.size.is_whole();
            summary.strongest = summary.strongest.max(Some(hold.class()));
            summary.any_preemptible |= hold.class() == Class::Preemptible;
            if !hold.preemptible {
                if !summary.firm.contains(&hold.kind()) {
                    summary.firm.push(hold.kind());
                }
                summary.any_firm_whole |= hold.size.is_whole();
            }
            summary.note_distinct(holds, at);
            summary.logins += usize::from(hold.kind() == HoldKind::Login);
            summary.first_standing =
                summary.first_standing.or(hold.is_standing().then_some(hold.id));
        }
        Summary { shell_hash: shell_hash.map(|hasher| hasher.finish()), ..summary }
    }
}
