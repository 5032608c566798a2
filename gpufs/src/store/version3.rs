//! The migration from version 3 of the state. That knew a job's processes by a `mark` where version 4 has a
//! cgroup, had a job's record only if the job could be stopped, and let a login borrow a board.

use std::collections::BTreeMap;

use ledger::{Change, Hold, Job, RequestId, Snapshot};
use serde_json::{Value, json};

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
            if let Some(mark) = fields.remove("mark") {
                fields.insert("cgroup".into(), mark.is_number().into());
            }
            if fields.get("term").is_some_and(|term| term.get("login").is_some()) {
                fields.remove("borrowed");
            }
            fields.retain(|key, value| key != "claim" || value != "borrowed");
            fields.values_mut().for_each(convert);
        }
        _ => {}
    }
}

pub fn add_jobs(snapshot: &mut Snapshot) {
    let mut holds = BTreeMap::<RequestId, Vec<Hold>>::new();
    for hold in snapshot.holds.values().filter(|hold| hold.cgroup) {
        let id = RequestId { user: hold.user, token: hold.token.unwrap_or_default() };
        holds.entry(id).or_default().push(hold.clone());
    }
    for (id, job) in holds.iter().filter_map(|(id, holds)| Some((*id, Job::of_holds(holds)?))) {
        snapshot.jobs.entry(id).or_insert(job);
    }
}
