//! `gpulock slurm`: what Slurm's prolog, task prolog and epilog run.

pub mod config;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use common::protocol::{self, Granted, Request};
use common::slurm::{self, SlurmJob};
use common::text::quote;
use common::{APPTAINER_DEVICES, DEVICES, MARK, board_variables};

use crate::ask;
use crate::failure::Failure;

/// The prolog waits this long for a preemptible job to have left. Slurm's job then starts regardless.
const CLEAR_TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Step {
    Prolog,
    TaskProlog,
    Epilog,
}

pub fn run(socket: &Path, step: Step) -> Result<(), Failure> {
    let (id, records) =
        (number("SLURM_JOB_ID")?, slurm::directory(socket.parent().unwrap_or(socket)));
    let boards = || ask::read::<Option<Granted>>(socket, &Request::Slurm { job: id });
    match step {
        Step::Prolog => {
            // Slurm leaves the variable out for a job that has no boards.
            let Ok(list) = env::var("SLURM_JOB_GPUS") else { return Ok(()) };
            let mut numbers = numbers(&list).ok_or_else(|| bad("SLURM_JOB_GPUS", quote(&list)))?;
            numbers.sort();
            let by_bus = setting("gres.conf", "autodetect").as_deref() == Some("nvml");
            record(&records, &SlurmJob { id, user: number("SLURM_JOB_UID")?, numbers, by_bus })?;
            let begun = Instant::now();
            while boards()?.is_none() {
                if begun.elapsed() > CLEAR_TIMEOUT {
                    return Err(Failure::Message(
                        1,
                        format!("someone else still has the boards of job {id}"),
                    ));
                }
                thread::sleep(PAUSE);
            }
            Ok(())
        }
        Step::TaskProlog => {
            // The job has the environment of the login that has submitted it.
            let slurms =
                env::var(DEVICES).ok().filter(|_| env::var_os("SLURM_GPUS_ON_NODE").is_some());
            ask::print(&format!("export {APPTAINER_DEVICES}={}\n", slurms.unwrap_or_default()))?;
            match slurm::read_all(&records).iter().find(|job| job.id == id) {
                Some(job) => ask::print(
                    &boards()?.and_then(|granted| exports(job, &granted)).unwrap_or_default(),
                ),
                None => Ok(()),
            }
        }
        Step::Epilog => match fs::remove_file(path_of(&records, id)) {
            Ok(()) => boards().map(drop),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(bad(records.display(), error)),
        },
    }
}

fn bad(subject: impl Display, why: impl Display) -> Failure {
    Failure::Message(1, format!("{subject}: {why}"))
}

fn number<T: FromStr>(variable: &str) -> Result<T, Failure> {
    let value = env::var(variable).ok().and_then(|value| value.parse().ok());
    value.ok_or_else(|| {
        Failure::usage(format!("{variable} is not a number. This command is for Slurm to run."))
    })
}

fn numbers(list: &str) -> Option<Vec<usize>> {
    list.split(',').map(|number| number.trim().parse().ok()).collect()
}

fn path_of(records: &Path, id: u64) -> PathBuf {
    records.join(id.to_string())
}

/// Slurm gives a board to one job at a time, so another that had one of these has missed its epilog.
fn record(records: &Path, job: &SlurmJob) -> Result<(), Failure> {
    let write = || {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        fs::create_dir_all(records)?;
        for stale in slurm::read_all(records)
            .iter()
            .filter(|it| it.numbers.iter().any(|it| job.numbers.contains(it)))
        {
            let _ = fs::remove_file(path_of(records, stale.id));
        }
        fs::write(path_of(records, job.id), protocol::encode(job)?)
    };
    write().map_err(|error: io::Error| bad(records.display(), error))
}

fn setting(file: &str, key: &str) -> Option<String> {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let lines = config::read(&config::main_file().with_file_name(file));
    config::setting(&lines, &host.to_string_lossy(), key)
}

/// Slurm counts only its own boards, so its numbers are right for CUDA only where it hides all others from the job.
fn exports(job: &SlurmJob, granted: &Granted) -> Option<String> {
    if setting("cgroup.conf", "constraindevices").as_deref() == Some("yes") {
        return Some(format!("unset {MARK}\n"));
    }
    let place = |number| job.numbers.iter().position(|it| *it == number);
    let places: Option<Vec<usize>> =
        numbers(&env::var(DEVICES).ok()?)?.into_iter().map(place).collect();
    let places = places.filter(|_| granted.uuids.len() == job.numbers.len())?;
    let pick = |list: &str| {
        let all = Vec::from_iter(list.split(','));
        Some(places.iter().map(|at| all.get(*at).copied()).collect::<Option<Vec<_>>>()?.join(","))
    };
    let (devices, uuids) = (pick(&granted.devices)?, pick(&granted.uuids.join(","))?);
    let lines = board_variables(&devices, &uuids).map(|(name, it)| format!("export {name}={it}\n"));
    Some(format!("{}unset {MARK}\n", lines.concat()))
}
