//! Logins and logouts, through PAM or the shell hook.

use std::time::Duration;

use common::Uid;
use common::protocol::{Login, Session, ShellEnv, Welcome};
use ledger::{
    Asker, Exemption, HoldRequest, LoginRule, Refusal, Request, RequestId, Size, Tick, View, Want,
};

use super::transaction::Transaction;
use super::{Engine, requests};
use crate::host::caller::{Caller, LoginProcess};
use crate::host::peer::Peer;
use crate::host::watch::Pinned;
use crate::host::{self, procfs};

/// This is within the time for which the shell hook waits.
const PROMPT_TIMEOUT: Duration = Duration::from_millis(200);
/// No login waits longer than this, whatever its module asks for.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns the id of a login, if the peer may speak for its user.
pub fn id_of(peer: &Peer, &Session { uid, token }: &Session) -> Result<RequestId, Refusal> {
    match peer.uid {
        0 => Ok(RequestId { user: uid, token }),
        own if own == uid => Ok(RequestId { user: host::user_of(peer.pid, uid), token }),
        _ => Err(Refusal::SpeaksForAnother),
    }
}

pub fn login(
    engine: &'static Engine,
    peer: &mut Peer,
    login: &Login,
    arrived: Tick,
) -> Result<Welcome, Refusal> {
    let id = id_of(peer, &login.session)?;
    if peer.uid == 0 {
        engine.names.learn(id.user, &login.user);
    }
    let deadline = arrived + Duration::from_millis(login.wait_ms).min(LOGIN_TIMEOUT);
    serve(engine, id, deadline, || {
        let (process, pinned) = peer.as_login()?;
        let name = login.program.as_ref().map_or(process.name, common::text::escape);
        Ok((LoginProcess { name, ..process }, pinned))
    })
}

fn serve(
    engine: &'static Engine,
    id: RequestId,
    deadline: Tick,
    process: impl FnOnce() -> Result<(LoginProcess, Pinned), Refusal>,
) -> Result<Welcome, Refusal> {
    // An error would leave the variable unset, and with that every board in sight.
    let without_board = |refusal: Refusal| {
        let why = engine.explain(&refusal, Asker::Other);
        Ok(engine.read(|view| view.welcome_without_board(id.user, &why)))
    };
    match rule_for(engine, id.user, deadline) {
        Ok(LoginRule::Untouched(why)) => {
            return Ok(Welcome::Untouched { reason: why.sentence(id.user) });
        }
        // The user has chosen this, and needs no telling.
        Ok(LoginRule::Cpu) => {
            return Ok(Welcome::Export {
                devices: String::new(),
                uuids: Vec::new(),
                share: None,
                message: String::new(),
            });
        }
        Ok(LoginRule::Served | LoginRule::ServedInGroups(_)) => {
            engine.names.prepare(id.user, deadline)
        }
        Err(refusal) => return without_board(refusal),
    }
    let (process, pinned) = process()?;
    let hold = HoldRequest { size: size_for(engine, id.user, deadline), ..process.hold(id) };
    let (request, holder) = (Request { want: Want::Login, hold }, [pinned]);
    requests::learn_limits(engine, id.user, deadline);
    let refusal = requests::acquire_pinned(engine, &request, &holder, deadline).err();
    if matches!(
        refusal,
        Some(Refusal::TooFew { .. } | Refusal::OverLimit { .. } | Refusal::OverGroupLimit { .. })
    ) {
        remember(engine, &request.hold, &holder);
    }
    match refusal {
        Some(refusal) if refusal.is_about_user() => return without_board(refusal),
        Some(refusal @ Refusal::TooFew { .. }) => engine.diagnostics.count_refusal(refusal.fault()),
        Some(refusal) => return Err(refusal),
        None => {}
    }
    Ok(engine.read(|view| view.welcome(id)))
}

/// Returns how much of a board this user's logins get. If the user database does not say in time which
/// groups they are in, that is what everyone gets.
pub(super) fn size_for(engine: &Engine, user: Uid, deadline: Tick) -> Size {
    let policy = engine.read(|view| view.ledger.policy().shares.clone());
    let groups = Vec::from_iter(policy.login_groups.keys().cloned());
    if groups.is_empty() {
        return policy.login;
    }
    engine.names.prepare_identity(user, groups.clone(), deadline);
    policy.of_login(&engine.names.identity(user, groups).unwrap_or_default().groups)
}

/// Has a login that got no board given one later. If that cannot be arranged, it goes on without.
fn remember(engine: &'static Engine, hold: &HoldRequest, holder: &[Pinned]) {
    let mut transaction = Transaction::begin(engine, None);
    if let Some(proposal) = transaction.ledger.propose_boardless(hold) {
        let _ = transaction.commit(proposal, holder);
    }
}

/// Returns the rule for this user's logins, with the question of their groups settled.
pub(super) fn rule_for(engine: &Engine, user: Uid, deadline: Tick) -> Result<LoginRule, Refusal> {
    match engine.read(|view| view.ledger.login_rule(user)) {
        LoginRule::ServedInGroups(groups) => {
            match engine.names.is_member(user, &groups, deadline) {
                Some(true) => Ok(LoginRule::Served),
                Some(false) => Ok(LoginRule::Untouched(Exemption::NoGroup)),
                None => Err(Refusal::LookupStalled),
            }
        }
        rule => Ok(rule),
    }
}

/// Returns the boards of the caller's shell. `login` is the pid of a shell that PAM may not have
/// served, which then gets a board here.
pub fn shell_env(
    engine: &'static Engine,
    caller: &Caller,
    login: Option<u32>,
    arrived: Tick,
) -> Result<ShellEnv, Refusal> {
    let (user, shell, deadline) = (caller.user, caller.shell(), arrived + PROMPT_TIMEOUT);
    // After su or sudo the login is someone else's, and no board comes with it.
    let unserved = login.filter(|pid| {
        shell.ancestors.contains(pid)
            && procfs::login_uid(*pid).is_none_or(|who| who == user)
            && !engine.read(|view| view.ledger.has_login(&shell))
    });
    let serve = |pid: u32| {
        serve(engine, RequestId { user, token: pid.into() }, deadline, || {
            let process = LoginProcess::read(pid)?;
            Pinned::open(process.id).map(|pinned| (process, pinned))
        })
    };
    let message = match unserved.map(serve).transpose()? {
        Some(Welcome::Export { message, .. }) => Some(message).filter(|it| !it.is_empty()),
        Some(Welcome::Untouched { .. }) | None => None,
    };
    let (devices, share, no_driver, uuids) = engine.read(|View { ledger, .. }| {
        let boards = ledger.shell_boards(&shell);
        (
            ledger.devices_in_shell(user, &boards),
            ledger.share_in_shell(user, &boards),
            ledger.driver_fault(),
            boards,
        )
    });
    // With no board, the variable is as the module would leave it.
    match no_driver {
        _ if !uuids.is_empty() => Ok(ShellEnv { devices: Some(devices), uuids, share, message }),
        Some(why) => Err(Refusal::NoDriver(why)),
        None => {
            let is_served = !matches!(rule_for(engine, user, deadline)?, LoginRule::Untouched(_));
            Ok(ShellEnv { devices: is_served.then_some(devices), uuids, share, message })
        }
    }
}

/// `done` is called under the lock as soon as the hold has ended, and must not wait. The caller has no
/// need of what follows, since its own exit would end the hold too.
pub fn logout<T>(engine: &'static Engine, id: RequestId, done: impl FnOnce() -> T) -> T {
    engine.update(|ledger| {
        ledger.logout(id);
        done()
    })
}

/// This is for a program that closes a session on another PAM handle than it opened it on.
pub fn logout_newest(engine: &'static Engine, peer: &Peer, uid: Uid) -> Result<(), Refusal> {
    let user = id_of(peer, &Session { uid, token: 0 })?.user;
    engine.update(|ledger| ledger.logout_newest(peer.pid, user));
    Ok(())
}
