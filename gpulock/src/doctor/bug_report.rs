//! `gpulock doctor --report`: one XML file, which `gpufs --simulate` can replay.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use common::protocol::Setup;
use common::status::{DriverState, Status, or_na};
use common::text::{escape, program_of};
use quick_xml::escape::partial_escape;

use super::programs;

const FORMAT_VERSION: u32 = 1;
/// A cold start takes up to 3 s a board.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(60);
/// Elements that identify a machine, and say nothing about how it behaves.
const IDENTIFIERS: [&str; 5] =
    ["serial", "chassis_serial_number", "pdi", "gpu_fabric_guid", "clusterUuid"];

/// Returns the report. `daemon` is what the daemon has said, if it answers. A part that cannot be
/// had says why.
pub fn compose(findings: &str, daemon: Option<&(Setup, Status)>) -> String {
    let (setup, status) = (daemon.map(|it| &it.0), daemon.map(|it| &it.1));
    let (calls, recording) = match status.map(|status| status.driver.state) {
        // Opening the driver could spoil the reset or the upgrade that the pause is for.
        Some(DriverState::Paused) => {
            ("Not made: gpulock is paused.".into(), Err(RecordingError::Paused))
        }
        _ => (calls(setup), recording()),
    };
    let boards = status.map(|status| {
        let line = |it: &common::status::BoardStatus| {
            format!("{} {} {}\n", it.index, it.state, it.reason.as_deref().unwrap_or_default())
        };
        status.boards.iter().map(line).collect::<String>()
    });
    let parts = [
        element("versions", &versions(setup, status)),
        element("findings", &without_addresses(findings)),
        element("boards", boards.as_deref().unwrap_or("Unknown: the daemon does not answer.")),
        element("calls", &calls),
        recording.unwrap_or_else(|why| element("no_recording", &why.to_string())),
    ];
    format!("<gpulock_report version=\"{FORMAT_VERSION}\">\n{}</gpulock_report>\n", parts.concat())
}

fn element(name: &str, text: &str) -> String {
    let line = |line: &str| line.split('\t').map(escape).collect::<Vec<_>>().join("\t") + "\n";
    format!("<{name}>\n{}</{name}>\n", partial_escape(text.lines().map(line).collect::<String>()))
}

fn versions(setup: Option<&Setup>, status: Option<&Status>) -> String {
    let first_line = |path| Some(fs::read_to_string(path).ok()?.lines().next()?.to_owned());
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let system = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let versions = [
        ("gpulock", Some(env!("CARGO_PKG_VERSION").into())),
        ("gpufs", setup.map(|setup| setup.release.clone())),
        ("driver", status.and_then(|status| status.driver.version.clone())),
        ("kernel module", first_line("/sys/module/nvidia/version")),
        ("kernel", first_line("/proc/sys/kernel/osrelease")),
        ("system", system.map(|name| name.trim_matches('"').into())),
        ("architecture", Some(env::consts::ARCH.into())),
    ];
    versions.map(|(what, version)| format!("{what}: {}\n", or_na(version))).concat()
}

fn calls(setup: Option<&Setup>) -> String {
    let mut gpufs = programs::gpufs();
    gpufs.arg("--probe").args(setup.iter().flat_map(|setup| &setup.driver_options));
    programs::output(&mut gpufs, DRIVER_TIMEOUT)
        .unwrap_or_else(|error| format!("Not made: gpufs cannot be run: {error}"))
}

#[derive(Debug, thiserror::Error)]
enum RecordingError {
    #[error("gpulock is paused")]
    Paused,
    #[error("nvidia-smi cannot be run: {0}")]
    NotRun(#[from] std::io::Error),
    #[error("nvidia-smi ended with: {last_line}")]
    NotXml { last_line: String },
}

fn recording() -> Result<String, RecordingError> {
    let text = programs::output(Command::new("nvidia-smi").args(["-q", "-x"]), DRIVER_TIMEOUT)?;
    let text = anonymous(&text);
    match text.find("<nvidia_smi_log>").filter(|_| text.trim_end().ends_with("</nvidia_smi_log>")) {
        Some(start) => Ok(format!("{}\n", text[start..].trim_end())),
        None => Err(RecordingError::NotXml {
            last_line: text.lines().last().unwrap_or_default().into(),
        }),
    }
}

/// Returns the recording without its processes' arguments and its machine's identifiers. This edits
/// the text, since a process's arguments can hold what no XML parser would take.
fn anonymous(recording: &str) -> String {
    let program = |command: &str| partial_escape(escape(program_of(command))).into_owned();
    let text = replace_contents(recording, "process_name", program);
    IDENTIFIERS.iter().fold(text, |text, name| replace_contents(&text, name, |_| "N/A".into()))
}

fn replace_contents(xml: &str, name: &str, replace: impl Fn(&str) -> String) -> String {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    let mut parts = xml.split(&open);
    let before = parts.next().unwrap_or_default().to_owned();
    parts.fold(before, |done, part| {
        let (contents, after) = part.rsplit_once(&close).unwrap_or((part, ""));
        format!("{done}{open}{}{close}{after}", replace(contents))
    })
}

/// Returns the text with its addresses struck out. A finding can quote a line of the configuration,
/// or what a mail program has said.
fn without_addresses(text: &str) -> String {
    let word = |word: &str| {
        let bare = word.trim_matches(|c: char| !c.is_alphanumeric() && c != '[');
        let numeric = bare.parse::<IpAddr>().is_ok() || bare.parse::<SocketAddr>().is_ok();
        if numeric || word.contains('@') || word.contains("://") {
            "(address)".into()
        } else {
            word.to_owned()
        }
    };
    text.lines()
        .map(|line| line.split(' ').map(word).collect::<Vec<_>>().join(" ") + "\n")
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_keeps_only_its_programs_name_and_a_board_loses_its_serial_number() {
        let xml = "<serial>165</serial><process_name>/home/ada/a&b --key=<x>\n</process_name><pid>7</pid>\
                   <process_name>python secret";
        assert_eq!(
            anonymous(xml),
            "<serial>N/A</serial><process_name>a&amp;b</process_name><pid>7</pid>\
             <process_name>python</process_name>"
        );
    }

    #[test]
    fn addresses_are_left_out_of_the_findings() {
        let finding = "to <ada@example.org>: \"http://u:p@h/\" 192.0.2.1:25, [::1]:80 in 550.54.15";
        assert_eq!(
            without_addresses(finding),
            "to (address) (address) (address) (address) in 550.54.15\n"
        );
    }
}
