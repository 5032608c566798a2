//! How long the proxy runs. It cuts off no client for an upgrade or a removal of the package, but goes once it has none.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use common::container::{DOCKER_PID_FILE, PROXY_SOCKET};
use sd_notify::NotifyState;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{Proxy, docker};

const PERIOD: Duration = Duration::from_secs(1);

/// Returns whether Docker has its socket back for good. Whoever still comes here is only passed on.
pub fn is_retired() -> bool {
    !Path::new(PROXY_SOCKET).exists()
}

/// Tells systemd that the proxy is alive, until it can go. After an upgrade systemd then starts the new one.
pub async fn last(proxy: &Proxy) {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let mut is_watched = true;
    loop {
        if is_watched {
            // Once the package's unit has gone, systemd would hear no more, and yet keep its watchdog.
            is_watched = !is_retired();
            let state =
                if is_watched { NotifyState::Watchdog } else { NotifyState::WatchdogUsec(0) };
            let _ = sd_notify::notify(&[state]);
        }
        sleep(PERIOD).await;
        let can_go = match is_retired() {
            true => timeout(PERIOD, is_mounted()).await == Ok(false),
            false => {
                std::env::current_exe().is_ok_and(|it| !it.exists()) && proxy.slots.are_unused()
            }
        };
        if can_go && Arc::strong_count(&proxy.clients) == 1 {
            return;
        }
    }
}

/// A container that has mounted Docker's socket has the proxy's for as long as it runs.
async fn is_mounted() -> bool {
    let is_socket =
        |it: &Value| it["Source"].as_str().is_some_and(|it| it.ends_with("/docker.sock"));
    let has_it = |it: &Value| it["Mounts"].as_array().into_iter().flatten().any(is_socket);
    Path::new(DOCKER_PID_FILE).exists()
        && docker::get::<Vec<Value>>("/containers/json")
            .await
            .is_ok_and(|all| all.iter().any(has_it))
}
