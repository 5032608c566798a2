//! The status in Prometheus's text format. `docs/files.md` lists the metrics, and a test holds it to that.

use std::collections::BTreeMap;
use std::fmt::Write;

use common::protocol::Fault;
use common::schedule::BookingState;
use common::status::{
    BoardStatus, Counters, DriverState, HostUse, Share, State, Status, WAIT_BOUNDS,
};
use serde::Serialize;

const MIB: f64 = 1_048_576.0;
const STATES: [State; 7] = [
    State::Free,
    State::Held,
    State::Shared,
    State::Lingering,
    State::Busy,
    State::Blocked,
    State::Lost,
];

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Page(String);

/// Returns the word that an enum has in JSON.
fn word(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|it| it.as_str().map(String::from))
        .unwrap_or_default()
}

impl Page {
    fn family(
        &mut self,
        kind: &str,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let _ = write!(self.0, "# HELP gpulock_{name} {help}\n# TYPE gpulock_{name} {kind}\n");
        samples.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }

    fn sample(&mut self, name: &str, labels: &[(&str, String)], value: f64) {
        let escape =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs: Vec<_> =
            labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escape(text))).collect();
        let labels =
            if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        let _ = writeln!(self.0, "gpulock_{name}{labels} {value}");
    }

    fn gauge(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.family("gauge", name, help, value.map(|value| (Vec::new(), value)));
    }

    /// Adds a gauge with samples for each board. What a board cannot report has no sample.
    fn by_board<I: IntoIterator<Item = (Labels, f64)>>(
        &mut self,
        status: &Status,
        name: &str,
        help: &str,
        read: impl Fn(&BoardStatus) -> I,
    ) {
        let samples = status.boards.iter().flat_map(|board| {
            read(board).into_iter().map(|(labels, value)| {
                ([vec![("board", board.index.to_string())], labels].concat(), value)
            })
        });
        self.family("gauge", &format!("board_{name}"), help, samples);
    }
}

/// Returns the page of metrics. `status` is `None` if the daemon does not answer.
pub fn render(status: Option<&Status>) -> String {
    let mut page = Page::default();
    page.gauge("up", "Whether the daemon answers.", Some(status.is_some().into()));
    if let Some(status) = status {
        machine(&mut page, status);
        boards(&mut page, status);
        shares(&mut page, status);
        queue(&mut page, status);
        schedule(&mut page, status);
        host(&mut page, status);
    }
    page.0
}

fn machine(page: &mut Page, status: &Status) {
    let labels = vec![
        ("hostname", status.host.clone()),
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("driver", status.driver.version.clone().unwrap_or_default()),
        ("enforcement", word(status.enforcement)),
        ("simulated", status.simulated.to_string()),
    ];
    page.family("gauge", "info", "Facts about the server.", [(labels, 1.0)]);
    let driver = |state| Some((status.driver.state == state).into());
    page.gauge("driver_up", "Whether the driver answers.", driver(DriverState::Ready));
    page.gauge(
        "paused",
        "Whether an administrator has paused gpulock.",
        driver(DriverState::Paused),
    );
    page.gauge(
        "sample_age_seconds",
        "Age of the oldest sample among the boards that answer.",
        status.sample_age,
    );
    page.gauge("warnings", "Faults that gpulock status shows.", Some(status.warnings.len() as f64));
    let refused = |fault| {
        (
            vec![("reason", word(fault))],
            status.counters.refusals.get(&fault).copied().unwrap_or(0) as f64,
        )
    };
    page.family(
        "counter",
        "refusals_total",
        "Requests that were refused, and logins that got no board.",
        Fault::ALL.map(refused),
    );
}

fn boards(page: &mut Page, status: &Status) {
    page.by_board(status, "info", "Facts about the board.", |board| {
        let [uuid, model] = [&board.uuid, &board.name].map(|text| text.clone().unwrap_or_default());
        [(
            vec![
                ("uuid", uuid),
                ("model", model),
                ("mig", (board.readings.mig == Some(true)).to_string()),
            ],
            1.0,
        )]
    });
    page.by_board(status, "state", "1 for the state that the board is in.", |board| {
        STATES.map(|state| (vec![("state", state.to_string())], (board.state == state).into()))
    });
    page.by_board(
        status,
        "available",
        "Whether it is free and kept for no waiter or booking.",
        |board| [(Vec::new(), status.free.contains(&board.index).into())],
    );
    page.by_board(status, "recovery", "1 for what the driver says it needs.", |board| {
        let action = board.readings.recovery.filter(|_| !board.index.is_instance());
        action.map(|action| (vec![("action", word(action))], 1.0))
    });
    page.by_board(status, "owner", "1 for each user who owns it.", |board| {
        let users = match board.is_shared() {
            true => board.shares.iter().map(|share| share.user.clone()).collect(),
            false => Vec::from_iter(board.owner.clone()),
        };
        users.into_iter().map(|user| (vec![("user", user)], 1.0))
    });
    page.by_board(status, "user_memory_bytes", "Memory of each user's processes on it.", |board| {
        let mut users = BTreeMap::<String, f64>::new();
        // The processes on a board in MIG mode are counted on its instances.
        for process in board.processes.iter().flatten().filter(|_| board.readings.mig != Some(true))
        {
            *users.entry(process.user.clone().unwrap_or("unknown".into())).or_default() +=
                process.memory_used.unwrap_or(0) as f64 * MIB;
        }
        users.into_iter().map(|(user, bytes)| (vec![("user", user)], bytes))
    });
    page.by_board(status, "clock_hertz", "Current clocks.", |board| {
        let clocks = board
            .readings
            .clocks
            .into_iter()
            .flat_map(|it| [("memory", it.memory), ("graphics", it.graphics)]);
        clocks.map(|(clock, megahertz)| (vec![("clock", clock.into())], f64::from(megahertz) * 1e6))
    });

    fn ratio(percent: Option<u32>) -> Option<f64> {
        percent.map(|percent| f64::from(percent) / 100.0)
    }
    type Reading = fn(&BoardStatus) -> Option<f64>;
    let readings: [(&str, &str, Reading); 10] = [
        ("utilization_ratio", "Share of the time that it computed.", |it| {
            ratio(it.readings.utilization)
        }),
        (
            "memory_utilization_ratio",
            "Share of the time that its memory was read or written.",
            |it| ratio(it.readings.memory_utilization),
        ),
        ("fan_ratio", "Speed of its fan.", |it| ratio(it.readings.fan)),
        ("memory_used_bytes", "Memory in use.", |it| Some(it.readings.memory_used? as f64 * MIB)),
        ("memory_total_bytes", "Memory in all.", |it| Some(it.readings.memory_total? as f64 * MIB)),
        ("temperature_celsius", "Temperature.", |it| it.readings.temperature.map(f64::from)),
        // An instance shows its board's power, which a sum would count again.
        ("power_watts", "Power drawn.", |it| it.readings.power.filter(|_| !it.index.is_instance())),
        ("power_limit_watts", "Power limit.", |it| {
            it.readings.power_limit.filter(|_| !it.index.is_instance())
        }),
        ("idle_seconds", "For how long its owner has not used it.", |it| {
            Some(it.idle_seconds? as f64)
        }),
        ("intruders", "Processes on it that are not its owner's.", |it| {
            Some(it.processes.as_ref()?.iter().filter(|it| it.intruder).count() as f64)
        }),
    ];
    for (name, help, read) in readings {
        page.by_board(status, name, help, |board| read(board).map(|value| (Vec::new(), value)));
    }
}

fn shares(page: &mut Page, status: &Status) {
    type Value = fn(&Share) -> f64;
    let values: [(&str, &str, Value); 3] = [
        ("share_bytes", "Memory that each user holds of it in shares.", |it| it.held as f64 * MIB),
        ("share_exceeded", "Whether the user is over their shares of it.", |it| it.over.into()),
        ("share_limited", "Whether the driver holds the user to their shares of it.", |it| {
            it.limited.into()
        }),
    ];
    for (name, help, value) in values {
        page.by_board(status, name, help, |board| {
            Vec::from_iter(
                board.shares.iter().map(|it| (vec![("user", it.user.clone())], value(it))),
            )
        });
    }
    page.by_board(
        status,
        "room_bytes",
        "The largest share that a shared board has room for.",
        |board| board.room.map(|room| (Vec::new(), room as f64 * MIB)),
    );
}

fn queue(page: &mut Page, status: &Status) {
    page.gauge("queue_length", "Requests that wait.", Some(status.queue.len() as f64));
    let longest = status.queue.iter().map(|waiter| waiter.waited_seconds).max();
    page.gauge(
        "queue_longest_wait_seconds",
        "For how long the oldest of them has waited.",
        Some(longest.unwrap_or(0) as f64),
    );
    let mut users = BTreeMap::<&str, f64>::new();
    status.queue.iter().for_each(|waiter| *users.entry(&waiter.user).or_default() += 1.0);
    page.family(
        "gauge",
        "user_waiters",
        "Each user's requests that wait.",
        users.into_iter().map(|(user, count)| (vec![("user", user.into())], count)),
    );

    let counters = &status.counters;
    page.family(
        "histogram",
        "wait_seconds",
        "Waits of the requests that were served from the queue.",
        [],
    );
    let bounded = WAIT_BOUNDS.iter().map(u32::to_string).zip(counters.waits_within);
    for (bound, count) in bounded.chain([("+Inf".into(), counters.waits)]) {
        page.sample("wait_seconds_bucket", &[("le", bound)], count as f64);
    }
    page.sample("wait_seconds_sum", &[], counters.waited_seconds);
    page.sample("wait_seconds_count", &[], counters.waits as f64);
}

fn host(page: &mut Page, status: &Status) {
    let each = |value: fn(&HostUse) -> f64| {
        status.host_use.iter().map(move |row| {
            let (job, login) =
                (row.job.map(|it| it.to_string()), row.login.map(|it| it.to_string()));
            // Prometheus has a label `job` of its own.
            let labels = [("user", Some(row.user.clone())), ("job_id", job), ("login", login)];
            (labels.map(|(name, it)| (name, it.unwrap_or_default())).into(), value(row))
        })
    };
    let (ram, cpu) = (each(|row| row.ram as f64 * MIB), each(|row| f64::from(row.cpu) / 100.0));
    page.family(
        "gauge",
        "host_memory_used_bytes",
        "The host's memory that a job or a login has.",
        ram,
    );
    page.family("gauge", "host_cores_used", "The cores that a job or a login keeps busy.", cpu);
}

fn schedule(page: &mut Page, status: &Status) {
    let tasks = [("waiting", status.submitted.waiting), ("running", status.submitted.running)];
    let tasks = tasks.map(|(state, count)| (vec![("state", state.into())], count as f64));
    page.family("gauge", "submitted_tasks", "Unfinished tasks of submitted jobs.", tasks);
    let reserved = |board: &BoardStatus| {
        status.reservation.as_ref().filter(|it| it.boards.contains(&board.index))
    };
    let user = |name: Option<&String>| name.map(|name| (vec![("user", name.clone())], 1.0));
    page.by_board(status, "reserved", "1 for the user whose waiter has reserved it.", |board| {
        user(reserved(board).map(|it| &it.user))
    });
    page.by_board(status, "borrower", "1 for the user whose preemptible job is on it.", |board| {
        user(board.borrower.as_ref())
    });
    page.by_board(status, "drained", "Whether a drain has taken it out of service.", |board| {
        [(Vec::new(), board.drained.into())]
    });
    page.by_board(
        status,
        "idle_while_wanted",
        "Whether it stands idle under a lock with no end while others wait.",
        |board| [(Vec::new(), board.idle_while_wanted.into())],
    );
    let bookings = [BookingState::Booked, BookingState::Late, BookingState::Active].map(|state| {
        let such = status.bookings.iter().filter(|it| it.state == state && it.user.is_some());
        (vec![("state", state.word().into())], such.count() as f64)
    });
    page.family("gauge", "bookings", "Bookings in each state.", bookings);
    let is_paused = status.reserving_paused_until.is_some();
    page.gauge(
        "reserving_paused",
        "Whether nobody may reserve boards just now.",
        Some(is_paused.into()),
    );

    let Counters { backfills, preemptions, time_limits, reserving_pauses, .. } = status.counters;
    let stopped = [("preempted", preemptions), ("time_limit", time_limits)];
    let stopped = stopped.map(|(why, count)| (vec![("reason", why.into())], count as f64));
    page.family("counter", "jobs_stopped_total", "Jobs that gpulock has stopped.", stopped);
    page.family(
        "counter",
        "idle_while_waiting_seconds_total",
        "Board time that stood unused while someone waited.",
        [(Vec::new(), status.counters.idle_seconds)],
    );
    let count = |count: u64| [(Vec::new(), count as f64)];
    page.family(
        "counter",
        "backfills_total",
        "Jobs with a time limit that started on reserved boards.",
        count(backfills),
    );
    page.family(
        "counter",
        "reserving_pauses_total",
        "Times that reserved boards stood idle for too long.",
        count(reserving_pauses),
    );
}
