//! Logins and logouts, through PAM or the shell hook.

use std::time::Duration;

use common::protocol::{Login, Session, ShellEnv, Welcome};
use common::{Index, Uid};

use super::Daemon;
use crate::clock::Tick;
use crate::greeting;
use crate::ledger::{Ask, Ending, Hold, Term, Want};
use crate::names::{FRESH_GROUPS, Membership};
use crate::process::caller::Caller;
use crate::process::procfs;
use crate::refusal::Refusal;
use crate::shell::Shell;

/// Within the time for which the shell hook waits.
const PROMPT_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// The other end of a connection, as the kernel names it.
#[derive(Debug, Clone, Copy)]
pub struct Peer {
    pub uid: Uid,
    pub pid: u32,
}

impl Peer {
    fn may_speak_for(self, uid: Uid) -> Result<(), Refusal> {
        if self.uid == 0 || self.uid == uid { Ok(()) } else { Err(Refusal::SpeaksForAnother) }
    }
}

impl Daemon {
    pub fn login(
        &'static self,
        peer: Peer,
        login: &Login,
        arrived: Tick,
    ) -> Result<Welcome, Refusal> {
        peer.may_speak_for(login.session.uid)?;
        let Session { uid, token } = login.session;
        let deadline = arrived + Duration::from_millis(login.wait_ms).min(LONGEST_WAIT);
        match self.exemption(uid, deadline) {
            Ok(None) => {}
            Ok(Some(reason)) => return Ok(Welcome::Untouched { reason }),
            // An error would leave the variable unset, and with that every board in sight.
            Err(refusal) => return Ok(self.without_board(&refusal)),
        }
        match peer.uid {
            0 => self.names.learn(uid, &login.user),
            _ => self.names.prepare(uid, deadline),
        }

        let (stat, program) = procfs::named_stat(peer.pid).map_err(|_| Refusal::OtherNamespace)?;
        // Without pam_loginuid before us, the audit session is whichever sshd itself was started in.
        let audit = procfs::audit_session(peer.pid);
        let audit = audit.filter(|_| audit != procfs::audit_session(stat.parent));
        let program = login.program.as_ref().map_or(program, common::text::escape);
        let term = Term::Login { process: stat.id, token, audit };
        let ask = Ask {
            uid,
            want: Want::Login,
            hold: Hold::new(term, arrived, None).for_program(&program),
        };
        let boards = match self.acquire(ask, deadline) {
            Err(
                refusal
                @ (Refusal::OverLimit { .. } | Refusal::LookupStalled | Refusal::TooMany(_)),
            ) => return Ok(self.without_board(&refusal)),
            Err(refusal @ Refusal::TooFew { .. }) => {
                self.count_refusal(refusal.fault());
                Vec::new()
            }
            outcome => outcome?,
        };
        Ok(self.read(|view| greeting::welcome(view, &boards)))
    }

    fn without_board(&self, refusal: &Refusal) -> Welcome {
        let why = self.explain(refusal);
        self.read(|view| greeting::refused(view, &why))
    }

    /// The boards of the caller's shell. With `login`, a shell that PAM has not served gets one.
    pub fn shell_env(
        &'static self,
        caller: &Caller,
        login: Option<u32>,
        arrived: Tick,
    ) -> Result<ShellEnv, Refusal> {
        let (uid, shell) = (caller.user, Shell::of(caller));
        let unserved = login.filter(|pid| {
            // After su or sudo the login is someone else's, and no board comes with it.
            shell.descends_from(*pid)
                && procfs::login_uid(*pid).is_none_or(|who| who == uid)
                && self.read(|view| shell.own_login(&view.machine.ledger).is_none())
        });
        let mut message = None;
        if let Some(pid) = unserved {
            let session = Session { uid, token: pid.into() };
            let login = Login {
                session,
                user: self.names.user(uid),
                wait_ms: PROMPT_WAIT.as_millis() as u64,
                program: None,
            };
            if let Welcome::Export { message: told, .. } =
                self.login(Peer { uid, pid }, &login, arrived)?
            {
                message = Some(told);
            }
        }
        let (devices, no_driver) = self.read(|view| {
            (view.devices(&shell.boards(&view.machine.ledger)), view.machine.driver_fault())
        });
        // With no board, the variable is as the module would leave it.
        match no_driver.filter(|_| devices.is_empty()) {
            Some(why) => Err(Refusal::NoDriver(why)),
            None if devices.is_empty() && self.exemption(uid, arrived + PROMPT_WAIT)?.is_some() => {
                Ok(ShellEnv { devices: None, message })
            }
            None => Ok(ShellEnv { devices: Some(devices), message }),
        }
    }

    /// Ends the hold of the login that the caller is in, and gives its board.
    pub(super) fn give_up_login(&'static self, caller: &Caller) -> Option<Index> {
        let shell = Shell::of(caller);
        self.update(|core, now| {
            let ledger = &mut core.machine.ledger;
            let (uuid, token) = shell.own_login(ledger)?;
            let index = ledger.board(uuid)?.index;
            ledger.end_request(caller.user, token, Ending::Released, now);
            Some(index)
        })
    }

    /// Why this user's logins are left alone, if they are.
    fn exemption(&self, uid: Uid, deadline: Tick) -> Result<Option<String>, Refusal> {
        if self.read(|view| view.machine.prefs.get(&uid).is_some_and(|prefs| !prefs.login)) {
            return Ok(Some(format!("uid {uid} has set login=off")));
        }
        let login = self.read(|view| view.machine.config.login.clone());
        if uid < login.min_uid {
            return Ok(Some(format!("uid {uid} is below login.min_uid")));
        }
        if login.groups.is_empty() {
            return Ok(None);
        }
        let earlier = self.names.was_member(uid, &login.groups);
        let deadline = earlier.map_or(deadline, |_| deadline.min(Tick::now() + FRESH_GROUPS));
        // Someone who is logging in exists, so "no such user" is the database's failure too, and
        // so may "no such group" be. Taken for a no, either would leave the login untouched.
        let outside = match self.names.membership(uid, &login.groups, deadline) {
            Some(Membership::Member(member)) => !member,
            _ => !earlier.ok_or(Refusal::LookupStalled)?,
        };
        Ok(outside.then(|| format!("uid {uid} is in none of login.groups")))
    }

    pub fn logout_newest(&'static self, peer: Peer, uid: Uid) -> Result<(), Refusal> {
        peer.may_speak_for(uid)?;
        self.update(|core, now| {
            let ledger = &mut core.machine.ledger;
            if let Some(token) = ledger.newest_login_by(peer.pid, uid) {
                ledger.end_request(uid, token, Ending::Logout, now);
            }
        });
        Ok(())
    }

    /// `done` is called under the lock as soon as the hold has ended, and must not wait. The caller has
    /// no need of what follows: its own exit would end the hold too.
    pub fn logout(
        &'static self,
        peer: Peer,
        session: &Session,
        why: Ending,
        done: impl FnOnce(),
    ) -> Result<(), Refusal> {
        peer.may_speak_for(session.uid)?;
        self.update(|core, now| {
            core.machine.ledger.end_request(session.uid, session.token, why, now);
            done();
        });
        Ok(())
    }
}
