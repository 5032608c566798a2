//! Threads by user. Whatever a request waits for, it waits among that user's own requests.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const THREADS_A_LANE: usize = 4;
/// A thread waits this long for another job.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
    /// This many of the threads wait for a job.
    idle: usize,
    wanted: Arc<Condvar>,
}

/// Queues need no bound of their own: each job holds a counted connection, open file or notice.
pub struct Lanes<Lane>(Mutex<HashMap<Lane, Queue>>);

impl<Lane> Default for Lanes<Lane> {
    fn default() -> Self {
        Lanes(Mutex::default())
    }
}

impl<Lane: Copy + Eq + Hash + Send + Sync> Lanes<Lane> {
    /// Runs the job on a thread of its lane. If no thread can be had the job is dropped, which
    /// fails its request.
    pub fn run(&'static self, lane: Lane, job: impl FnOnce() + Send + 'static) {
        {
            let mut lanes = self.0.lock();
            let queue = lanes.entry(lane).or_default();
            queue.jobs.push_back(Box::new(job));
            queue.wanted.notify_one();
            if queue.jobs.len() <= queue.idle || queue.threads == THREADS_A_LANE {
                return;
            }
            queue.threads += 1;
        }
        let work =
            move || std::iter::from_fn(|| self.next(lane, IDLE_TIMEOUT)).for_each(|job| job());
        if let Err(error) = thread::Builder::new().name("request".into()).spawn(work) {
            log::error!("cannot start a thread for a request: {error}");
            while self.next(lane, Duration::ZERO).is_some() {}
        }
    }

    /// Returns the next job. If none comes in time, the thread is counted out.
    fn next(&self, lane: Lane, timeout: Duration) -> Option<Job> {
        let mut lanes = self.0.lock();
        let queue = lanes.get_mut(&lane)?;
        queue.idle += 1;
        let wanted = Arc::clone(&queue.wanted);
        wanted.wait_while_for(&mut lanes, |lanes| lanes[&lane].jobs.is_empty(), timeout);
        let queue = lanes.get_mut(&lane)?;
        queue.idle -= 1;
        let job = queue.jobs.pop_front();
        if job.is_none() {
            queue.threads -= 1;
            if queue.threads == 0 {
                lanes.remove(&lane);
            }
        }
        job
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{RwLock, mpsc};

    use super::*;

    #[test]
    fn a_clogged_lane_delays_no_other_and_loses_no_job() {
        let lanes: &Lanes<u32> = Box::leak(Box::default());
        let gate = Arc::new(RwLock::new(()));
        let closed = gate.write().unwrap();
        let (done, finished) = mpsc::channel();
        for _ in 0..20 {
            let (gate, done) = (gate.clone(), done.clone());
            lanes.run(1000, move || {
                drop(gate.read());
                done.send("request").unwrap();
            });
        }
        lanes.run(1001, move || done.send("other").unwrap());
        assert_eq!(finished.recv_timeout(Duration::from_secs(60)), Ok("other"));
        drop(closed);
        assert_eq!(finished.iter().count(), 20);
    }
}
