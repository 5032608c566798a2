//! One server, as its metrics tell of it. This is also the JSON of `gpulock fleet --json`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use common::Index;
use common::protocol::Selectors;
use serde::Serialize;

use super::series::FetchError;
use super::series::Sample;

#[derive(Debug, Default, Serialize)]
pub struct Host {
    /// The host's name, as ssh is given it.
    pub host: String,
    /// Why the host has no boards to show.
    pub error: Option<String>,
    pub simulated: bool,
    pub waiting: u64,
    pub boards: Vec<RemoteBoard>,
}

#[derive(Debug, Default, Serialize)]
pub struct RemoteBoard {
    pub index: Index,
    pub uuid: String,
    pub name: String,
    pub mig: bool,
    pub state: String,
    pub available: bool,
    pub owner: Option<String>,
    /// The utilization is in percent, and the memory below in MiB.
    pub utilization: Option<u32>,
    pub memory_used: Option<u64>,
    pub memory_total: Option<u64>,
}

impl Host {
    pub fn new(address: &str, scrape: Result<Vec<Sample>, FetchError>) -> Host {
        let name = address
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(address, |it| it.0);
        let mut host = Host { host: name.trim_matches(['[', ']']).into(), ..Host::default() };
        let samples = match scrape {
            Ok(samples) => samples,
            Err(why) => return Host { error: Some(format!("unreachable: {why}")), ..host },
        };
        let named = |name: &str| samples.iter().find(|sample| sample.label("__name__") == name);
        host.error = match [named("gpulock_up"), named("gpulock_driver_up")]
            .map(|it| it.map(|it| it.value > 0.0))
        {
            [None, _] => Some("unreachable: what answers there is not 'gpulock serve'".into()),
            [Some(false), _] => Some("its daemon does not answer".into()),
            [_, Some(false)] => Some("it has no driver, or is paused".into()),
            _ => None,
        };
        host.simulated =
            named("gpulock_info").is_some_and(|info| info.label("simulated") == "true");
        host.waiting = named("gpulock_queue_length").map_or(0, |length| length.value as u64);

        let mut boards = BTreeMap::<Index, RemoteBoard>::new();
        for (index, sample) in
            samples.iter().filter_map(|it| Some((it.label("board").parse().ok()?, it)))
        {
            boards
                .entry(index)
                .or_insert_with(|| RemoteBoard { index, ..RemoteBoard::default() })
                .take_in(sample);
        }
        host.boards = boards.into_values().collect();
        host
    }

    /// Builds a host from Prometheus's samples. What Prometheus calls `localhost` is its own
    /// machine, which need not be ours, so such a host goes by its own name.
    pub fn seen_by_prometheus(address: &str, scrape: Result<Vec<Sample>, FetchError>) -> Host {
        let own_name = scrape
            .iter()
            .flatten()
            .map(|sample| sample.label("hostname"))
            .find(|name| !name.is_empty());
        let host = Host::new(address, scrape);
        let loopback =
            host.host == "localhost" || host.host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        Host { host: own_name.filter(|_| loopback).unwrap_or(host.host), ..host }
    }

    /// Returns a guess at the boards that would do. The host's own daemon decides.
    pub fn fitting(&self, selectors: &Selectors) -> impl Iterator<Item = &RemoteBoard> {
        let listed = |board: &RemoteBoard| match &selectors.boards[..] {
            [] => !board.index.is_instance() || selectors.count <= Some(1),
            list => list
                .iter()
                .any(|it| it.parse() == Ok(board.index) || it.eq_ignore_ascii_case(&board.uuid)),
        };
        self.boards
            .iter()
            .filter(move |it| !it.mig && listed(it) && selectors.suit(&it.name, it.memory_total))
    }
}

impl RemoteBoard {
    fn take_in(&mut self, sample: &Sample) {
        let (on, mib) = (sample.value > 0.0, Some(sample.value as u64 >> 20));
        match sample.label("__name__").trim_start_matches("gpulock_board_") {
            "info" => {
                (self.uuid, self.name, self.mig) =
                    (sample.label("uuid"), sample.label("model"), sample.label("mig") == "true")
            }
            "state" if on => self.state = sample.label("state"),
            "available" => self.available = on,
            "owner" => {
                let users = self.owner.take().into_iter().chain([sample.label("user")]);
                self.owner = Some(Vec::from_iter(users).join(","));
            }
            "utilization_ratio" => self.utilization = Some((sample.value * 100.0).round() as u32),
            "memory_used_bytes" => self.memory_used = mib,
            "memory_total_bytes" => self.memory_total = mib,
            _ => {}
        }
    }
}
