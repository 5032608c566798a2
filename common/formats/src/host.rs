//! Who uses the host's memory and cores, in words.

use common::size;
use common::status::{HostUse, Status};

/// A user's line names so many of their jobs and logins.
const NAMED: usize = 6;
/// A user who has neither, and fewer MiB than this, has no line while they use next to no CPU.
const LEAST_OTHER: u64 = 256;

/// Writes MiB and percent of a core, as in `3.2G 180%`.
pub fn ram_and_cpu(ram: u64, cpu: u32) -> String {
    format!("{} {cpu}%", size::at_least(ram))
}

/// Returns a line for each user, in which what has the most memory comes first.
pub fn notes(status: &Status) -> Vec<String> {
    let name = |row: &HostUse| match (row.job, row.login) {
        (Some(job), _) => format!("job {job}"),
        (_, Some(_)) => "login".into(),
        _ => "other".into(),
    };
    let line = |rows: &[HostUse]| {
        let (named, rest) = rows.split_at(NAMED.min(rows.len()));
        let named =
            named.iter().map(|row| format!("{} {}", name(row), ram_and_cpu(row.ram, row.cpu)));
        let sum =
            ram_and_cpu(rest.iter().map(|it| it.ram).sum(), rest.iter().map(|it| it.cpu).sum());
        let rest = (!rest.is_empty()).then(|| format!("{} more {sum}", rest.len()));
        format!(
            "RAM and CPU of {}: {}.",
            rows[0].user,
            Vec::from_iter(named.chain(rest)).join(", ")
        )
    };
    let is_worth_it = |row: &HostUse| {
        row.job.is_some() || row.login.is_some() || row.ram >= LEAST_OTHER || row.cpu >= 10
    };
    let users = status.host_use.chunk_by(|one, next| one.uid == next.uid);
    users.filter(|rows| rows.iter().any(is_worth_it)).map(line).collect()
}
