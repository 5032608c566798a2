//! The bodies of requests and answers: passed on as they come, or made here.

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::CONTENT_TYPE;
use hyper::{Response, StatusCode};
use serde_json::Value;

pub type Body = Either<Incoming, Full<Bytes>>;

pub fn json_response(status: StatusCode, body: &Value) -> Response<Body> {
    let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    response.body(Either::Right(format!("{body}\n").into())).expect("its head is constant")
}
