//! Keeping the device filter as the configuration and the ledger say.

use std::io;
use std::thread;
use std::time::Duration;

use common::status::Mode;

use super::{Core, Daemon};
use crate::config::Export;
use crate::events::Event;
use crate::filter::{Access, AccessMap};
use crate::ledger::{Term, Uuid};
use crate::machine::ENFORCE;
use crate::process::caller::Caller;
use crate::process::watch::Pinned;
use crate::refusal::Refusal;
use crate::subuids;

/// Anyone with root can take the program off, and systemd may make its cgroup anew.
const PATROL: Duration = Duration::from_secs(2);

impl Core {
    /// Gives each board's nodes to its owner, and to nobody else.
    pub(super) fn update_access(&mut self) -> io::Result<()> {
        let (Some(access), machine) = (&mut self.access, &self.machine) else { return Ok(()) };
        let owned = machine.ledger.boards().filter_map(|(_, b)| Some((b.index, b.owner()?)));
        access
            .set(owned.flat_map(|(index, uid)| machine.nodes(index).iter().map(move |n| (*n, uid))))
    }

    fn access_map(&mut self) -> io::Result<AccessMap> {
        let access = self.access.take().map_or_else(Access::new, Ok)?;
        let map = self.access.insert(access).map();
        self.update_access().map(|()| map)
    }
}

impl Daemon {
    pub fn patrol(&'static self) -> ! {
        loop {
            thread::sleep(PATROL);
            self.enforce();
            self.jobs.sweep();
            subuids::reload();
        }
    }

    /// Attaches, mends or removes the filter. One that cannot be kept right is taken off, since it
    /// would keep owners from their boards.
    pub(super) fn enforce(&'static self) {
        let mut filter = self.filter.lock();
        let (wanted, min_uid) = self
            .read(|view| (view.machine.config.enforce.clone(), view.machine.config.login.min_uid));
        let mut fault = None;
        if wanted.mode == Mode::Deny {
            let map = self.core.lock().access_map();
            let installed =
                map.and_then(|map| filter.install(wanted.cgroup.as_deref(), &map, min_uid));
            fault = installed.err().map(not_in_force);
        }
        let denying = wanted.mode == Mode::Deny && fault.is_none();
        if !denying && let Err(error) = filter.remove() {
            let stuck = format!(
                "the device filter cannot be removed, and may keep people from their boards: {error}"
            );
            fault = Some(fault.map_or(stuck.clone(), |fault| format!("{fault}; {stuck}")));
        }
        let unchanged = |view: crate::view::View<'_>| {
            (view.machine.denying, view.machine.warnings.get(ENFORCE)) == (denying, fault.as_ref())
        };
        if !self.read(unchanged) {
            self.update(|core, _| self.set_denying(core, denying, fault));
        }
    }

    pub(super) fn set_denying(&self, core: &mut Core, denying: bool, error: Option<String>) {
        core.machine.denying = denying;
        core.machine.warn(ENFORCE, error.clone());
        let event = Event::Enforcement { mode: core.machine.enforcement(), error };
        self.announce(&mut core.machine, event, None, None);
    }

    /// Returns the job's new `CUDA_VISIBLE_DEVICES`, if any. Call it on the caller's lane.
    pub fn confine(&self, caller: &Caller, token: u64) -> Result<Option<String>, Refusal> {
        let job = caller.process.ok_or(Refusal::OtherNamespace)?;
        let (nodes, devices) = self.read(|view| {
            let its_own = |hold: &crate::ledger::Hold| {
                hold.term == Term::Process(job) && hold.token == Some(token)
            };
            let held = view.machine.ledger.boards().filter(|(_, b)| b.holds().iter().any(its_own));
            let mut boards: Vec<_> =
                held.map(|(uuid, board)| (board.index, uuid.clone())).collect();
            boards.sort();
            let nodes: Vec<_> =
                boards.iter().flat_map(|(index, _)| view.machine.nodes(*index)).copied().collect();
            let by_uuid = view.machine.config.boards.export == Export::Uuid
                || boards.iter().any(|(index, _)| index.is_instance());
            let name = |(ordinal, (_, uuid)): (usize, (_, Uuid))| {
                if by_uuid { uuid } else { ordinal.to_string() }
            };
            (nodes, boards.into_iter().enumerate().map(name).collect::<Vec<_>>().join(","))
        });
        if nodes.is_empty() {
            return Err(Refusal::BadValue("There is no such job".into()));
        }
        let (job, scope) = (Pinned::open(job)?, self.filter.lock().scope());
        match scope {
            Some(scope) => self.jobs.confine(&job, token, &nodes, &scope).map(|()| Some(devices)),
            None => self.jobs.set_free(&job).map(|()| None),
        }
        .map_err(|error| Refusal::trouble("confine the job", error))
    }
}

pub(super) fn not_in_force(error: io::Error) -> String {
    format!(
        "enforce.mode is deny, but the device filter is not in force, so anyone can open any board: {error}"
    )
}
