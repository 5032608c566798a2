//! Asking gpulock's daemon, and keeping track of the holds of containers that have yet to start.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use common::container::{Admit, Admitted, Client};
use common::protocol::Request;
use common::{DEFAULT_SOCKET, client};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::failure::Failure;

const TIMEOUT: Duration = Duration::from_secs(10);
/// A daemon that does not answer is asked again this often.
pub const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// Boards are kept this long for a container that is made, or is about to be restarted.
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn ask<T: DeserializeOwned + Send + 'static>(request: Request) -> Result<T, Failure> {
    let call =
        move || client::call_with_retry(DEFAULT_SOCKET.as_ref(), TIMEOUT, |_| request.clone());
    Ok(tokio::task::spawn_blocking(call).await.map_err(std::io::Error::from)??)
}

/// Tokens come from the clock, which may not have moved since the last one.
pub fn new_token() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    loop {
        let token = client::new_token();
        if LAST.swap(token, Ordering::Relaxed) != token {
            return token;
        }
    }
}

/// The holds of a container that has no process yet. Dropping this ends them, unless they have one by then.
pub struct Pending {
    token: u64,
    pub client: Option<Client>,
    /// Docker has started the container, and only the daemon has yet to hear of that.
    pub has_started: bool,
    is_bound: bool,
}

impl Pending {
    pub async fn admit(asked: Admit) -> Result<Option<(Pending, Admitted)>, Failure> {
        let pending = Pending {
            token: asked.token,
            client: asked.client,
            has_started: false,
            is_bound: false,
        };
        let admitted: Option<Admitted> = ask(Request::AdmitContainer(asked)).await?;
        Ok(admitted.map(|admitted| (pending, admitted)))
    }

    pub async fn bind(&mut self, pid: u32, name: &str) -> Result<(), Failure> {
        self.has_started = true;
        ask::<()>(Request::ContainerStarted { token: self.token, pid, name: name.into() }).await?;
        self.is_bound = true;
        Ok(())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let token = self.token;
        let release = async move {
            while ask::<()>(Request::DropContainer { token }).await.is_err_and(|it| !it.is_final())
            {
                sleep(RETRY_PERIOD).await;
            }
        };
        if !self.is_bound {
            tokio::spawn(release);
        }
    }
}

/// Whoever starts a container, or follows up on its start, has its slot locked meanwhile.
pub type Slot = tokio::sync::Mutex<Option<Pending>>;

#[derive(Default)]
pub struct Slots(Mutex<HashMap<String, Weak<Slot>>>);

impl Slots {
    pub fn are_unused(&self) -> bool {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.values().all(|slot| slot.strong_count() == 0)
    }

    pub fn of(&self, id: &str) -> Arc<Slot> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, slot| slot.strong_count() > 0);
        let slot = all.get(id).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(id.into(), Arc::downgrade(&slot));
        slot
    }
}

/// Keeps the slot for a while, and then ends these holds unless their container has started.
pub fn expire_later(slot: Arc<Slot>, pending: &Pending) {
    let token = pending.token;
    tokio::spawn(async move {
        sleep(START_TIMEOUT).await;
        slot.lock().await.take_if(|it| it.token == token && !it.has_started);
    });
}
