//! Making and starting containers. Their boards are held before Docker hears of either.

use common::container::{Admit, Client, Gpus};
use http_body_util::{BodyExt, Either, LengthLimitError, Limited};
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use serde_json::Value;

use crate::body::Body;
use crate::daemon::{self, Pending};
use crate::docker::{self, Container, State};
use crate::failure::Failure;
use crate::spec::{MAX_SPEC, Spec};
use crate::{Proxy, displaced, watch};

/// A container's boards cannot be changed later, so they are chosen here, and held for its start.
pub async fn create(
    proxy: &Proxy,
    client: Client,
    name: &str,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let (head, body) = request.into_parts();
    if body.size_hint().lower() > MAX_SPEC as u64 {
        return Err(Failure::TooLarge);
    }
    let bytes = match Limited::new(body, MAX_SPEC).collect().await {
        Ok(all) => all.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(Failure::TooLarge),
        Err(error) => return Err(std::io::Error::other(error).into()),
    };
    let mut spec = Spec::parse(&bytes).map_err(Failure::Spec)?;
    let mut warnings = Vec::from_iter(spec.drop_requests_for_none().map(String::from));
    let mut bytes = if warnings.is_empty() { bytes } else { spec.to_bytes().into() };
    let pending = match admit(proxy, client, name, &mut spec).await? {
        Some((pending, said)) => {
            warnings.extend(said);
            bytes = spec.to_bytes().into();
            Some(pending)
        }
        None if warnings.is_empty() => return send(head, bytes).await,
        None => None,
    };
    let response = send(head, bytes).await?;
    if response.status() != StatusCode::CREATED {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let mut made: serde_json::Map<String, Value> = docker::read(body).await?;
    if let Some(pending) = pending {
        let slot = proxy.slots.of(made.get("Id").and_then(Value::as_str).unwrap_or(""));
        daemon::expire_later(slot.clone(), slot.lock().await.insert(pending));
    }
    let dockers = made.get("Warnings").and_then(Value::as_array).cloned().unwrap_or_default();
    let warnings = dockers.into_iter().chain(warnings.into_iter().map(Value::from));
    made.insert("Warnings".into(), warnings.collect());
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, Either::Right(format!("{}\n", Value::from(made)).into())))
}

/// Has the container's boards held, and gives it those. Returns `None` for one that is left as it is, and otherwise
/// also what its maker should be told.
async fn admit(
    proxy: &Proxy,
    client: Client,
    name: &str,
    spec: &mut Spec,
) -> Result<Option<(Pending, Vec<String>)>, Failure> {
    let info = proxy.docker.info().await?;
    let by_variable = info.is_nvidias(spec.runtime());
    // An image that has yet to be pulled is refused here, so no board waits for the download.
    if by_variable || spec.wish(false).is_some() {
        let (variables, boards) = docker::inspect_image(spec.image()).await?;
        spec.inherit(variables, &boards);
    }
    let (gpus, needs_boards) = match spec.wish(by_variable) {
        None => return Ok(None),
        Some(Gpus::Named(names)) if names.is_empty() => (Gpus::Named(names), false),
        Some(Gpus::Named(names)) => (Gpus::Preferred(names), true),
        Some(gpus) => (gpus, true),
    };
    if spec.cgroup_parent().is_some_and(|it| docker::maker_in(it).is_none()) {
        return if needs_boards { Err(Failure::OwnCgroup) } else { Ok(None) };
    }
    let asked = Admit {
        token: daemon::new_token(),
        name: if name.is_empty() { spec.image() } else { name }.into(),
        gpus,
        maker: None,
        share: None,
        replaces: None,
        client: Some(client),
        pid: None,
    };
    match Pending::admit(asked).await {
        Ok(Some((pending, admitted))) => {
            Ok(Some((pending, spec.confine(&admitted, info.cgroup_parent(admitted.maker)))))
        }
        Err(failure) if needs_boards => Err(failure),
        Ok(None) | Err(_) => Ok(None),
    }
}

async fn send(mut head: Parts, body: Bytes) -> Result<Response<Body>, Failure> {
    [CONTENT_LENGTH, TRANSFER_ENCODING, EXPECT]
        .iter()
        .for_each(|name| _ = head.headers.remove(name));
    docker::send(Request::from_parts(head, Either::Right(body.into()))).await
}

pub async fn start(
    proxy: &'static Proxy,
    client: Client,
    container: &str,
    restarts: bool,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let request = request.map(Either::Left);
    let is_starting = |it: &Container| restarts || !matches!(it.state, State::Running { .. });
    let Some(container) = docker::inspect(container).await?.filter(is_starting) else {
        return docker::send(request).await;
    };
    let slot = proxy.slots.of(&container.id);
    let mut locked = slot.lock().await;
    // Another client than the one that has made it may be in another job.
    let mut pending = match locked.take_if(|it| it.client == Some(client) && !it.has_started) {
        Some(pending) => Some(pending),
        None => {
            let replaces =
                if let State::Running { pid } = container.state { Some(pid) } else { None };
            let admitted =
                Pending::admit(Admit { replaces, ..container.admit(Some(client)) }).await?;
            if container.has_restart_policy && admitted.as_ref().is_some_and(|(_, it)| it.in_job) {
                docker::drop_restart_policy(&container.id).await?;
            }
            admitted.map(|(pending, _)| pending)
        }
    };
    let response = docker::send(request).await?;
    if response.status().is_success() {
        pending.iter_mut().for_each(|it| it.has_started = true);
        *locked = pending;
    }
    drop(locked);
    tokio::spawn(watch::settle(container.id, slot));
    Ok(response)
}

/// A container that its user stops is not brought back.
pub async fn stop(container: &str, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
    if !displaced::all().is_empty() {
        docker::inspect(container).await?.inspect(|it| displaced::forget(&it.id));
    }
    docker::send(request.map(Either::Left)).await
}

impl Container {
    /// Asks for the boards that it was made with.
    pub fn admit(&self, client: Option<Client>) -> Admit {
        let (name, gpus) = (self.name.clone(), Gpus::Named(self.boards.clone()));
        Admit {
            token: daemon::new_token(),
            name,
            gpus,
            maker: Some(self.maker),
            share: self.share,
            replaces: None,
            client,
            pid: None,
        }
    }
}
