//! What users are told, and when.

use std::collections::HashMap;
use std::time::Duration;

use common::duration::brief;
use common::status::{HoldKind, Recovery, State};
use common::{Index, Uid};

use super::{Core, Daemon};
use crate::clock::Tick;
use crate::driver::wire::Xid;
use crate::events::Event;
use crate::ledger::{Ending, Uuid};
use crate::notices::{FORMAT_VERSION, Kind, Notice};

/// A board that comes and goes, or storms, is not news again for this long.
const QUIET: Duration = Duration::from_secs(600);
/// Many holds on one board can run out together.
const TOGETHER: Duration = Duration::from_secs(1);

const AFTER_LOSING_A_BOARD: &str = "Your shells may still name it: press Enter, or run \
    `eval \"$(gpulock env)\"`. `gpulock run` waits for a board.";

/// Until when each notice is not to be repeated.
#[derive(Default)]
pub struct Told(HashMap<(Uid, Kind, Index, u64), Tick>);

impl Told {
    fn is_news(&mut self, key: (Uid, Kind, Index, u64), quiet: Duration) -> bool {
        let now = Tick::now();
        self.0.retain(|_, until| now < *until);
        let news = !self.0.contains_key(&key);
        self.0.entry(key).or_insert(now + quiet);
        news
    }
}

impl Daemon {
    fn tell(
        &'static self,
        core: &Core,
        uid: Uid,
        notice: Kind,
        boards: Vec<Index>,
        message: String,
    ) {
        let view = self.view(&core.machine);
        let notice = Notice {
            version: FORMAT_VERSION,
            notice,
            time: view.calendar.show(view.calendar.now),
            host: view.host(),
            user: self.names.user(uid),
            uid,
            email: core.machine.prefs.get(&uid).and_then(|prefs| prefs.email.clone()),
            boards,
            message: common::text::escape(message),
        };
        self.post.send(notice, core.machine.config.notify.command.clone(), |outcome| {
            let warning = outcome.err().map(|why| format!("notify.command has failed: {why}"));
            self.note(|machine| machine.warn("notify", warning));
        });
    }

    /// A sweep is told of its first turn only.
    pub(super) fn tell_turn(
        &'static self,
        core: &mut Core,
        uid: Uid,
        boards: &[Uuid],
        command: &str,
        waited: Duration,
    ) {
        if core.turns_told.insert(uid) {
            let boards = self.view(&core.machine).indexes(boards);
            let (list, waited) = (Index::list(&boards), brief(waited.as_secs()));
            let message = format!("your turn has come after {waited}: {command} has GPU {list}.");
            self.tell(core, uid, Kind::Turn, boards, message);
        }
    }

    pub(super) fn tell_nearing(
        &'static self,
        core: &mut Core,
        (uid, board): (Uid, Index),
        kind: Option<HoldKind>,
        at: Tick,
        why: Ending,
    ) {
        let left = brief((at.since(Tick::now()).as_secs_f64()).round() as u64);
        let what = kind.map_or("lingering".to_owned(), |kind| format!("{kind} hold"));
        let advice = match why {
            Ending::Limit => "It has reached your limit on how long a hold may last.".to_owned(),
            _ if core.machine.ledger.limits(uid).max_hold.is_some() => format!(
                "`gpulock lock {board} --for TIME` sets a new end, as far as your limit allows."
            ),
            _ => format!("`gpulock lock {board} --for TIME` sets a new end."),
        };
        if core.told.is_news((uid, Kind::Ending, board, 0), TOGETHER) {
            let message = format!("your {what} on GPU {board} ends in {left}. {advice}");
            self.tell(core, uid, Kind::Ending, vec![board], message);
        }
    }

    pub(super) fn tell_taken(&'static self, core: &Core, (uid, board): (Uid, Index), why: Ending) {
        let (kind, news) = match why {
            Ending::Reclaimed => {
                let idle = brief(core.machine.config.idle.reclaim_after.as_secs());
                (
                    Kind::Reclaimed,
                    format!(
                        "GPU {board} was reclaimed from you: it was idle for over {idle}, and someone needed it."
                    ),
                )
            }
            _ => (
                Kind::Ended,
                format!(
                    "a hold of yours on GPU {board} has reached your limit and ended. What runs there goes on."
                ),
            ),
        };
        self.tell(core, uid, kind, vec![board], format!("{news} {AFTER_LOSING_A_BOARD}"));
    }

    pub(super) fn tell_forced(&'static self, core: &Core, (uid, board): (Uid, Index), by: Uid) {
        let admin = self.names.user(by);
        let news = format!("{admin} has taken GPU {board} from you. What runs there goes on.");
        self.tell(core, uid, Kind::Forced, vec![board], format!("{news} {AFTER_LOSING_A_BOARD}"));
    }

    /// Blocking a board also blocks its MIG instances.
    pub(super) fn tell_blocked(&'static self, core: &Core, blocked: Index, by: Uid) {
        let boards = self.view(&core.machine).boards();
        for board in boards.filter(|it| it.index == blocked || it.index.whole() == blocked) {
            if let Some(owner) = board.owner().filter(|owner| *owner != by) {
                let message = format!(
                    "{} has taken your GPU {} out of service. You keep your holds on it, and can take no new one there.",
                    self.names.user(by),
                    board.index
                );
                self.tell(core, owner, Kind::Blocked, vec![board.index], message);
            }
        }
    }

    pub(super) fn tell_recovery(
        &'static self,
        core: &mut Core,
        (uid, board): (Uid, Index),
        action: Recovery,
    ) {
        if core.told.is_news((uid, Kind::Recovery, board, action as u64), QUIET) {
            let message = format!(
                "your GPU {board} has a fault: {}. Check what was running there, and give the board back so that it can be mended.",
                action.reason()
            );
            self.tell(core, uid, Kind::Recovery, vec![board], message);
        }
    }

    pub(super) fn tell_intrusion(
        &'static self,
        core: &Core,
        (owner, board): (Uid, Index),
        intruder: Uid,
        process: &str,
    ) {
        let [owners, intruders] = [owner, intruder].map(|uid| self.names.user(uid));
        let message =
            format!("{intruders} is on your GPU {board}, with {process}. They have been told.");
        self.tell(core, owner, Kind::Intruded, vec![board], message);
        let message = format!(
            "your {process} is on GPU {board}, which belongs to {owners}. Please end it; `gpulock run` gets you a board."
        );
        self.tell(core, intruder, Kind::Intruding, vec![board], message);
    }

    /// Of one board or of all, if it is lost and that is not an administrator's doing.
    pub(super) fn tell_losses(&'static self, core: &mut Core, only: Option<Index>) {
        let boards = self.view(&core.machine).boards().filter(|board| board.state() == State::Lost);
        let lost: Vec<_> = boards
            .filter(|board| only.is_none_or(|index| index == board.index) && !board.is_awaited())
            .filter_map(|b| Some((b.owner()?, b.index, b.reason()?)))
            .collect();
        for (uid, board, reason) in lost {
            if !core.machine.is_paused() && core.told.is_news((uid, Kind::Lost, board, 0), QUIET) {
                let message =
                    format!("your GPU {board} is lost: {reason}. Check what was running there.");
                self.tell(core, uid, Kind::Lost, vec![board], message);
            }
        }
    }

    /// On a board in MIG mode it concerns the instance that the driver names, or else all of them.
    pub(super) fn report_xid(
        &'static self,
        core: &mut Core,
        board: u32,
        Xid { code, gpu_instance }: Xid,
    ) {
        let view = self.view(&core.machine);
        let on_board = || view.boards().filter(|it| it.index.board == board);
        let id = |it: &crate::view::BoardView<'_>| Some(it.facts()?.instance_ids?.0);
        let named = gpu_instance.filter(|_| on_board().any(|it| id(&it) == gpu_instance));
        let concerned = on_board().filter(|it| named.is_none() || id(it) == named);
        let concerned: Vec<_> =
            concerned.map(|it| (it.index, it.slot.uuid().cloned(), it.owner())).collect();
        for (index, uuid, owner) in concerned {
            self.announce(&mut core.machine, Event::Xid { code }, uuid.as_deref(), owner);
            if let Some(uid) =
                owner.filter(|uid| core.told.is_news((*uid, Kind::Xid, index, code), QUIET))
            {
                let message = format!(
                    "your GPU {index} has reported Xid error {code}. Check what was running there."
                );
                self.tell(core, uid, Kind::Xid, vec![index], message);
            }
        }
    }
}
