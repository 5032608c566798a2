//! What a write to each file does.

use std::time::Duration;

use common::Uid;

use super::render;
use super::table::Accepts;
use super::values::{self, LockWord};
use crate::clock::Tick;
use crate::daemon::Daemon;
use crate::ledger::{Ask, Hold, ProcessId, Term, Uuid, Want};
use crate::process::caller::Caller;
use crate::process::procfs;
use crate::refusal::Refusal;

/// How long a write waits for a board that is changing hands.
const HAND_OVER: Duration = Duration::from_secs(2);
/// How long it waits to learn a new owner's name, so that `owner` has it straight after.
const NAME: Duration = Duration::from_millis(200);

pub struct Write<'a> {
    pub daemon: &'static Daemon,
    /// The board that had the index when the file was opened; no UUID if it has never answered.
    pub board: Option<&'a (u32, Option<Uuid>)>,
    /// The process that opened the file.
    pub opener: Option<ProcessId>,
    pub caller: Caller,
    pub arrived: Tick,
}

impl Write<'_> {
    /// `request` has an answer, to be read back.
    pub fn perform(&self, accepts: Accepts, text: &str) -> Result<Option<String>, Refusal> {
        let daemon = self.daemon;
        daemon.names.prepare(self.caller.user, self.arrived + NAME);
        match accepts {
            Accepts::Nothing => unreachable!("such a file is not opened for writing"),
            Accepts::Request => return self.request(text).map(Some),
            Accepts::Lock => self.lock(values::lock(text).map_err(Refusal::BadValue)?),
            Accepts::Blocked => {
                let admin = daemon.admin(&self.caller)?;
                let on = values::switch(text).map_err(Refusal::BadValue)?;
                self.board().and_then(|(index, uuid)| daemon.block(admin, index, uuid, on))
            }
            Accepts::Setting(parse) => {
                let admin = daemon.admin(&self.caller)?;
                let change = parse(text).map_err(Refusal::BadValue)?;
                self.board()
                    .and_then(|(index, uuid)| daemon.set(admin, index, uuid, change, self.arrived))
            }
        }
        .map(|()| None)
    }

    fn board(&self) -> Result<(u32, &str), Refusal> {
        let (index, uuid) = self.board.expect("only a board's files ask");
        Ok((*index, uuid.as_deref().ok_or(Refusal::Lost { board: *index })?))
    }

    fn lock(&self, word: LockWord) -> Result<(), Refusal> {
        let (daemon, caller) = (self.daemon, &self.caller);
        let (_, uuid) = self.board()?;
        let (uid, term) = match word {
            LockWord::Release => return daemon.release(uuid, caller),
            LockWord::Force => return daemon.admin(caller).map(|admin| daemon.force(admin, uuid)),
            LockWord::Hog => (caller.user, Term::Hog),
            LockWord::For(span) => (caller.user, Term::Timed { until: self.arrived + span }),
            LockWord::Terminal => {
                let leader = caller.terminal.ok_or(Refusal::OtherNamespace)?;
                (caller.user, Term::Terminal { leader, audit: procfs::audit_session(leader.pid) })
            }
            LockWord::Process(pid) => {
                self.process(pid).map(|(uid, process)| (uid, Term::Process(process)))?
            }
        };
        self.acquire(uid, Want::Board(uuid.into()), term).map(drop)
    }

    /// The process that `pid N` names, and whose the hold is to be. Root may name anyone's.
    fn process(&self, pid: Option<u32>) -> Result<(Uid, ProcessId), Refusal> {
        let caller = &self.caller;
        let own = caller.process.ok_or(Refusal::OtherNamespace)?;
        let pid = match pid {
            Some(pid) if caller.inner_pid.is_none() => pid,
            Some(pid) if caller.inner_pid != Some(pid) => return Err(Refusal::OtherNamespace),
            _ => return Ok((caller.user, own)),
        };
        let missing = |_| Refusal::NoSuchProcess { pid };
        let status = procfs::status(pid).map_err(missing)?;
        let uid = match (caller.uid, status.uid) {
            (0, 0) => caller.user,
            (writer, owner) if writer == 0 || writer == owner => owner,
            _ => return Err(Refusal::NotYourProcess { pid }),
        };
        self.daemon.names.prepare(uid, self.arrived + NAME);
        Ok((uid, procfs::stat(status.tgid).map_err(missing)?.id))
    }

    fn request(&self, text: &str) -> Result<String, Refusal> {
        let count = values::count(text).map_err(Refusal::BadValue)?;
        let term = Term::Process(self.opener.ok_or(Refusal::OtherNamespace)?);
        let boards = self.acquire(self.caller.user, Want::Any(count), term)?;
        Ok(self.daemon.read(|view| {
            render::indexes(boards.iter().filter_map(|uuid| Some(view.board_by_uuid(uuid)?.index)))
        }))
    }

    fn acquire(&self, uid: Uid, want: Want, term: Term) -> Result<Vec<Uuid>, Refusal> {
        let hold = Hold { term, since: self.arrived, terminal: self.caller.terminal };
        self.daemon.acquire(Ask { uid, want, hold }, self.arrived + HAND_OVER)
    }
}
