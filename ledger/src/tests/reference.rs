//! Random sequences of events, played on the ledger and on a plain model of the manual's rules.
//! After every event the two must agree on the answer, and on each board's owner, holds and state.
//! This model foretells each choice, so it leaves out the queue. `tests/lab/model` has every command.

use std::collections::BTreeMap;

use common::status::{HoldKind, State};
use proptest::prelude::*;

use super::*;
use crate::{Releaser, Scope};

const BOARDS: u32 = 4;
const USERS: [Uid; 3] = [1000, 1001, 1002];

#[derive(Debug, Clone)]
enum Step {
    Login {
        uid: Uid,
        pid: u32,
    },
    Logout {
        uid: Uid,
        pid: u32,
    },
    /// The pid is the holder, or for a timed hold the seconds.
    Lock {
        uid: Uid,
        board: u32,
        kind: HoldKind,
        pid: u32,
        terminal: u32,
    },
    Request {
        uid: Uid,
        count: u32,
        pid: u32,
    },
    Release {
        uid: Uid,
        board: u32,
        terminal: u32,
    },
    Force {
        board: u32,
    },
    Exit {
        pid: u32,
    },
    Sample {
        board: u32,
        users: Vec<Uid>,
        working: bool,
        late: bool,
    },
    SampleAll,
    Survey {
        board: u32,
        cold: bool,
        working: bool,
    },
    Lose {
        board: u32,
    },
    Block {
        board: u32,
        on: bool,
    },
    Wait {
        seconds: u64,
    },
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    use HoldKind::*;
    let (uid, board, pid) = (|| prop::sample::select(&USERS[..]), || 0..BOARDS, || 1..7_u32);
    let kind = prop::sample::select(&[Terminal, Process, Timed, Hog][..]);
    let users = prop::sample::subsequence(&[0, 1000, 1001][..], 0..=2);
    let (yes, rarely) = (any::<bool>, || prop::bool::weighted(0.3));
    prop_oneof![
        6 => (uid(), pid()).prop_map(|(uid, pid)| Step::Login { uid, pid }),
        3 => (uid(), pid()).prop_map(|(uid, pid)| Step::Logout { uid, pid }),
        4 => (uid(), board(), kind, pid(), pid()).prop_map(|(uid, board, kind, pid, terminal)| {
            Step::Lock { uid, board, kind, pid, terminal }
        }),
        3 => (uid(), 1..4_u32, pid()).prop_map(|(uid, count, pid)| Step::Request { uid, count, pid }),
        6 => (uid(), board(), pid()).prop_map(|(uid, board, terminal)| Step::Release { uid, board, terminal }),
        2 => board().prop_map(|board| Step::Force { board }),
        6 => pid().prop_map(|pid| Step::Exit { pid }),
        4 => (board(), users, yes(), rarely()).prop_map(|(board, users, working, late)| {
            Step::Sample { board, users, working, late }
        }),
        6 => Just(Step::SampleAll),
        4 => (board(), yes(), rarely()).prop_map(|(board, cold, working)| Step::Survey { board, cold, working }),
        1 => board().prop_map(|board| Step::Lose { board }),
        1 => (board(), rarely()).prop_map(|(board, on)| Step::Block { board, on }),
        2 => prop::sample::select(&[1, 3, 11, 40][..]).prop_map(|seconds| Step::Wait { seconds }),
        1 => Just(Step::Restart),
    ]
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct PlainHold {
    kind: HoldKind,
    pid: Option<u32>,
    terminal: Option<u32>,
    until: Option<u64>,
    order: usize,
}

#[derive(Debug, Clone, Default)]
struct PlainBoard {
    owner: Option<Uid>,
    holds: Vec<PlainHold>,
    survivors: bool,
    last_work: u64,
    computed_at: Option<u64>,
    users: Vec<Uid>,
    /// No sample has been started since a hold ended.
    stale: bool,
    heard: u64,
    lost: bool,
    /// Not sampled since a restart.
    unheard: bool,
    blocked: bool,
}

impl PlainBoard {
    fn state(&self) -> State {
        match self.owner {
            _ if self.lost || self.unheard => State::Lost,
            _ if self.blocked => State::Blocked,
            Some(_) if self.holds.is_empty() => State::Lingering,
            Some(_) => State::Held,
            None if self.users.is_empty() => State::Free,
            None => State::Busy,
        }
    }

    fn mine(&self, uid: Uid, state: State) -> bool {
        self.owner == Some(uid) && self.state() == state
    }

    fn free(&self) -> bool {
        self.state() == State::Free && !self.stale
    }

    fn claimable(&self, uid: Uid) -> bool {
        self.state() == State::Busy && !self.stale && self.users == [uid]
    }

    fn first(&self, kind: HoldKind) -> Option<&PlainHold> {
        self.holds.iter().find(|hold| hold.kind == kind)
    }

    fn end(&mut self, now: u64, on_purpose: bool, ends: impl Fn(&PlainHold) -> bool) {
        for hold in self.holds.iter().filter(|hold| ends(hold)) {
            self.survivors |=
                !on_purpose && matches!(hold.kind, HoldKind::Login | HoldKind::Terminal);
            (self.stale, self.last_work) = (true, now);
        }
        self.holds.retain(|hold| !ends(hold));
        if on_purpose && self.holds.is_empty() {
            (self.owner, self.survivors) = (None, false);
        }
    }

    fn is_computing(&self, now: u64) -> bool {
        self.survivors && self.computed_at.is_some_and(|at| now < at + 90)
    }

    fn owners_work_on_board(&self) -> bool {
        self.users.iter().any(|user| *user == 0 || Some(*user) == self.owner)
    }

    fn stop_lingering_if_due(&mut self, now: u64) {
        let known = !(self.lost || self.stale || self.unheard);
        let lives_on = self.survivors || self.owners_work_on_board();
        let is_over = match self.lost {
            true => !self.survivors,
            false => known && (!lives_on || now >= self.last_work + LINGER.as_secs()),
        };
        if self.holds.is_empty() && is_over {
            (self.owner, self.survivors) = (None, false);
        }
    }

    fn sample(&mut self, now: u64, users: Vec<Uid>, working: bool, late: bool) {
        if self.lost {
            self.last_work = now;
        }
        (self.users, self.heard, self.lost, self.unheard) = (users, now, false, false);
        self.stale &= late;
        if working && self.owners_work_on_board() {
            self.last_work = now;
        }
        self.stop_lingering_if_due(now);
    }
}

struct Model {
    boards: Vec<PlainBoard>,
    max_boards: usize,
    now: u64,
    events: usize,
}

impl Model {
    fn all(&self, test: impl Fn(&PlainBoard) -> bool) -> Vec<u32> {
        (0..BOARDS).filter(|index| test(&self.boards[*index as usize])).collect()
    }

    fn give(&mut self, uid: Uid, boards: Vec<u32>, hold: PlainHold) -> Option<Vec<u32>> {
        for index in &boards {
            let board = &mut self.boards[*index as usize];
            board.computed_at = board.computed_at.filter(|_| board.owner.is_some());
            board.owner = Some(uid);
            match board.holds.iter_mut().find(|held| (held.kind, held.pid) == (hold.kind, hold.pid))
            {
                Some(held) if hold.kind == HoldKind::Timed => *held = hold,
                Some(_) => {}
                None => board.holds.push(hold),
            }
        }
        Some(boards)
    }

    fn hold(&self, kind: HoldKind, pid: Option<u32>) -> PlainHold {
        PlainHold { kind, pid, terminal: None, until: None, order: self.events }
    }

    fn login(&mut self, uid: Uid, pid: u32) -> Option<Vec<u32>> {
        let hold = self.hold(HoldKind::Login, Some(pid));
        let is_this_login = |held: &PlainHold| (held.kind, held.pid) == (hold.kind, hold.pid);
        let board = |index: &u32| &self.boards[*index as usize];
        let logins =
            |index: &u32| board(index).holds.iter().filter(|it| it.kind == HoldKind::Login).count();
        let reserved = |index: &u32| {
            board(index).first(HoldKind::Timed).or(board(index).first(HoldKind::Hog)).is_some()
        };
        let unused = |index: &u32| {
            !board(index).owners_work_on_board()
                && board(index).first(HoldKind::Process).is_none()
                && !board(index).is_computing(self.now)
        };
        let (held, lingering) = (
            self.all(|it| it.mine(uid, State::Held)),
            self.all(|it| it.mine(uid, State::Lingering)),
        );
        let mut own = [lingering.clone(), self.all(|it| it.claimable(uid)), held.clone()].concat();
        let counted =
            own.iter().filter(|it| board(it).holds.is_empty() || logins(it) > 0 || reserved(it));
        let mut free = self.all(PlainBoard::free);
        if counted.count() >= self.max_boards || (!own.is_empty() && free.len() == 1) {
            free.clear();
        }
        own.sort_by_key(|it| {
            (logins(it) == 0, logins(it), board(it).first(HoldKind::Login).map(|it| it.order))
        });
        let choices = [
            self.all(|board| board.owner == Some(uid) && board.holds.iter().any(is_this_login)),
            held.into_iter().filter(|it| reserved(it) && logins(it) == 0 && unused(it)).collect(),
            lingering.into_iter().filter(unused).collect(),
            free,
            own,
        ];
        let first = *choices.concat().first()?;
        self.give(uid, vec![first], hold)
    }

    fn lock(&mut self, uid: Uid, index: u32, hold: PlainHold) -> Option<Vec<u32>> {
        let board = &self.boards[index as usize];
        let same_kind = board.first(hold.kind).filter(|_| board.owner == Some(uid));
        let allowed = match same_kind {
            Some(held) if hold.kind != HoldKind::Timed => held.pid == hold.pid,
            _ => {
                let own = board.mine(uid, State::Held) || board.mine(uid, State::Lingering);
                own || board.free() || board.claimable(uid)
            }
        };
        if allowed { self.give(uid, vec![index], hold) } else { None }
    }

    fn request(&mut self, uid: Uid, count: u32, pid: u32) -> Option<Vec<u32>> {
        let own = self.all(|board| {
            (board.mine(uid, State::Held) || board.mine(uid, State::Lingering))
                && board.first(HoldKind::Process).is_none()
                && board.users.is_empty()
        });
        let mut chosen = [own, self.all(PlainBoard::free)].concat().get(..count as usize)?.to_vec();
        chosen.sort();
        self.give(uid, chosen, self.hold(HoldKind::Process, Some(pid)))
    }

    fn release(&mut self, uid: Uid, index: u32, terminal: u32) -> Option<Vec<u32>> {
        let board = &mut self.boards[index as usize];
        let from_here = |hold: &PlainHold| hold.terminal == Some(terminal);
        if board.owner.is_some_and(|owner| owner != uid) {
            return None;
        } else if board.holds.iter().any(from_here) {
            let lingers_on = board.survivors;
            board.end(self.now, true, from_here);
            if lingers_on {
                (board.owner, board.survivors) = (Some(uid), true);
            }
        } else if board.holds.len() == 1 && board.first(HoldKind::Process).is_some() {
            return None;
        } else {
            board.end(self.now, true, |hold| hold.kind != HoldKind::Process);
        }
        Some(vec![])
    }

    /// The boards that the event gets, or `None` for a refusal.
    fn play(&mut self, event: &Step) -> Option<Vec<u32>> {
        self.events += 1;
        let now = self.now;
        let boards = &mut self.boards;
        match *event {
            Step::Login { uid, pid } => return self.login(uid, pid),
            Step::Request { uid, count, pid } => return self.request(uid, count, pid),
            Step::Release { uid, board, terminal } => return self.release(uid, board, terminal),
            Step::Lock { uid, board, kind, pid, terminal } => {
                let until = (kind == HoldKind::Timed).then_some(now + u64::from(pid));
                let pid = matches!(kind, HoldKind::Terminal | HoldKind::Process).then_some(pid);
                return self.lock(
                    uid,
                    board,
                    PlainHold { terminal: Some(terminal), until, ..self.hold(kind, pid) },
                );
            }
            Step::Logout { uid, pid } => {
                boards.iter_mut().filter(|b| b.owner == Some(uid)).for_each(|b| {
                    b.end(now, false, |hold| (hold.kind, hold.pid) == (HoldKind::Login, Some(pid)));
                })
            }
            Step::Exit { pid } => {
                boards.iter_mut().for_each(|b| b.end(now, false, |h| h.pid == Some(pid)))
            }
            Step::Force { board } => boards[board as usize].end(now, true, |_| true),
            Step::Sample { board, ref users, working, late } => {
                boards[board as usize].sample(now, users.clone(), working, late);
            }
            Step::SampleAll => boards.iter_mut().for_each(|b| b.sample(now, vec![], false, false)),
            Step::Survey { board, cold, working } => {
                let board = &mut boards[board as usize];
                board.survivors &= !cold;
                board.computed_at = working.then_some(now).or(board.computed_at);
                board.last_work = if working { now } else { board.last_work };
                board.stop_lingering_if_due(now);
            }
            Step::Lose { board } => boards[board as usize].lost = true,
            Step::Block { board, on } => boards[board as usize].blocked = on,
            Step::Wait { seconds } => {
                self.now += seconds;
                for board in boards {
                    board.end(self.now, false, |hold| {
                        hold.until.is_some_and(|until| until <= self.now)
                    });
                    board.lost |= self.now >= board.heard + 10;
                }
            }
            Step::Restart => boards.iter_mut().for_each(|board| {
                (board.unheard, board.lost, board.stale) = (true, false, false);
                (board.heard, board.last_work, board.computed_at) = (now, now, None);
            }),
        }
        Some(vec![])
    }
}

fn play(lab: &mut Lab, model: &Model, event: &Step) -> Option<Vec<u32>> {
    let now = lab.step();
    let ask = |uid, want, term, terminal: Option<u32>| {
        let hold =
            HoldRequest { terminal: terminal.map(process), ..HoldRequest::new(uid, term, now) };
        Request { want, hold }
    };
    let ledger = &mut lab.ledger;
    match *event {
        Step::Login { uid, pid } => {
            let term = Term::Login { process: process(pid), token: pid.into(), audit: None };
            return lab.take(ask(uid, Want::Login, term, None)).ok();
        }
        Step::Request { uid, count, pid } => {
            return lab
                .take(ask(
                    uid,
                    Want::Any(BoardRequest::any(count)),
                    Term::Process(process(pid)),
                    None,
                ))
                .ok();
        }
        Step::Lock { uid, board, kind, pid, terminal } => {
            let term = match kind {
                HoldKind::Terminal => Term::Terminal { leader: process(pid), audit: None },
                HoldKind::Process => Term::Process(process(pid)),
                HoldKind::Timed => Term::Timed { until: now + Duration::from_secs(pid.into()) },
                _ => Term::Hog,
            };
            return lab.take(ask(uid, Want::Board(uuid(board)), term, Some(terminal))).ok();
        }
        Step::Release { uid, board, terminal } => {
            let by = Releaser {
                user: uid,
                is_root: false,
                process: None,
                terminal: Some(process(terminal)),
            };
            ledger.release(&uuid(board), by, Scope::Usual).ok()?;
        }
        Step::Logout { uid, pid } => ledger.logout(RequestId { user: uid, token: pid.into() }),
        Step::Exit { pid } => ledger.exited(&[process(pid)]),
        Step::Force { board } => _ = ledger.force(&uuid(board), 0),
        Step::Sample { board, ref users, working, late } => {
            // A late sample was under way as the board's last hold ended, and arrives only now.
            let ended = ledger.boards[&uuid(board)].hold_ended_at;
            let started =
                ended.filter(|_| late && model.boards[board as usize].stale).unwrap_or(now);
            ledger.observe(&uuid(board), started, Usage { working, ..used_by(users) });
        }
        Step::SampleAll => (0..BOARDS).for_each(|index| lab.sample(index, Usage::default())),
        Step::Survey { board, cold, working } => {
            if let Some(own) = lab.board(board).ownerships.first().map(Ownership::record) {
                lab.survey(board, own.user, if cold { &own.ended_sessions } else { &[] }, working);
            }
        }
        Step::Lose { board } => ledger.edit(&uuid(board), Board::lose),
        Step::Block { board, on } => {
            let proposed = ledger.propose_block((board.into(), &uuid(board)), on, 0).unwrap();
            proposed.into_iter().for_each(|blocks| ledger.block(blocks, &uuid(board), 0));
        }
        Step::Wait { seconds } => {
            lab.skip(Duration::from_secs(seconds));
            lab.advance();
        }
        Step::Restart => lab.restart(),
    }
    Some(vec![])
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_ledger_follows_the_model(max_boards in 0..4_u32, events in prop::collection::vec(step(), 1..80)) {
        let mut lab = Lab::with_boards(BOARDS);
        lab.ledger.policy.max_login_boards = max_boards;
        let boards = vec![PlainBoard::default(); BOARDS as usize];
        let mut model = Model { boards, max_boards: max_boards as usize, now: 0, events: 0 };
        // Who has each board, going only by what the ledger has announced.
        let mut announced = BTreeMap::<Uuid, Uid>::new();

        for mut event in events {
            // The model keeps no times of samples, so a late one is late by under a second.
            if let Step::Sample { board, late, .. } = &mut event {
                *late &= lab.board(*board).hold_ended_at.is_some_and(|end| lab.now().since(end).as_secs() == 0);
            }
            prop_assert_eq!(play(&mut lab, &model, &event), model.play(&event), "{:?}", event);
            for Announcement { event, board, user } in lab.announcements() {
                match (event, board) {
                    (crate::Event::HoldBegan(hold), _) => prop_assert_eq!(Some(*announced.entry(hold.board).or_insert(hold.user)), user),
                    (crate::Event::Vacated, Some((_, uuid))) => prop_assert_eq!(announced.remove(&uuid), user),
                    _ => {}
                }
            }
            for (index, plain) in (0..).zip(&model.boards) {
                let board = lab.board(index);
                let holds: Vec<_> = board.holds().map(|h| (h.term.kind(), h.term.process().map(|p| p.pid))).collect();
                let expected: Vec<_> = plain.holds.iter().map(|hold| (hold.kind, hold.pid)).collect();
                prop_assert_eq!((board.state(), Vec::from_iter(board.owners()), holds), (plain.state(), Vec::from_iter(plain.owner), expected), "{:?}", event);
                prop_assert_eq!(announced.get(&uuid(index)).copied(), plain.owner);
            }
        }
    }
}
