//! Why a request was not passed on, in a form that Docker's clients show.

use common::client;
use hyper::{Response, StatusCode};

use crate::body::{Body, json_response};
use crate::spec::MAX_SPEC;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", of_daemon(.0))]
    Daemon(#[from] client::Error),
    #[error("Docker cannot be reached: {0}")]
    Connect(#[from] std::io::Error),
    #[error("The connection has failed: {0}")]
    Http(#[from] hyper::Error),
    #[error("Docker's answer cannot be read: {0}")]
    Answer(serde_json::Error),
    /// Docker has refused one of the proxy's own requests. Its client gets the same answer.
    #[error("Docker has answered {}", .0.status())]
    Docker(Box<Response<Body>>),
    #[error("The container's description cannot be read: {0}")]
    Spec(serde_json::Error),
    #[error("A container's description can have {} MiB at most.", MAX_SPEC >> 20)]
    TooLarge,
    #[error("A container with GPUs lies in its maker's cgroup. Leave out --cgroup-parent.")]
    OwnCgroup,
}

fn of_daemon(error: &client::Error) -> String {
    match error {
        client::Error::Refused { message, .. } => message.clone(),
        _ => format!("No GPU can be given now: {error}. 'gpulock doctor' says more."),
    }
}

impl Failure {
    /// Returns whether the daemon has decided against the container, so that asking again is of no use.
    pub fn is_final(&self) -> bool {
        matches!(self, Failure::Daemon(client::Error::Refused { fault, .. }) if !fault.may_pass())
    }

    pub fn into_response(self) -> Response<Body> {
        let status = match self {
            Failure::Docker(response) => return *response,
            Failure::Spec(_) | Failure::OwnCgroup => StatusCode::BAD_REQUEST,
            Failure::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            _ if self.is_final() => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        // The command line adds a full stop of its own.
        let message = format!("gpulock: {}", self.to_string().trim_end_matches('.'));
        json_response(status, &serde_json::json!({ "message": message }))
    }
}
