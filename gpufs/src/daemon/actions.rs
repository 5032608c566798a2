//! Carrying out what the ledger has done to a board: announcing it, and following it up.

use common::Uid;

use super::{Core, Daemon};
use crate::clock::Calendar;
use crate::driver::wire::Order;
use crate::events::Event;
use crate::ledger::{Action, Board, Hold, What};

impl Daemon {
    pub(super) fn carry_out(&'static self, core: &mut Core, Action { board, owner, what }: Action) {
        let pid = |hold: Hold| hold.term.process().map(|process| process.pid);
        let index = core.machine.ledger.board(&board).map(|entry| entry.index).unwrap_or_default();
        let sample = || self.link.send(&Order::Sample { index: index.board });
        // Only a board without an owner is lost or found without one.
        let owned = (owner.unwrap_or(Uid::MAX), index);
        let event = match what {
            What::Began(hold) => {
                let until = core.machine.ledger.end_of(owned.0, &hold);
                if until.is_some() {
                    let _ = self.alarm.write(1);
                }
                let until = until.map(|until| Calendar::now().show(until));
                Event::HoldBegan {
                    kind: hold.term.kind(),
                    pid: pid(hold),
                    until,
                    program: hold.program(),
                }
            }
            What::Ended(hold, why) => {
                sample();
                // What a job leaves on the board is followed only once the board is seen to linger,
                // or cannot be seen at all.
                let entry = core.machine.ledger.board(&board);
                let has_trails = |it: &Board| it.tenure.iter().any(|it| !it.trails.is_empty());
                if entry.is_some_and(|entry| has_trails(entry) || entry.usage().is_none()) {
                    self.survey(core, owned.0);
                }
                Event::HoldEnded {
                    kind: hold.term.kind(),
                    pid: pid(hold),
                    why,
                    program: hold.program(),
                }
            }
            What::Nearing { kind, at, why } => {
                self.tell_nearing(core, owned, kind, at, why);
                Event::HoldEnding { kind, at: Calendar::now().show(at), why }
            }
            What::Taken(why) => {
                sample();
                return self.tell_taken(core, owned, why);
            }
            What::Coveted => return sample(),
            What::Intrusion { pid, uid, first } => {
                let listed = self.view(&core.machine).board(index).and_then(|it| it.processes());
                let name =
                    listed.into_iter().flatten().find(|it| it.pid == pid).and_then(|it| it.name);
                if first {
                    let process = format!("{} (pid {pid})", name.as_deref().unwrap_or("process"));
                    self.tell_intrusion(core, owned, uid, &process);
                }
                Event::Intrusion { pid, name, intruder: self.names.user(uid), intruder_uid: uid }
            }
            What::Lingering => {
                self.survey(core, owned.0);
                Event::Lingering
            }
            What::Vacated => Event::Vacated,
            What::Lost => {
                self.tell_losses(core, Some(index));
                owner.inspect(|owner| self.survey(core, *owner));
                Event::Lost
            }
            What::Found => Event::Found,
            What::Recovery(action) => {
                if let Some((owner, action)) = owner.zip(action) {
                    self.tell_recovery(core, (owner, index), action);
                }
                Event::Recovery { action }
            }
        };
        self.announce(&mut core.machine, event, Some(&board), owner);
    }
}
