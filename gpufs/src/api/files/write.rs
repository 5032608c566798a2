//! What a write to each file does.

use common::Index;
use common::text::quote;
use ledger::{
    BoardRequest, HAND_OVER_TIMEOUT, HoldRequest, ProcessId, Refusal, Request, Size, Term, Tick,
    Uuid, Want,
};

use super::render;
use super::table::{Accepts, BOARD_FILES, File};
use super::values::{self, LockWord};
use crate::engine::{Engine, NAME_TIMEOUT, admin, requests};
use crate::host::caller::Caller;
use crate::host::clock;

pub struct Write<'a> {
    pub engine: &'static Engine,
    /// The board that had the index when the file was opened. It has no UUID if it has never answered.
    pub board: Option<&'a (Index, Option<Uuid>)>,
    /// The process that opened the file.
    pub opener: Option<ProcessId>,
    pub caller: Caller,
    pub arrived: Tick,
}

impl Write<'_> {
    /// Carries out the write. A write to `request` returns an answer, to be read back.
    pub fn perform(&self, accepts: Accepts, text: &str) -> Result<Option<String>, Refusal> {
        let (engine, caller) = (self.engine, &self.caller);
        match accepts {
            Accepts::Nothing => unreachable!("such a file is not opened for writing"),
            Accepts::Request => return self.request(values::count(text)?).map(Some),
            Accepts::Lock => self.lock(values::sized_lock(text)?)?,
            Accepts::Blocked => {
                let (by, on) = (admin::check(engine, caller)?, values::switch(text)?);
                admin::block(engine, by, self.board()?, on)?;
            }
            Accepts::Setting(parse) => {
                let (by, change) = (admin::check(engine, caller)?, parse(text)?);
                admin::set(engine, by, self.board()?, change, self.arrived)?;
            }
        }
        Ok(None)
    }

    fn board(&self) -> Result<(Index, &str), Refusal> {
        let (index, uuid) = self.board.expect("only a board's files ask");
        Ok((*index, uuid.as_deref().ok_or(Refusal::Lost { board: *index })?))
    }

    fn lock(&self, (size, word): (Size, LockWord)) -> Result<(), Refusal> {
        let Write { engine, caller, arrived, .. } = *self;
        let (_, uuid) = self.board()?;
        let hold = match word {
            LockWord::Release => return requests::release(engine, &caller, uuid),
            LockWord::Force => {
                return admin::check(engine, &caller).map(|by| admin::force(engine, by, uuid));
            }
            LockWord::Hog => caller.hold(Term::Hog, arrived),
            LockWord::For(span) => caller.hold(Term::Timed { until: arrived + span }, arrived),
            LockWord::Terminal => caller.hold(caller.terminal_term()?, arrived),
            LockWord::Process(pid) => caller.hold_for_process(pid, arrived)?,
        };
        self.acquire(Want::Board(uuid.into()), HoldRequest { size, ..hold }).map(drop)
    }

    fn request(&self, count: u32) -> Result<String, Refusal> {
        let term = Term::Process(self.opener.ok_or(Refusal::OtherNamespace)?);
        let boards = self
            .acquire(Want::Any(BoardRequest::any(count)), self.caller.hold(term, self.arrived))?;
        Ok(render::indexes(&self.engine.read(|view| view.ledger.indexes(&boards))))
    }

    fn acquire(&self, want: Want, hold: HoldRequest) -> Result<Vec<Uuid>, Refusal> {
        // The name is looked up first, so that the board's `owner` shows it straight after the write.
        self.engine.names.prepare(hold.user, self.arrived + NAME_TIMEOUT);
        requests::acquire(self.engine, &Request { want, hold }, self.arrived + HAND_OVER_TIMEOUT)
    }
}

/// This is `gpulock set`, which names the settings' files. Every value is read before any is written.
pub fn set(
    engine: &'static Engine,
    caller: Caller,
    board: &str,
    changes: &[(String, String)],
) -> Result<(), Refusal> {
    let settable = |file: &&File| matches!(file.accepts, Accepts::Setting(_) | Accepts::Blocked);
    let parse = |(key, value): &(String, String)| {
        let name = key.to_lowercase().replace('-', "_");
        let Some(file) = BOARD_FILES.iter().filter(settable).find(|file| file.name == name) else {
            let names: Vec<_> = BOARD_FILES.iter().filter(settable).map(|file| file.name).collect();
            let why = format!("{} is not one of the settings {}", quote(key), names.join(", "));
            return Err(Refusal::BadValue(why));
        };
        let text = values::normalize(value.as_bytes())?;
        match file.accepts {
            Accepts::Setting(parse) => parse(&text).map(drop),
            _ => values::switch(&text).map(drop),
        }
        .map_or_else(|why| Err(Refusal::BadValue(format!("{name}: {why}"))), |()| Ok((file, text)))
    };
    let changes: Vec<_> = changes.iter().map(parse).collect::<Result<_, _>>()?;
    let board =
        engine.read(|view| view.ledger.find_board(board).map(|(i, uuid)| (i, Some(uuid))))?;
    for (done, (file, text)) in changes.iter().enumerate() {
        let write =
            Write { engine, board: Some(&board), opener: None, caller, arrived: clock::now() };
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
