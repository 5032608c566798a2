//! The web page: its files, and the data that it asks for.

use common::jobs::{Job, PAGE};
use common::outlook::Outlook;
use common::report::{Report, Trace};
use common::status::Status;
use formats::{moment, offers, timeline, work};
use serde_json::{Value, json};

use super::http::Response;

pub fn file(path: &str) -> Option<Response> {
    let (kind, text) = match path {
        "/" => ("text/html", include_str!("index.html")),
        "/page.css" => ("text/css", include_str!("page.css")),
        "/page.js" => ("text/javascript", include_str!("page.js")),
        "/boards.js" => ("text/javascript", include_str!("boards.js")),
        "/dom.js" => ("text/javascript", include_str!("dom.js")),
        "/panels.js" => ("text/javascript", include_str!("panels.js")),
        _ => return None,
    };
    Some(Response::found(kind, text))
}

/// This has no command line. Arguments can hold secrets, and visitors need not be people who could log
/// in and see them.
pub fn data(
    mut status: Status,
    outlook: &Outlook,
    traces: Vec<Trace>,
    jobs: Option<Vec<Job>>,
    week: Option<Report>,
) -> Value {
    let processes = status.boards.iter_mut().flat_map(|board| board.processes.iter_mut().flatten());
    processes.for_each(|process| process.command = None);
    json!({
        "states": Vec::from_iter(status.boards.iter().map(formats::status::state)),
        "offers": offers::of(&status, outlook),
        "waiting": work::waiting(&status),
        "tenures": Vec::from_iter(status.boards.iter().map(|it| timeline::tenures(&status, it))),
        "queue": work::queue(&status),
        "jobs": jobs.as_deref().map(|jobs| work::jobs(&status, jobs, &outlook.ended)),
        "jobs_are_cut": jobs.is_some_and(|jobs| jobs.len() == PAGE),
        "timeline": timeline::of(&status, outlook),
        "status": status,
        "traces": traces,
        "period": week.as_ref().map(|it| [&it.since, &it.until].map(|time| moment::in_words(time))),
        "week": week,
    })
}
