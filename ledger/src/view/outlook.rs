//! What a newcomer could have now, and what the forecast has planned for each board.

use common::outlook::{Opening, Outlook, Planned, Way};
use common::status::State;

use super::View;
use crate::forecast::{Forecast, NEWCOMER};
use crate::model::*;
use crate::schedule::{Offer, Rank};

/// Less than so many MiB would hold no model.
const LEAST_SHARE: u64 = 1024;
/// A board's lane has so many spans at most, of which the last has all the rest.
const MAX_PLANNED: usize = 6;

impl View<'_> {
    /// `probe` is the forecast in which a newcomer has asked.
    pub fn outlook(self, probe: &Forecast) -> Outlook {
        let is_served = self.why_none_is_served().is_none();
        let next = probe.start_of(NEWCOMER).filter(|_| is_served);
        Outlook {
            openings: if is_served { self.openings() } else { Vec::new() },
            next: next.and_then(|it| Some((self.seconds_to(it.at), *it.boards.first()?))),
            planned: self.planned(),
            ended: Vec::new(),
        }
    }

    fn seconds_to(self, time: Tick) -> u64 {
        time.since(self.clock.now).as_secs_f64().round() as u64
    }

    /// Each way is tried by the ordinary rules, from behind the queue.
    fn openings(self) -> Vec<Opening> {
        let (ledger, boards) = (self.ledger, self.ledger.boards_by_index());
        let Waiter { boards: any, hold, .. } = ledger.newcomer();
        let open =
            |wanted: &BoardRequest, hold: &HoldRequest, picks: &dyn Fn(&Offer<'_>) -> bool| {
                let ask = ledger.ask(&boards, hold, Rank::Behind).wanting(wanted);
                let offers = ask.offers();
                let open = ask.open(&offers, wanted, hold.span()).into_iter();
                Vec::from_iter(open.filter(|it| picks(it)).map(|it| it.board.index))
            };
        let plain = open(&any, &hold, &|_| true);
        let is_more = |offer: &Offer<'_>| !plain.contains(&offer.board.index);
        let mut openings = vec![
            (Way::Free, open(&any, &hold, &|it| it.victims().is_empty())),
            (Way::Preempting, open(&any, &hold, &|it| it.stops_jobs() && !it.takes_from_owner())),
            (Way::Reclaiming, open(&any, &hold, &|it| it.takes_from_owner())),
        ];

        let shared = boards.iter().filter(|it| it.state() == State::Shared);
        let mut rooms = Vec::from_iter(shared.map(|it| it.room()).filter(|it| *it >= LEAST_SHARE));
        rooms.sort_by(|one, other| other.cmp(one));
        openings.extend(rooms.into_iter().find_map(|room| {
            let hold = HoldRequest { size: Size::Mebibytes(room), ..hold.clone() };
            let boards = open(&BoardRequest { share: Some(room), ..any.clone() }, &hold, &is_more);
            (!boards.is_empty()).then_some((Way::Share(room), boards))
        }));

        let rest = boards.iter().filter(|it| !plain.contains(&it.index)).map(|it| it.uuid.clone());
        let rest = BoardRequest { among: Some(rest.collect()), ..any.clone() };
        let ask = ledger.ask(&boards, &hold, Rank::Behind).wanting(&rest);
        let longest = ask.longest(&ask.offers(), &rest).filter(|it| it.as_secs() >= 60);
        openings.extend(longest.map(|time| {
            let hold = HoldRequest { time: Some(time), ..hold.clone() };
            (Way::Within(time.as_secs()), open(&any, &hold, &is_more))
        }));

        let (borrows, hold) =
            (BoardRequest { borrows: true, ..any }, HoldRequest { preemptible: true, ..hold });
        openings.push((Way::Preemptible, open(&borrows, &hold, &is_more)));
        let openings = openings.into_iter().filter(|(_, boards)| !boards.is_empty());
        openings.map(|(way, boards)| Opening { way, boards }).collect()
    }

    fn planned(self) -> Vec<Planned> {
        let mut lanes = std::collections::BTreeMap::<_, Vec<Planned>>::new();
        for start in self.forecast.in_order() {
            let (user, job) = (self.names.user(start.user), start.job.map(|id| id.job));
            let (from, to) =
                (self.seconds_to(start.at), start.span.map(|it| self.seconds_to(start.at + it)));
            for &board in &start.boards {
                let lane = lanes.entry(board).or_default();
                let is_full = lane.len() == MAX_PLANNED;
                match lane.last_mut().filter(|last| is_full || (job.is_some() && last.job == job)) {
                    Some(last) => {
                        last.job = last.job.filter(|it| Some(*it) == job);
                        (last.starts, last.to) = (last.starts + 1, to);
                    }
                    None => {
                        lane.push(Planned { board, user: user.clone(), job, starts: 1, from, to })
                    }
                }
            }
        }
        lanes.into_values().flatten().collect()
    }
}
