//! Following containers' starts, which Docker also makes by itself: by a restart policy, and at boot.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use common::container::{Admit, Admitted, DOCKER_PID_FILE};
use common::protocol::Request;
use http_body_util::BodyExt;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::daemon::{self, Pending, RETRY_PERIOD, Slot};
use crate::docker::{self, State};
use crate::failure::Failure;
use crate::spec::BOARDS_LABEL;
use crate::{Proxy, displaced};

/// systemd gives a Docker that is stopping less time than this.
const STOPPING_TIME: Duration = Duration::from_secs(120);

/// A connection to its socket would start a Docker that an administrator has stopped. So none is made while
/// there is no pid file, or only that of a Docker which has just ended its events, and is going.
pub async fn follow(proxy: &'static Proxy) {
    let mut ended: Option<(SystemTime, Instant)> = None;
    loop {
        let started = fs::metadata(DOCKER_PID_FILE).and_then(|it| it.modified()).ok();
        let is_going =
            |started| ended.is_some_and(|(it, at)| it == started && at.elapsed() < STOPPING_TIME);
        if let Some(started) = started.filter(|it| !is_going(*it)) {
            match follow_events(proxy).await {
                Ok(()) => ended = Some((started, Instant::now())),
                Err(failure) => eprintln!("cannot follow Docker's events: {failure}"),
            }
        }
        proxy.docker.set_followed(false);
        proxy.docker.forget_info();
        sleep(RETRY_PERIOD).await;
    }
}

async fn follow_events(proxy: &'static Proxy) -> Result<(), Failure> {
    let with_filters =
        |path, filters: Value| format!("{path}?filters={}", docker::escape(&filters.to_string()));
    let settle =
        |id: &Value| id.as_str().map(|id| tokio::spawn(settle(id.into(), proxy.slots.of(id))));
    let events = with_filters("/events", json!({ "event": ["start", "die", "destroy", "reload"] }));
    let mut events = docker::call(Method::GET, &events).await?;
    let running: Vec<Value> =
        docker::get(&with_filters("/containers/json", json!({ "label": [BOARDS_LABEL] }))).await?;
    running.iter().for_each(|container| _ = settle(&container["Id"]));
    proxy.docker.set_followed(true);

    let mut unread = Vec::new();
    while let Some(Ok(frame)) = events.frame().await {
        unread.extend(frame.into_data().unwrap_or_default());
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let event: Value =
                serde_json::from_slice(unread.drain(..=end).as_slice()).map_err(Failure::Answer)?;
            match event["Type"].as_str() {
                Some("daemon") => proxy.docker.forget_info(),
                Some("container") if event["Actor"]["Attributes"][BOARDS_LABEL].is_string() => {
                    settle(&event["Actor"]["ID"]);
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Brings a container's holds in line with its state, or stops it if it cannot have its boards.
pub async fn settle(id: String, slot: Arc<Slot>) {
    loop {
        let mut pending = slot.lock().await;
        match reconcile(&id, &slot, &mut pending).await {
            Ok(()) => return,
            Err(Failure::Docker(answer)) if answer.status() == StatusCode::NOT_FOUND => {
                return *pending = None;
            }
            Err(refusal) if refusal.is_final() => {
                eprintln!("stopping container {id}: {refusal}");
                *pending = None;
                displaced::remember(&id);
                let stopped = docker::call(
                    Method::POST,
                    &format!("/containers/{}/stop?t=0", docker::escape(&id)),
                )
                .await;
                return stopped
                    .err()
                    .into_iter()
                    .for_each(|why| eprintln!("cannot stop container {id}: {why}"));
            }
            // Meanwhile the container runs on, and its process keeps its boards from any new owner.
            Err(Failure::Daemon(_)) => drop(pending),
            Err(failure) => {
                *pending = None;
                return eprintln!("cannot follow container {id}: {failure}");
            }
        }
        sleep(RETRY_PERIOD).await;
    }
}

async fn reconcile(
    id: &str,
    slot: &Arc<Slot>,
    pending: &mut Option<Pending>,
) -> Result<(), Failure> {
    let Some(container) = docker::inspect(id).await? else { return Ok(()) };
    match (container.state, pending.as_mut()) {
        (State::Running { pid }, Some(starting)) => {
            starting.bind(pid, &container.name).await?;
            *pending = None;
            displaced::forget(id);
        }
        (State::Running { pid }, None) => {
            let asked = Admit { pid: Some(pid), ..container.admit(None) };
            daemon::ask::<Option<Admitted>>(Request::AdmitContainer(asked)).await?;
        }
        // Docker waits at least 100 ms before a restart, and a refusal in that time prevents it.
        (State::Restarting, _) => {
            if let Some((starting, _)) = Pending::admit(container.admit(None)).await? {
                daemon::expire_later(slot.clone(), pending.insert(starting));
            }
        }
        (State::Created, _) => {}
        (State::Stopped, _) => *pending = None,
    }
    Ok(())
}
