//! Asking Docker itself.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use common::Uid;
use common::container::{self, DIRECT_SOCKET, SLICES};
use http_body_util::{BodyExt, Either};
use hyper::client::conn::http1;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;

use crate::body::Body;
use crate::failure::Failure;
use crate::spec::{BOARDS_LABEL, SHARE_LABEL};

const NOT_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b':').remove(b'.');

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NOT_IN_NAMES).to_string()
}

/// Sends a request on a connection of its own, which ends when the answer's body is dropped.
pub async fn send(request: Request<Body>) -> Result<Response<Body>, Failure> {
    let stream = TokioIo::new(UnixStream::connect(DIRECT_SOCKET).await?);
    let (mut sender, connection) =
        http1::Builder::new().preserve_header_case(true).handshake(stream).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?.map(Either::Left))
}

/// Makes a request of the proxy's own. Whatever a user has chosen in `path` has been [`escape`]d.
pub async fn call(method: Method, path: &str) -> Result<Body, Failure> {
    call_with(method, path, "").await
}

async fn call_with(method: Method, path: &str, json: &'static str) -> Result<Body, Failure> {
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(HOST, "docker")
        .header(CONTENT_TYPE, "application/json");
    let response =
        send(request.body(Either::Right(json.into())).map_err(std::io::Error::other)?).await?;
    match response.status().is_success() {
        true => Ok(response.into_body()),
        false => Err(Failure::Docker(response.into())),
    }
}

pub async fn read<T: DeserializeOwned>(body: Body) -> Result<T, Failure> {
    let bytes = body.collect().await.map_err(std::io::Error::other)?.to_bytes();
    serde_json::from_slice(&bytes).map_err(Failure::Answer)
}

pub async fn get<T: DeserializeOwned>(path: &str) -> Result<T, Failure> {
    read(call(Method::GET, path).await?).await
}

/// Returns an image's variables, and the boards of the container that it was committed from.
pub async fn inspect_image(image: &str) -> Result<(Vec<String>, String), Failure> {
    let image: Value = get(&format!("/images/{}/json", escape(image))).await?;
    let variables =
        image["Config"]["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let boards = image["Config"]["Labels"][BOARDS_LABEL].as_str().unwrap_or("");
    Ok((variables.map(String::from).collect(), boards.into()))
}

pub async fn drop_restart_policy(id: &str) -> Result<(), Failure> {
    let path = format!("/containers/{}/update", escape(id));
    call_with(Method::POST, &path, r#"{"RestartPolicy":{"Name":"no"}}"#).await.map(drop)
}

/// A container that has been given boards through the proxy.
pub struct Container {
    pub id: String,
    pub name: String,
    pub maker: Uid,
    pub boards: Vec<String>,
    pub share: Option<u64>,
    pub has_restart_policy: bool,
    pub state: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// It has never been started.
    Created,
    Running {
        pid: u32,
    },
    /// It has exited, and Docker is about to start it again.
    Restarting,
    Stopped,
}

/// Returns `None` for any other container. Its label alone says nothing, since an image can pass that on.
pub async fn inspect(container: &str) -> Result<Option<Container>, Failure> {
    let all: Value = get(&format!("/containers/{}/json", escape(container))).await?;
    let state = match (all["State"]["Status"].as_str(), all["State"]["Pid"].as_u64()) {
        (Some("created"), _) => State::Created,
        (Some("restarting"), _) => State::Restarting,
        (_, Some(pid @ 1..)) => State::Running { pid: pid as u32 },
        _ => State::Stopped,
    };
    let read = || {
        let boards = all["Config"]["Labels"][BOARDS_LABEL].as_str().filter(|it| !it.is_empty())?;
        Some(Container {
            id: all["Id"].as_str()?.into(),
            name: all["Name"].as_str()?.trim_start_matches('/').into(),
            maker: maker_in(all["HostConfig"]["CgroupParent"].as_str()?)?,
            boards: boards.split(',').map(String::from).collect(),
            share: all["Config"]["Labels"][SHARE_LABEL].as_str().and_then(|it| it.parse().ok()),
            has_restart_policy: !["", "no"]
                .contains(&all["HostConfig"]["RestartPolicy"]["Name"].as_str().unwrap_or("")),
            state,
        })
    };
    Ok(read())
}

pub fn maker_in(cgroup_parent: &str) -> Option<Uid> {
    container::maker_of(cgroup_parent.rsplit('/').next()?)
}

/// How Docker is configured.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Info {
    cgroup_driver: String,
    default_runtime: String,
    runtimes: BTreeMap<String, Value>,
}

impl Info {
    /// Returns whether this runtime, or else the default one, goes by `NVIDIA_VISIBLE_DEVICES`.
    pub fn is_nvidias(&self, runtime: Option<&str>) -> bool {
        let name = runtime.unwrap_or(&self.default_runtime);
        let path = self.runtimes.get(name).and_then(|it| it["path"].as_str()).unwrap_or("");
        name.contains("nvidia") || path.contains("nvidia")
    }

    pub fn cgroup_parent(&self, maker: Uid) -> String {
        match self.cgroup_driver.as_str() {
            "systemd" => container::slice(maker),
            _ => format!("{SLICES}/{}", container::slice(maker)),
        }
    }
}

/// Docker runs several programs to answer `/info`, so its answer is kept until it restarts or reloads.
#[derive(Default)]
pub struct Docker {
    info: Mutex<Option<Arc<Info>>>,
    is_followed: AtomicBool,
}

impl Docker {
    /// Returns whether Docker's events are coming in. Otherwise a request could start a Docker that was stopped.
    pub fn is_followed(&self) -> bool {
        self.is_followed.load(Ordering::Relaxed)
    }

    pub fn set_followed(&self, is_followed: bool) {
        self.is_followed.store(is_followed, Ordering::Relaxed);
    }

    pub async fn info(&self) -> Result<Arc<Info>, Failure> {
        let known = self.info.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let info = match known {
            Some(info) => return Ok(info),
            None => Arc::new(get::<Info>("/info").await?),
        };
        *self.info.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::clone(&info));
        Ok(info)
    }

    pub fn forget_info(&self) {
        *self.info.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
