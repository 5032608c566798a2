//! What `make fuzz` feeds. Each function panics if it finds a fault. The tests give them every file
//! under `fuzz/seeds`, which is also where a finding is kept.

use std::sync::LazyLock;
use std::time::Duration;

use common::protocol::{self, Request, Until};
use common::status::{Counters, DriverState};
use common::text::escape;
use parking_lot::Mutex;

use crate::accounts::Accounts;
use crate::clock::{Calendar, Tick};
use crate::config::Config;
use crate::driver::wire::{Facts, Instance, Sample};
use crate::files::values;
use crate::ledger::{Hold, ProcessId, Term, Waiter};
use crate::machine::Machine;
use crate::names::Names;
use crate::refusal::Refusal;
use crate::select;
use crate::store::{State, Stored};
use crate::view::View;

/// What a user is shown must be one line that a terminal will not act on.
fn assert_plain(message: &str) {
    assert_eq!(message, escape(message));
}

/// Three boards and a MIG instance.
fn machine(config: Config, now: Tick) -> Machine {
    let mut machine = Machine::restore(config, Stored::default(), now);
    let facts = |uuid: String| Facts {
        uuid,
        name: Some("T4".into()),
        memory_total: Some(15360),
        ..Facts::default()
    };
    let sample = || Sample { started: now, ..Sample::default() };
    machine.count_boards(3, now);
    for board in 0..3 {
        machine.identify(board.into(), facts(format!("GPU-{board}")), now);
        machine.sampled(&format!("GPU-{board}"), sample(), now);
    }
    machine.partitioned(
        2,
        vec![Instance { number: 0, facts: facts("MIG-0".into()), sample: Ok(sample()) }],
        now,
    );
    machine.driver.state = DriverState::Ready;
    machine
}

fn view(machine: &Machine) -> View<'_> {
    static SHARED: LazyLock<(Names, Mutex<Counters>)> = LazyLock::new(Default::default);
    View {
        machine,
        names: &SHARED.0,
        counters: &SHARED.1,
        calendar: Calendar::now(),
        simulated: true,
    }
}

/// It can be shown, and what is stored of it can be read again.
fn assert_sound(machine: &Machine) {
    let status = view(machine).status();
    common::table::render(&status, false).lines().for_each(assert_plain);
    let reply = protocol::encode(&status).unwrap();
    assert_eq!(protocol::decode(&reply), Ok(status));
    let stored = serde_json::to_string(&machine.state()).unwrap();
    assert_eq!(
        serde_json::to_string(&serde_json::from_str::<State>(&stored).unwrap()).unwrap(),
        stored
    );
}

fn take(machine: &mut Machine, uid: u32, request: Request, now: Tick) -> Result<(), Refusal> {
    let client = ProcessId { pid: uid, start: 1 };
    match request {
        Request::Lock(lock) => {
            let term = match lock.until {
                Until::Milliseconds(span) => {
                    Term::Timed { until: now + Duration::from_millis(span) }
                }
                Until::Hog => Term::Hog,
                _ => Term::Process(client),
            };
            let job = select::job(view(machine), &lock, &[])?;
            let hold = Hold { token: Some(lock.token), ..Hold::new(term, now, None) };
            let waiter = Waiter {
                uid,
                client,
                job,
                hold,
                command: escape(lock.command),
                enclosing: vec![],
                absent: false,
            };
            match machine.ledger.decide(&waiter.ask(now), now).answer {
                Err(_) if lock.wait => machine.ledger.join(waiter),
                answer => machine.ledger.commit(&answer?, now),
            }
        }
        Request::Unlock(unlock) => {
            select::boards(view(machine), &unlock.boards)?
                .iter()
                .for_each(|it| machine.ledger.force(it, now));
        }
        Request::Set { board, changes } => {
            changes.iter().for_each(|(_, value)| values(value.as_bytes()));
            select::board(view(machine), &board)?;
        }
        Request::Report(query) => drop(Accounts::new("/nonexistent".as_ref()).report(&query)?),
        Request::Events { after } => drop(machine.events.since(after)),
        _ => {}
    }
    Ok(())
}

/// Lines on the socket, from two users in turn.
pub fn protocol(bytes: &[u8]) {
    let now = Tick::now();
    let mut machine = machine(Config::default(), now);
    for (uid, line) in [1000, 1001].into_iter().cycle().zip(bytes.split(|byte| *byte == b'\n')) {
        let Ok(request) = protocol::decode::<Request>(line) else { continue };
        assert_eq!(protocol::decode(&protocol::encode(&request).unwrap()), Ok(request.clone()));
        if let Err(refusal) = take(&mut machine, uid, request, now) {
            assert_plain(&refusal.sentence(&|uid| uid.to_string()));
        }
        while let Some(grant) = machine.ledger.next_turn(now) {
            machine.ledger.commit(&grant, now);
        }
        machine.ledger.advance(now);
    }
    assert_sound(&machine);
}

/// A write to any of the files, or a value on the command line.
pub fn values(bytes: &[u8]) {
    if let Ok(text) = str::from_utf8(bytes) {
        let errors = [common::duration::parse(text).err(), common::size::parse_mib(text).err()];
        errors.iter().flatten().for_each(|error| assert_plain(error));
    }
    let text = match values::normalize(bytes) {
        Ok(text) => text,
        Err(why) => return assert_plain(&why),
    };
    [values::lock(&text).err(), values::count(&text).err()]
        .iter()
        .flatten()
        .for_each(|it| assert_plain(it));
    for parse in [values::app_clocks, values::locked_clocks, values::power_limit] {
        match parse(&text) {
            // What a file shows can be written to it.
            Ok(change) => assert_eq!(parse(&change.describe().1), Ok(change)),
            Err(why) => assert_plain(&why),
        }
    }
}

pub fn config(bytes: &[u8]) {
    let config = match Config::parse(bytes) {
        Ok(config) => config,
        Err(why) => return assert_plain(&why),
    };
    assert_eq!(Config::parse(toml::to_string(&config).unwrap().as_bytes()), Ok(config.clone()));
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains(['\r', '\u{feff}']))
    {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(Config::parse(from_windows.as_bytes()), Ok(config.clone()));
    }
    assert_sound(&machine(config, Tick::now()));
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn no_seed_or_finding_shows_a_fault() {
        let targets = [
            ("protocol", super::protocol as fn(&[u8])),
            ("values", super::values),
            ("config", super::config),
        ];
        for (name, target) in targets {
            let files =
                fs::read_dir(format!("{}/../fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR")));
            let fed = files.unwrap().map(|file| target(&fs::read(file.unwrap().path()).unwrap()));
            assert!(fed.count() > 0);
        }
    }
}
