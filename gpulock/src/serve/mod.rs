//! `gpulock serve`. It asks the daemon only what any user may ask.

mod http;
mod metrics;
mod page;

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use common::client;
use common::jobs::Job;
use common::outlook::Outlook;
use common::protocol::Request;
use common::report::{By, Query, Report, Trace};
use common::status::Status;
use formats::config::DEFAULT_PATH;
use http::Response;
use serde::de::DeserializeOwned;

use crate::failure::{Failure, say};
use crate::{ask, config};

type Answer<T> = Result<T, Arc<client::Error>>;

/// The daemon's last answer to one request, which serves every visitor for a while.
struct Cached<'a, T> {
    socket: &'a Path,
    request: Request,
    lifetime: Duration,
    last: Mutex<Option<(Instant, Answer<T>)>>,
}

impl<'a, T: Clone + DeserializeOwned> Cached<'a, T> {
    fn new(socket: &'a Path, request: Request, milliseconds: u64) -> Self {
        Cached {
            socket,
            request,
            lifetime: Duration::from_millis(milliseconds),
            last: Mutex::new(None),
        }
    }

    fn get(&self) -> Answer<T> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|(asked, _)| asked.elapsed() > self.lifetime);
        let ask = || client::call(self.socket, &self.request, ask::TIMEOUT / 2).map_err(Arc::new);
        last.get_or_insert_with(|| {
            let answer = ask();
            (Instant::now(), answer)
        })
        .1
        .clone()
    }
}

pub fn run(socket: &Path, listen: Option<String>) -> Result<(), Failure> {
    let address = match listen {
        Some(address) => address,
        None => config::read(DEFAULT_PATH.as_ref())?.serve.listen.to_string(),
    };
    let listener = TcpListener::bind(&address).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidInput => Failure::usage(format!(
            "{} is not ADDRESS:PORT, such as 0.0.0.0:9566",
            common::text::quote(&address)
        )),
        _ => Failure::Message(1, format!("cannot listen on {address}: {error}")),
    })?;
    say(&format!("serving http://{}/", listener.local_addr()?));

    let status = Cached::<Status>::new(socket, Request::Status {}, 100);
    let traces = Cached::<Vec<Trace>>::new(socket, Request::Traces {}, 1000);
    let jobs = Cached::<Vec<Job>>::new(socket, Request::Unfinished {}, 1000);
    let outlook = Cached::<Outlook>::new(socket, Request::Outlook {}, 1000);
    let week = Query { since: "7d".into(), until: None, by: By::User };
    let week = Cached::<Report>::new(socket, Request::Report(week), 20_000);
    http::serve(&listener, &|path| match path {
        "/metrics" => Response::found(
            "text/plain; version=0.0.4",
            metrics::render(status.get().ok().as_ref()),
        ),
        "/page.json" => match status.get().and_then(|status| Ok((status, outlook.get()?))) {
            Ok((status, outlook)) => {
                let all = page::data(
                    status,
                    &outlook,
                    traces.get().unwrap_or_default(),
                    jobs.get().ok(),
                    week.get().ok(),
                );
                Response::found("application/json", all.to_string())
            }
            Err(why) => Response::error("503 Service Unavailable", &why.to_string()),
        },
        _ => page::file(path).unwrap_or_else(|| {
            Response::error("404 Not Found", "There is / and there is /metrics.")
        }),
    })
}
