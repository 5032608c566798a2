//! Logins that are open and have no board.

use std::collections::BTreeMap;

use common::Uid;
use serde::{Deserialize, Serialize};

use super::{Change, HoldRequest, Outbox, RequestId, Tick, Uuid};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoardlessLogin {
    /// This is the hold that the login would get. It arrived when the login began, or first had a board.
    pub hold: HoldRequest,
    /// This is `None` for a login that has never had a board.
    pub lost: Option<LostBoard>,
}

/// A board that was reclaimed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostBoard {
    pub board: Uuid,
    pub idle_since: Option<Tick>,
}

/// Every change passes through here, and so is stored.
#[derive(Debug, Clone, Default)]
pub(crate) struct BoardlessLogins(pub BTreeMap<RequestId, BoardlessLogin>);

impl BoardlessLogins {
    pub fn of(&self, user: Uid) -> impl Iterator<Item = (&RequestId, &BoardlessLogin)> {
        self.0.range(RequestId { user, token: 0 }..=RequestId { user, token: u64::MAX })
    }

    pub fn add(&mut self, id: RequestId, login: BoardlessLogin, outbox: &mut Outbox) {
        outbox.changes.push(Change::BoardlessLogin(id, Some(login.clone())));
        self.0.insert(id, login);
    }

    pub fn remove(&mut self, id: RequestId, outbox: &mut Outbox) -> Option<BoardlessLogin> {
        let login = self.0.remove(&id)?;
        outbox.changes.push(Change::BoardlessLogin(id, None));
        outbox.let_go.extend(login.hold.term.process());
        Some(login)
    }
}
