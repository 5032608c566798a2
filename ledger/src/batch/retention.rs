//! For how long what is stored of a job is kept after its end.

use std::time::Duration;

use jiff::Timestamp;

/// A job that has succeeded needs no retry, so its environment is kept only for a second thought.
const KEEP_IF_DONE: Duration = Duration::from_secs(3600);

/// What had ended by these times is dropped.
#[derive(Clone, Copy)]
pub struct Retention {
    pub record: Timestamp,
    pub payload: Timestamp,
    pub payload_if_done: Timestamp,
}

impl Retention {
    pub fn at(now: Timestamp, keep: Duration, keep_environment: Duration) -> Retention {
        let ago = |span| now.saturating_sub(span).unwrap_or(Timestamp::MIN);
        let (record, payload) = (ago(keep), ago(keep_environment));
        Retention { record, payload, payload_if_done: ago(keep_environment.min(KEEP_IF_DONE)) }
    }
}
