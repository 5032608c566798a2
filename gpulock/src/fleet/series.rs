//! Fetching samples: from Prometheus, or from each host's own `/metrics`.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use common::text::escape;
use formats::lab::PORT;
use serde::Deserialize;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// Hosts are asked together, so this is also the longest for all of them.
const HOST_TIMEOUT: Duration = Duration::from_secs(2);
const PROMETHEUS_TIMEOUT: Duration = Duration::from_secs(10);
/// This query finds the targets that are down, among the jobs in which gpulock has been seen.
const DOWN: &str = "up == 0 and on (job) last_over_time(gpulock_up[7d])";
const ALL: &str = r#"{__name__=~"gpulock_(up|driver_up|info|queue_length|board_(info|state|available|owner|utilization_ratio|memory_(used|total)_bytes))"}"#;

#[derive(Debug, PartialEq)]
pub struct Sample {
    /// The labels include the metric's name, under `__name__`.
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Sample {
    /// Returns a label's value, escaped so that it is safe to show.
    pub fn label(&self, key: &str) -> String {
        self.labels.get(key).map(escape).unwrap_or_default()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("no answer in {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("{}", escape(.0.to_string()))]
    Io(std::io::Error),
    #[error("{}", escape(.0.to_string()))]
    Http(ureq::Error),
    #[error("its answer is not Prometheus's")]
    NotPrometheus,
    #[error("it has no gpulock metrics. Does it scrape 'gpulock serve'?")]
    NoMetrics,
    #[error("Prometheus cannot reach it")]
    DownInPrometheus,
}

/// Each `HOST:PORT` comes with its samples, or with why there are none.
pub type Scrapes = Vec<(String, Result<Vec<Sample>, FetchError>)>;

fn get(url: &str, query: Option<&str>, timeout: Duration) -> Result<String, FetchError> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder().timeout_global(Some(timeout)).proxy(None).tls_config(tls);
    let agent: Agent = config.build().into();
    let response = agent.get(url).query_pairs(query.map(|query| ("query", query))).call();
    response.and_then(|mut it| it.body_mut().read_to_string()).map_err(|error| match error {
        ureq::Error::Timeout(_) => FetchError::TimedOut(timeout),
        ureq::Error::Io(error) => FetchError::Io(error),
        other => FetchError::Http(other),
    })
}

pub fn from_hosts(hosts: &[String]) -> Scrapes {
    let scrape = |host: &String| {
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let url = if has_port {
            format!("http://{host}/metrics")
        } else {
            format!("http://{host}:{PORT}/metrics")
        };
        Ok(get(&url, None, HOST_TIMEOUT)?.lines().filter_map(parse).collect())
    };
    thread::scope(|scope| {
        let asked: Vec<_> =
            hosts.iter().map(|host| (host, scope.spawn(move || scrape(host)))).collect();
        asked
            .into_iter()
            .map(|(host, it)| (host.clone(), it.join().expect("a scrape does not panic")))
            .collect()
    })
}

pub fn from_prometheus(url: &str) -> Result<Scrapes, FetchError> {
    #[derive(Deserialize)]
    struct Answer {
        data: Vector,
    }
    #[derive(Deserialize)]
    struct Vector {
        result: Vec<Element>,
    }
    #[derive(Deserialize)]
    struct Element {
        metric: BTreeMap<String, String>,
        value: (f64, String),
    }

    let scheme = if url.contains("://") { "" } else { "http://" };
    let ask = |query| -> Result<Vec<Sample>, FetchError> {
        let text = get(
            &format!("{scheme}{}/api/v1/query", url.trim_end_matches('/')),
            Some(query),
            PROMETHEUS_TIMEOUT,
        )?;
        let answer: Answer = serde_json::from_str(&text).map_err(|_| FetchError::NotPrometheus)?;
        let sample =
            |it: Element| Some(Sample { labels: it.metric, value: it.value.1.parse().ok()? });
        Ok(answer.data.result.into_iter().filter_map(sample).collect())
    };
    let mut hosts = BTreeMap::<String, Vec<Sample>>::new();
    ask(ALL)?
        .into_iter()
        .for_each(|sample| hosts.entry(sample.label("instance")).or_default().push(sample));
    let mut hosts: BTreeMap<_, _> =
        hosts.into_iter().map(|(host, samples)| (host, Ok(samples))).collect();
    hosts.extend(
        ask(DOWN)?.iter().map(|it| (it.label("instance"), Err(FetchError::DownInPrometheus))),
    );
    Ok(hosts.into_iter().collect())
}

/// Parses one line of the text format, and returns `None` for a comment.
fn parse(line: &str) -> Option<Sample> {
    let (name, mut rest) = line.split_at(line.find(['{', ' ']).filter(|_| !line.starts_with('#'))?);
    let mut labels = BTreeMap::from([("__name__".to_owned(), name.to_owned())]);
    while let Some((key, after)) =
        rest.strip_prefix(['{', ',']).and_then(|pair| pair.split_once("=\""))
    {
        let (mut text, mut characters) = (String::new(), after.chars());
        loop {
            text.push(match characters.next()? {
                '"' => break,
                '\\' => characters.next().map(|it| if it == 'n' { '\n' } else { it })?,
                plain => plain,
            });
        }
        labels.insert(key.into(), text);
        rest = characters.as_str();
    }
    Some(Sample {
        labels,
        value: rest.trim_start_matches([',', '}']).split_whitespace().next()?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_can_hold_anything() {
        let sample = parse(r#"owner{user="a\"b\\,c=\"} 7\n",board="0"} 1.5e3"#).unwrap();
        assert_eq!(
            (sample.labels["user"].as_str(), sample.label("board"), sample.value),
            ("a\"b\\,c=\"} 7\n", "0".into(), 1500.0)
        );
        assert_eq!(parse("up 1").unwrap().value, 1.0);
        assert_eq!(["# HELP up x", "", "<html>", "up{a=\"b"].map(parse), [None, None, None, None]);
    }
}
