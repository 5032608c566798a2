//! What a write to each file does.

use common::text::quote;
use common::{Index, Uid};

use super::render;
use super::table::{Accepts, BOARD_FILES, File};
use super::values::{self, LockWord};
use crate::clock::Tick;
use crate::daemon::{Daemon, HAND_OVER, NAME};
use crate::ledger::{Ask, Hold, Job, ProcessId, Scope, Term, Uuid, Want};
use crate::process::caller::Caller;
use crate::refusal::Refusal;
use crate::select;

pub struct Write<'a> {
    pub daemon: &'static Daemon,
    /// The board that had the index when the file was opened; no UUID if it has never answered.
    pub board: Option<&'a (Index, Option<Uuid>)>,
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

    fn board(&self) -> Result<(Index, &str), Refusal> {
        let (index, uuid) = self.board.expect("only a board's files ask");
        Ok((*index, uuid.as_deref().ok_or(Refusal::Lost { board: *index })?))
    }

    fn lock(&self, word: LockWord) -> Result<(), Refusal> {
        let (daemon, caller) = (self.daemon, &self.caller);
        let (_, uuid) = self.board()?;
        let (uid, term) = match word {
            LockWord::Release => return daemon.release(uuid, caller, Scope::Written).map(drop),
            LockWord::Force => {
                return daemon.admin(caller).map(|admin| daemon.force(&admin, uuid)).map(drop);
            }
            LockWord::Hog => (caller.user, Term::Hog),
            LockWord::For(span) => (caller.user, Term::Timed { until: self.arrived + span }),
            LockWord::Terminal => (caller.user, caller.terminal_term()?),
            LockWord::Process(pid) => {
                caller.named_process(pid).map(|(uid, process)| (uid, Term::Process(process)))?
            }
        };
        daemon.names.prepare(uid, self.arrived + NAME);
        self.acquire(uid, Want::Board(uuid.into()), term).map(drop)
    }

    fn request(&self, text: &str) -> Result<String, Refusal> {
        let count = values::count(text).map_err(Refusal::BadValue)?;
        let term = Term::Process(self.opener.ok_or(Refusal::OtherNamespace)?);
        let boards = self.acquire(self.caller.user, Want::Any(Job::any(count)), term)?;
        Ok(render::indexes(&self.daemon.read(|view| view.indexes(&boards))))
    }

    fn acquire(&self, uid: Uid, want: Want, term: Term) -> Result<Vec<Uuid>, Refusal> {
        let hold = Hold::new(term, self.arrived, self.caller.terminal)
            .for_program(&self.caller.program_of(term));
        self.daemon.acquire(Ask { uid, want, hold }, self.arrived + HAND_OVER)
    }
}

/// `gpulock set`: the settings files by name. Every value is read before any is written.
pub fn set(
    daemon: &'static Daemon,
    caller: Caller,
    board: &str,
    changes: &[(String, String)],
) -> Result<(), Refusal> {
    let settable = |file: &&File| matches!(file.accepts, Accepts::Setting(_) | Accepts::Blocked);
    let parse = |(key, value): &(String, String)| {
        let name = key.to_lowercase().replace('-', "_");
        let Some(file) = BOARD_FILES.iter().filter(settable).find(|file| file.name == name) else {
            let names: Vec<_> = BOARD_FILES.iter().filter(settable).map(|file| file.name).collect();
            return Err(format!("{} is not one of the settings {}", quote(key), names.join(", ")));
        };
        let text = values::normalize(value.as_bytes())?;
        match file.accepts {
            Accepts::Setting(parse) => parse(&text).map(drop),
            _ => values::switch(&text).map(drop),
        }
        .map_or_else(|why| Err(format!("{name}: {why}")), |()| Ok((file, text)))
    };
    let changes: Vec<_> =
        changes.iter().map(parse).collect::<Result<_, _>>().map_err(Refusal::BadValue)?;
    let board = daemon.read(|view| select::board(view, board).map(|(i, uuid)| (i, Some(uuid))))?;
    for (done, (file, text)) in changes.iter().enumerate() {
        let write =
            Write { daemon, board: Some(&board), opener: None, caller, arrived: Tick::now() };
        write.perform(file.accepts, text).map_err(|refusal| match done {
            0 => refusal,
            _ => Refusal::After {
                done: changes[..done].iter().map(|(f, _)| f.name).collect(),
                refusal: refusal.into(),
            },
        })?;
    }
    Ok(())
}
