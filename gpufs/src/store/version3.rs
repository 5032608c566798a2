//! The migration from version 3 of the state. That knew a job's processes by a `mark` where version 4 has a
//! cgroup, had a job's record only if the job could be stopped, and let a login borrow a board. Its holds
//! repeated their requests' fields, and both had a flag for each purpose.

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::{Change, Hold, Job, RequestId, Snapshot};
use serde_json::{Map, Value, json};

pub fn changes(line: &[u8]) -> serde_json::Result<Vec<Change>> {
    let mut changes = serde_json::from_slice(line)?;
    convert(&mut changes);
    serde_json::from_value(changes)
}

fn convert(value: &mut Value) {
    // What an ended job has left can no longer be told, and keeps its board by being on it.
    if let Some(job) = value.get("job").filter(|job| job.get("mark").is_some()) {
        *value = json!({ "login": { "process": job["process"], "audit": null } });
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(convert),
        Value::Object(fields) => {
            fields.values_mut().for_each(convert);
            if fields.contains_key("term") {
                convert_request(fields);
            } else if let Some(exited) = fields.remove("exited") {
                let cgroup = fields.remove("mark").is_some_and(|mark| mark.is_number());
                let phase = if exited == true { "exited" } else { "running" };
                fields.extend([("cgroup".into(), cgroup.into()), ("phase".into(), phase.into())]);
            } else if fields.remove("claim").is_some_and(|claim| claim == "preemptible") {
                fields.insert("class".into(), "preemptible".into());
            }
        }
        _ => {}
    }
}

fn convert_request(fields: &mut Map<String, Value>) {
    let mut take = |key| fields.remove(key).filter(|value| !value.is_null() && *value != false);
    let purpose = match ["mark", "container", "script", "booking"].map(&mut take) {
        [Some(_), ..] => json!("job"),
        [_, Some(_), ..] => json!("container"),
        [_, _, Some(_), _] => json!("script"),
        [.., Some(id)] => json!({ "booking": id }),
        _ => json!("plain"),
    };
    let preemptible = take("borrowed").is_some() && fields["term"].get("login").is_none();
    fields.extend([("purpose".into(), purpose), ("preemptible".into(), preemptible.into())]);
    if let Some(since) = fields.get("since").and_then(Value::as_u64) {
        let deadline = fields.remove("deadline").and_then(|it| it.as_u64());
        let time = deadline.map(|it| Duration::from_nanos(it.saturating_sub(since)));
        let own = ["id", "board", "since", "warned_at"].map(|key| fields.remove_entry(key));
        let mut request = std::mem::replace(fields, own.into_iter().flatten().collect());
        request.extend([("arrived".into(), since.into()), ("time".into(), json!(time))]);
        fields.insert("request".into(), request.into());
    }
}

pub fn add_jobs(snapshot: &mut Snapshot) {
    let mut holds = BTreeMap::<RequestId, Vec<Hold>>::new();
    for hold in snapshot.holds.values().filter(|hold| hold.is_for_cgroup()) {
        let id = RequestId { user: hold.user, token: hold.token.unwrap_or_default() };
        holds.entry(id).or_default().push(hold.clone());
    }
    for (id, job) in holds.iter().filter_map(|(id, holds)| Some((*id, Job::of_holds(holds)?))) {
        snapshot.jobs.entry(id).or_insert(job);
    }
}
