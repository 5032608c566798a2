//! Which boards belong in a shell's `CUDA_VISIBLE_DEVICES`, and telling shells when that changes.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

use common::Uid;
use common::status::HoldKind;

use crate::clock::Tick;
use crate::ledger::{Board, Hold, Ledger, ProcessId, Term, Trail, Uuid};
use crate::process::caller::Caller;
use crate::process::procfs;
use crate::view::View;

pub struct Shell {
    uid: Uid,
    terminal: Option<ProcessId>,
    audit: Option<u32>,
    ancestors: Vec<u32>,
}

impl Shell {
    pub fn of(caller: &Caller) -> Self {
        let audit = caller.process.and_then(|process| procfs::audit_session(process.pid));
        Shell { uid: caller.user, terminal: caller.terminal, audit, ancestors: caller.ancestors() }
    }

    pub fn descends_from(&self, pid: u32) -> bool {
        self.ancestors.contains(&pid)
    }

    fn owned<'a>(&self, ledger: &'a Ledger) -> impl Iterator<Item = (&'a Uuid, &'a Board)> {
        ledger.boards().filter(|(_, board)| board.owner() == Some(self.uid))
    }

    /// The board and the token of the login that this shell was started in, if that is still open.
    pub fn own_login<'a>(&self, ledger: &'a Ledger) -> Option<(&'a Uuid, u64)> {
        let ours = |hold: &Hold| match hold.term {
            Term::Login { process, token, audit } => (self.descends_from(process.pid)
                || (audit.is_some() && audit == self.audit))
                .then_some(token),
            _ => None,
        };
        self.owned(ledger)
            .find_map(|(uuid, board)| Some((uuid, board.holds().iter().find_map(ours)?)))
    }

    /// A tmux pane outlives its login. It keeps that login's board while its user has it, and
    /// otherwise goes by their newest login, or by a board that lingers for them.
    fn login<'a>(&self, ledger: &'a Ledger) -> Option<&'a Uuid> {
        let left_by_ours = |board: &Board| {
            let ours = |trail: &Trail| matches!(trail, Trail::Login { audit, .. } if audit.is_some() && *audit == self.audit);
            board.tenure.iter().flat_map(|tenure| &tenure.trails).any(ours)
        };
        let newest_login = |board: &Board| {
            let logins = board.holds().iter().filter(|hold| hold.term.kind() == HoldKind::Login);
            logins.map(|hold| hold.since).max()
        };
        let has_trails =
            |board: &Board| board.tenure.as_ref().is_some_and(|t| !t.trails.is_empty());
        let candidates =
            self.owned(ledger).filter(|(_, b)| has_trails(b) || newest_login(b).is_some());
        let best = candidates.max_by_key(|(_, board)| (left_by_ours(board), newest_login(board)));
        self.own_login(ledger).map(|(uuid, _)| uuid).or(best.map(|(uuid, _)| uuid))
    }

    /// Its login's board and those that were locked from its terminal, by index.
    pub fn boards(&self, ledger: &Ledger) -> Vec<Uuid> {
        let login = self.login(ledger);
        let locked_here = |hold: &Hold| {
            hold.terminal.is_some()
                && hold.terminal == self.terminal
                && hold.term.kind() != HoldKind::Process
        };
        let mut boards: Vec<_> = (self.owned(ledger))
            .filter(|(uuid, board)| login == Some(uuid) || board.holds().iter().any(locked_here))
            .collect();
        boards.sort_by_key(|(_, board)| board.index);
        boards.into_iter().map(|(uuid, _)| uuid.clone()).collect()
    }
}

/// The files that [`common::STAMPS`] describes. Jobs change none of them, so a sweep makes nobody's
/// prompt start a process.
pub struct Stamps {
    dir: PathBuf,
    /// In every stamp, so that shells which found no daemon ask the next one.
    started: Tick,
    written: HashMap<Uid, Option<u64>>,
    /// What all the stamps were last made with, unless something else may have changed since.
    current: Option<(bool, bool)>,
}

impl Stamps {
    pub fn open(runtime_dir: &Path, started: Tick) -> io::Result<Self> {
        let dir = runtime_dir.join(common::STAMPS);
        fs::create_dir_all(&dir)?;
        let uids =
            fs::read_dir(&dir)?.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok());
        Ok(Stamps { written: uids.map(|uid| (uid, None)).collect(), dir, started, current: None })
    }

    /// Holds, boards or preferences have changed.
    pub fn mark(&mut self) {
        self.current = None;
    }

    pub fn sync(&mut self, view: View<'_>) {
        let machine = view.machine;
        let (by_uuid, no_driver) = (view.exports_uuids(), machine.driver_fault().is_some());
        if self.current.replace((by_uuid, no_driver)) == Some((by_uuid, no_driver)) {
            return;
        }
        let known = self.written.keys().chain(machine.prefs.keys());
        let mut hashers: HashMap<Uid, DefaultHasher> =
            known.map(|uid| (*uid, DefaultHasher::new())).collect();
        for (uuid, board) in machine.ledger.boards() {
            let Some(tenure) = &board.tenure else { continue };
            if tenure.shell_mark().is_some() || !tenure.trails.is_empty() {
                (uuid, board.index, by_uuid, tenure.shell_mark(), tenure.trails.len())
                    .hash(hashers.entry(tenure.uid).or_default());
            }
        }
        for (uid, mut hasher) in hashers {
            (self.started, no_driver, machine.prefs.get(&uid).map(|prefs| prefs.login))
                .hash(&mut hasher);
            let stamp = Some(hasher.finish());
            // In place and of one length: it then takes no new room, even on a full file system.
            if self.written.get(&uid) != Some(&stamp) {
                match self.write(uid, hasher.finish()) {
                    Ok(()) => drop(self.written.insert(uid, stamp)),
                    Err(_) => self.mark(),
                }
            }
        }
    }

    fn write(&self, uid: Uid, stamp: u64) -> io::Result<()> {
        use io::Write;
        let mut file = fs::File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.dir.join(uid.to_string()))?;
        file.write_all(format!("{stamp:016x}\n").as_bytes())
    }
}
