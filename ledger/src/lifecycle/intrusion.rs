//! Processes on someone else's board.

use std::time::Duration;

use crate::model::{Board, BoardLog, Event, Intruder, News, Usage};

/// A user who has kept off a board for this long is news when they come back.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

impl Board {
    /// Announces each new process of an intruder. The owners and the intruder are told of the first only.
    pub(super) fn note_intruders(&mut self, usage: &Usage, log: &mut BoardLog<'_>) {
        let now = log.now;
        for intruder in &mut self.intruders {
            intruder.pids.retain(|pid| usage.processes.contains(&(*pid, intruder.uid)));
            intruder.gone_since =
                intruder.gone_since.or(Some(now)).filter(|_| intruder.pids.is_empty());
        }
        self.intruders.retain(|it| it.gone_since.is_none_or(|since| now < since + FORGOTTEN_AFTER));
        for &(pid, intruder) in &usage.processes {
            if !self.is_intruder(intruder) {
                continue;
            }
            match self.intruders.iter_mut().find(|known| known.uid == intruder) {
                Some(known) if known.pids.contains(&pid) => continue,
                Some(known) => known.pids.push(pid),
                None => {
                    self.intruders.push(Intruder {
                        uid: intruder,
                        pids: vec![pid],
                        gone_since: None,
                    });
                    self.owners()
                        .for_each(|owner| log.notify(owner, News::Intruded { pid, intruder }));
                    log.notify(intruder, News::Intruding { pid, owners: self.owners().collect() });
                }
            }
            log.announce_to_owners(self, Event::Intrusion { pid, intruder });
        }
    }
}
