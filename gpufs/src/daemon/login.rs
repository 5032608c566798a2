//! Logins and logouts.

use std::time::Duration;

use common::Uid;
use common::protocol::{Login, Session, Welcome};

use super::Daemon;
use crate::clock::Tick;
use crate::greeting;
use crate::ledger::{Ask, Ending, Hold, Term, Want};
use crate::names::Membership;
use crate::process::procfs;
use crate::refusal::Refusal;

const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// How long a login waits for its groups when an earlier answer could serve.
const FRESH_GROUPS: Duration = Duration::from_millis(50);

/// The other end of a connection, as the kernel names it.
#[derive(Debug, Clone, Copy)]
pub struct Peer {
    pub uid: Uid,
    pub pid: u32,
}

impl Peer {
    fn may_speak_for(self, session: &Session) -> Result<(), Refusal> {
        if self.uid == 0 || self.uid == session.uid {
            Ok(())
        } else {
            Err(Refusal::SpeaksForAnother)
        }
    }
}

impl Daemon {
    pub fn login(
        &'static self,
        peer: Peer,
        login: &Login,
        arrived: Tick,
    ) -> Result<Welcome, Refusal> {
        peer.may_speak_for(&login.session)?;
        let Session { uid, token } = login.session;
        let deadline = arrived + Duration::from_millis(login.wait_ms).min(LONGEST_WAIT);
        if let Some(reason) = self.exemption(uid, deadline)? {
            return Ok(Welcome::Untouched { reason });
        }
        match peer.uid {
            0 => self.names.learn(uid, &login.user),
            _ => self.names.prepare(uid, deadline),
        }

        let stat = procfs::stat(peer.pid).map_err(|_| Refusal::OtherNamespace)?;
        // Without pam_loginuid before us, the audit session is whichever sshd itself was started in.
        let audit = procfs::audit_session(peer.pid);
        let audit = audit.filter(|_| audit != procfs::audit_session(stat.parent));
        let term = Term::Login { process: stat.id, token, audit };
        let ask =
            Ask { uid, want: Want::Login, hold: Hold { term, since: arrived, terminal: None } };
        let boards = match self.acquire(ask, deadline) {
            Err(Refusal::TooFew { .. } | Refusal::TooMany(_)) => Vec::new(),
            outcome => outcome?,
        };
        Ok(self.read(|view| {
            match boards.first().and_then(|id| Some((view.board_by_uuid(id)?, id))) {
                Some((board, uuid)) => greeting::assigned(board, uuid),
                None => greeting::nothing(view, &self.launch.mount),
            }
        }))
    }

    /// Why this user's logins are left alone, if they are.
    fn exemption(&self, uid: Uid, deadline: Tick) -> Result<Option<String>, Refusal> {
        let login = self.read(|view| view.machine.config.login.clone());
        if uid < login.min_uid {
            return Ok(Some(format!("uid {uid} is below login.min_uid")));
        }
        if login.groups.is_empty() {
            return Ok(None);
        }
        let earlier = self.names.was_member(uid, &login.groups);
        let deadline = earlier.map_or(deadline, |_| deadline.min(Tick::now() + FRESH_GROUPS));
        // Someone who is logging in exists, so "no such user" is the database's failure too. Taken
        // for a no, it would leave the login untouched, with every board in sight.
        let outside = match self.names.membership(uid, &login.groups, deadline) {
            Some(Membership::Member(member)) => !member,
            _ => !earlier.ok_or(Refusal::LookupStalled)?,
        };
        Ok(outside.then(|| format!("uid {uid} is in none of login.groups")))
    }

    pub fn logout(
        &'static self,
        peer: Peer,
        session: &Session,
        why: Ending,
    ) -> Result<(), Refusal> {
        peer.may_speak_for(session)?;
        self.update(|core, now| {
            core.machine.ledger.end_login(session.uid, session.token, why, now)
        });
        Ok(())
    }
}
