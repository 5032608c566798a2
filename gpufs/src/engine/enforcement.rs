//! Keeping the device filter as the configuration and the ledger say.

use std::time::Duration;
use std::{io, thread};

use common::Uid;
use common::status::Mode;
use ledger::{Refusal, RequestId};

use super::Engine;
use super::diagnostics::Subject;
use super::transaction::Core;
use crate::enforce::{self, Access, AccessMap};
use crate::host::caller::Caller;
use crate::host::watch::Pinned;
use crate::host::{cgroup, subuids};

/// The filter is checked this often. Root can take it off, and systemd may make its cgroup anew.
const PATROL_PERIOD: Duration = Duration::from_secs(2);

const BLIND_TO_CONTAINERS: &str = "this kernel's device filter cannot tell whose a container is, and \
    goes by the uid inside it: run containers as root or as their own user, or upgrade the kernel";

pub fn patrol(engine: &'static Engine) -> ! {
    loop {
        thread::sleep(PATROL_PERIOD);
        subuids::reload();
        enforce(engine);
        super::remains::sweep(engine);
        super::slurm::follow(engine);
    }
}

/// Attaches, mends or removes the filter. One that cannot be kept right is taken off, since it would
/// keep owners from their boards.
pub(super) fn enforce(engine: &'static Engine) {
    let mut filter = engine.filter.lock();
    let (wanted, min_uid) = engine.config(|config| (config.enforce.clone(), config.login.min_uid));
    let (mut fault, mut has_containers) = (None, false);
    if wanted.mode == Mode::Deny {
        let mut slices = cgroup::slices();
        has_containers = !slices.is_empty();
        slices.extend(cgroup::engines());
        let map = access_map(&mut engine.core.lock(), slices);
        let installed = map.and_then(|map| filter.install(wanted.cgroup.as_deref(), &map, min_uid));
        fault = installed.err().map(not_in_force);
    }
    let in_force = wanted.mode == Mode::Deny && fault.is_none();
    let is_blind = in_force && has_containers && filter.goes_by_uid_alone;
    engine.diagnostics.warn(Subject::Containers, is_blind.then(|| BLIND_TO_CONTAINERS.into()));
    if !in_force && let Err(error) = filter.remove() {
        let stuck = format!(
            "the device filter cannot be removed, and may keep people from their boards: {error}"
        );
        fault = Some(fault.map_or(stuck.clone(), |fault| format!("{fault}; {stuck}")));
    }
    if engine.update(|ledger| ledger.set_filter(in_force, fault.clone())) {
        fault.inspect(|fault| log::warn!("{fault}"));
    }
}

fn access_map(
    Core { access, ledger, .. }: &mut Core,
    slices: Vec<(u64, Uid)>,
) -> io::Result<AccessMap> {
    let made = access.take().map_or_else(Access::new, Ok)?;
    let access = access.insert(made);
    access.set(ledger.node_access())?;
    access.set_slices(slices).map(|()| access.map())
}

/// Has the filter know a user's containers before the first of them starts.
pub(super) fn expect_containers(engine: &'static Engine, maker: Uid) {
    if engine.filter.lock().scope().is_some() {
        if let Err(error) = cgroup::make_slice(maker) {
            log::warn!("cannot make the slice for the containers of uid {maker}: {error}");
        }
        enforce(engine);
    }
}

/// Confines the caller to the boards that its request has got, and returns its new
/// `CUDA_VISIBLE_DEVICES` if there is a filter. Call this on the caller's lane.
pub fn confine(engine: &Engine, caller: &Caller, token: u64) -> Result<Option<String>, Refusal> {
    let job = caller.process.ok_or(Refusal::OtherNamespace)?;
    let (nodes, devices) = engine.read(|view| view.ledger.confinement(job, token))?;
    let Some(scope) = engine.filter.lock().scope() else { return Ok(None) };
    let (pinned, id) = (Pinned::open(job)?, RequestId { user: caller.uid, token });
    let own = engine.job_cgroups.path(job).ok_or_else(|| io::Error::other("it has no cgroup"));
    own.and_then(|own| enforce::confine(&pinned, &own, id, &nodes, &scope))
        .map(|()| Some(devices))
        .map_err(|error| Refusal::trouble("confine the job", error))
}

pub(super) fn not_in_force(error: io::Error) -> String {
    format!(
        "enforce.mode is deny, but the device filter is not in force, so anyone can open any \
         board: {error}"
    )
}
