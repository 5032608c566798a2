//! The containers that Docker has restarted and that were stopped for want of their boards. Each is started again when
//! it can have them. An empty file stands for each, so that this outlasts a reboot.

use std::fs;
use std::path::Path;
use std::time::Duration;

use common::container::Client;
use hyper::{Method, StatusCode};
use tokio::time::sleep;

use crate::daemon::Pending;
use crate::docker::{self, State};
use crate::failure::Failure;
use crate::{Proxy, lifetime, watch};

const DIRECTORY: &str = "/var/lib/gpulock-docker";
const PERIOD: Duration = Duration::from_secs(3);

pub fn remember(id: &str) {
    if let Err(error) = fs::write(Path::new(DIRECTORY).join(id), "") {
        eprintln!("container {id} will not come back by itself: {error}");
    }
}

pub fn forget(id: &str) {
    let _ = fs::remove_file(Path::new(DIRECTORY).join(id));
}

pub fn all() -> Vec<String> {
    let files = fs::read_dir(DIRECTORY).into_iter().flatten().flatten();
    files.filter_map(|file| file.file_name().into_string().ok()).collect()
}

pub async fn bring_back(proxy: &'static Proxy) {
    while !lifetime::is_retired() {
        sleep(PERIOD).await;
        for id in all().iter().filter(|_| proxy.docker.is_followed()) {
            match start(proxy, id).await {
                Ok(()) => forget(id),
                Err(Failure::Docker(answer)) if answer.status() == StatusCode::NOT_FOUND => {
                    forget(id)
                }
                Err(_) => {}
            }
        }
    }
}

/// A container that runs, or has lost its restart policy, needs no start.
async fn start(proxy: &'static Proxy, id: &str) -> Result<(), Failure> {
    let slot = proxy.slots.of(id);
    let mut locked = slot.lock().await;
    let container = docker::inspect(id).await?;
    let Some(container) =
        container.filter(|it| it.state == State::Stopped && it.has_restart_policy)
    else {
        return Ok(());
    };
    // Its user is told of no refusal that has a client.
    let client = Client { uid: 0, pid: std::process::id() };
    let pending = Pending::admit(container.admit(Some(client))).await?;
    let path = format!("/containers/{}/start", docker::escape(id));
    match docker::call(Method::POST, &path).await {
        Ok(_) => *locked = pending.map(|(pending, _)| pending),
        Err(failure) => eprintln!("cannot start container {id} again: {failure}"),
    }
    drop(locked);
    tokio::spawn(watch::settle(container.id, slot));
    Ok(())
}
