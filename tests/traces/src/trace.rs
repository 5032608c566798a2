//! Reading the traces. Neither has users or time limits, so those are made up from a seed.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub const BOARDS: u32 = 8;
/// A board has this many thousandths.
pub const WHOLE: u32 = 1000;
const USERS: u32 = 6;

/// All times are in seconds.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub user: u32,
    pub count: u32,
    /// It needs this many thousandths of each board. It gets that only if the run is played with shares.
    pub thousandths: u32,
    pub arrival: u64,
    pub length: u64,
    /// This is from one to three times the length.
    pub limit: u64,
    pub preemptible: bool,
}

/// A trace is one or more runs, each with its jobs in order of arrival.
pub type Trace = Vec<Vec<Job>>;

/// A row as `(arrival, length, count, thousandths, preemptible)`.
type Row = (u64, u64, u32, u32, bool);

fn rows<T: DeserializeOwned>(file: &Path) -> csv::Result<Vec<T>> {
    csv::Reader::from_path(file)?.deserialize().collect()
}

fn jobs(rows: impl Iterator<Item = Row>, random: &mut fastrand::Rng) -> Vec<Job> {
    let job = |(arrival, length, count, thousandths, preemptible): Row| {
        let (user, length) = (1000 + random.u32(..USERS), length.max(1));
        Job {
            user,
            count,
            thousandths,
            arrival,
            length,
            limit: random.u64(length..=3 * length),
            preemptible,
        }
    };
    let mut jobs: Vec<Job> = rows.filter(|row| (1..=BOARDS).contains(&row.2)).map(job).collect();
    jobs.sort_by_key(|job| job.arrival);
    jobs
}

pub fn alibaba(dir: &Path, seed: u64) -> csv::Result<Trace> {
    #[derive(Deserialize)]
    struct Pod {
        num_gpu: u32,
        gpu_milli: u32,
        qos: String,
        pod_phase: String,
        creation_time: u64,
        deletion_time: u64,
        scheduled_time: Option<u64>,
    }

    let pods = rows::<Pod>(&dir.join("openb_pod_list_default.csv"))?.into_iter();
    let rows = pods.filter(|pod| pod.pod_phase != "Running").filter_map(|pod| {
        let length = pod.deletion_time.saturating_sub(pod.scheduled_time?);
        Some((
            pod.creation_time,
            length,
            pod.num_gpu,
            pod.gpu_milli.clamp(1, WHOLE),
            pod.qos == "BE",
        ))
    });
    Ok(vec![jobs(rows, &mut fastrand::Rng::with_seed(seed))])
}

/// Each of four runs has every fourth row. Every second job of a run is preemptible.
pub fn philly(dir: &Path, seed: u64) -> csv::Result<Trace> {
    #[derive(Deserialize)]
    struct Entry {
        submit_time: u64,
        real_duration: u64,
        num_gpu: u32,
    }

    let entries = rows::<Entry>(&dir.join("philly_103959.csv"))?;
    let mut random = fastrand::Rng::with_seed(seed);
    let run = |first| {
        let entries = entries.iter().skip(first).step_by(4).enumerate();
        jobs(
            entries
                .map(|(at, it)| (it.submit_time, it.real_duration, it.num_gpu, WHOLE, at % 2 == 1)),
            &mut random,
        )
    };
    Ok((0..4).map(run).collect())
}
