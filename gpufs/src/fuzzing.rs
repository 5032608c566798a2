//! What `make fuzz` feeds. Each function panics if it finds a fault. The tests give them every file
//! under `fuzz/seeds`, which is also where a finding is kept.

use std::time::Duration;

use common::container::Admit;
use common::jobs::{Array, MAX_TASKS, Selections};
use common::protocol::{self, Request, Until};
use common::text::escape;
use formats::config::parse;
use formats::sbatch;
use ledger::batch::{Backlog, Batch, Record};
use ledger::{
    Admission, Change, ContainerRequest, DaemonStatus, Directory, Facts, Forecast, HoldRequest,
    Instance, Ledger, ProcessId, Refusal, Sample, Snapshot, Term, View, Want,
};

use crate::accounts::Accounts;
use crate::api::files::values;
use crate::config::Config;
use crate::engine::Diagnostics;
use crate::host::clock;

struct Numbers;

impl Directory for Numbers {
    fn user(&self, uid: u32) -> String {
        uid.to_string()
    }

    fn lacks_group(&self, _: &str) -> bool {
        true
    }
}

/// What a user is shown must be one line that a terminal will not act on.
fn assert_plain(message: impl ToString) {
    assert_eq!(message.to_string(), escape(message.to_string()));
}

/// Returns a ledger with three boards and a MIG instance.
fn ledger(config: &Config) -> Ledger {
    let mut ledger = Ledger::restore(config.policy(), Snapshot::default(), clock::read());
    let facts = |uuid: String| Facts {
        uuid,
        name: Some("T4".into()),
        memory_total: Some(15360),
        ..Facts::default()
    };
    let sample = || Sample { started: clock::now(), ..Sample::default() };
    ledger.driver_started(None, 3);
    for board in 0..3 {
        let instance = Instance { number: 0, facts: facts("MIG-0".into()), sample: Ok(sample()) };
        ledger.identify(board.into(), facts(format!("GPU-{board}")));
        ledger.sampled(
            &format!("GPU-{board}"),
            sample(),
            Vec::from_iter((board == 2).then_some(instance)),
        );
    }
    ledger
}

/// The ledger can be shown, and what is stored of it can be read again.
fn assert_sound(ledger: &mut Ledger) {
    ledger.take_effects();
    let view = View {
        ledger,
        names: &Numbers,
        clock: clock::read(),
        simulated: true,
        forecast: Forecast::NONE,
    };
    let (status, outlook) = (view.status(DaemonStatus::default()), view.outlook(Forecast::NONE));
    formats::status::render(&status, false).lines().for_each(assert_plain);
    formats::offers::of(&status, &outlook).iter().for_each(|offer| assert_plain(&offer.what));
    formats::work::queue(&status).iter().for_each(|line| assert_plain(&line.wants));
    formats::timeline::of(&status, &outlook)
        .rows
        .iter()
        .flat_map(|row| &row.spans)
        .for_each(|it| assert_plain(&it.words));
    assert_eq!(protocol::decode(&protocol::encode(&status).unwrap()).ok(), Some(status));
    let changes = ledger.snapshot().changes();
    let stored = serde_json::to_string(&changes).unwrap();
    assert_eq!(serde_json::from_str::<Vec<Change>>(&stored).unwrap(), changes);
}

fn take(ledger: &mut Ledger, uid: u32, request: Request) -> Result<(), Refusal> {
    let (client, now) = (ProcessId { pid: uid, start: 1 }, clock::now());
    match request {
        Request::Lock(lock)
            if !ledger.rejoin(ledger::RequestId { user: uid, token: lock.token }) =>
        {
            let term = match lock.until {
                Until::Milliseconds(span) => {
                    Term::Timed { until: now + Duration::from_millis(span) }
                }
                Until::Hog => Term::Hog,
                _ => Term::Process(client),
            };
            let mut waiter =
                ledger.interpret(&lock, HoldRequest::new(uid, term, now), Some(client), &[])?;
            waiter.hold.label = ledger.label(&lock);
            let request = ledger::Request {
                want: Want::Any(waiter.boards.clone()),
                hold: waiter.hold.clone(),
            };
            let admission = match lock.wait {
                true => Admission::Accepted(ledger.enqueue(&waiter)?),
                false => ledger.request(&request, Default::default())?,
            };
            if let Admission::Accepted(proposal) = admission {
                ledger.commit(proposal);
            }
        }
        Request::Submit(asked) => {
            let asked = Backlog::tidy(*asked)?;
            [&asked.name, &asked.command].into_iter().for_each(assert_plain);
            ledger.check_wish(uid, &asked.wish)?;
            let batch = Batch::new(Record { asked, ..Record::default() }, Default::default());
            Backlog::default().admit(&batch)?;
        }
        Request::AdmitContainer(Admit { gpus, token, .. }) => {
            let hold = HoldRequest {
                token: Some(token),
                ..HoldRequest::new(uid, Term::Starting { proxy: client }, now)
            };
            let plan = ledger.plan_container(&ContainerRequest {
                gpus,
                hold,
                needs_size: false,
                lineage: vec![uid],
            })?;
            let lacking = plan.lacking.as_ref().map(|it| ledger.request(it, Default::default()));
            if let Some(Admission::Accepted(proposal)) = lacking.transpose()? {
                ledger.commit(proposal);
            }
            ledger.propose_container(&plan)?.into_iter().for_each(|it| ledger.commit(it));
        }
        Request::Book(book) => {
            let start =
                formats::moment::parse(&book.at, clock::read().wall, &jiff::tz::TimeZone::UTC)
                    .map_err(Refusal::bad_value)?;
            ledger
                .book(
                    uid,
                    &book.selectors,
                    (start, Duration::from_millis(book.length_ms)),
                    book.note.as_deref(),
                )
                .map(drop)?
        }
        Request::Unlock(unlock) => drop(ledger.force_all(&unlock.boards, uid)?),
        Request::Set { board, changes } => {
            changes.iter().for_each(|(_, value)| values(value.as_bytes()));
            ledger.find_board(&board)?;
        }
        Request::Prefs(change) => drop(ledger.propose_prefs(uid, change)?),
        Request::Report(query) => drop(Accounts::new("/nonexistent".as_ref()).report(&query)?),
        Request::Events { after, user } => drop(Diagnostics::default().events().since(after, user)),
        _ => {}
    }
    Ok(())
}

/// The bytes are lines on the socket, from two users in turn.
pub fn protocol(bytes: &[u8]) {
    let mut ledger = ledger(&Config::default());
    for (uid, line) in [1000, 1001].into_iter().cycle().zip(bytes.split(|byte| *byte == b'\n')) {
        let Ok(request) = protocol::decode::<Request>(line) else { continue };
        assert_eq!(
            protocol::decode(&protocol::encode(&request).unwrap()).ok(),
            Some(request.clone())
        );
        if let Err(refusal) = take(&mut ledger, uid, request) {
            assert_plain(refusal.sentence(&|uid| uid.to_string(), ledger::Asker::Other));
        }
        while let Some(proposal) = ledger.next_turn() {
            ledger.commit(proposal);
        }
        ledger.advance(clock::read());
    }
    assert_sound(&mut ledger);
}

/// The bytes are a write to any of the files, or a value on the command line.
pub fn values(bytes: &[u8]) {
    if let Ok(text) = str::from_utf8(bytes) {
        times_and_arrays(text);
        common::duration::parse(text).err().into_iter().for_each(assert_plain);
        common::size::parse_mib(text).err().into_iter().for_each(assert_plain);
    }
    let text = match values::normalize(bytes) {
        Ok(text) => text,
        Err(why) => return assert_plain(why),
    };
    [values::sized_lock(&text).err(), values::count(&text).err()]
        .iter()
        .flatten()
        .for_each(assert_plain);
    for parse in [values::app_clocks, values::locked_clocks, values::power_limit] {
        match parse(&text) {
            // What a file shows can be written to it.
            Ok(change) => assert_eq!(parse(&change.describe().1), Ok(change)),
            Err(why) => assert_plain(why),
        }
    }
}

fn times_and_arrays(text: &str) {
    // The next night has a change to summer time.
    let now = "2026-03-28T12:00:00Z".parse().expect("it is a time");
    let zone = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").expect("it is a zone");
    formats::moment::parse(text, now, &zone).err().into_iter().for_each(assert_plain);
    formats::moment::parse_begin(text, now, &zone).err().into_iter().for_each(assert_plain);
    text.parse::<Selections>().err().into_iter().for_each(assert_plain);
    match text.parse::<Array>() {
        Ok(array) if array.most_tasks() <= MAX_TASKS as u64 => {
            assert!((1..=array.most_tasks()).contains(&(array.indexes().len() as u64)))
        }
        other => other.err().into_iter().for_each(assert_plain),
    }
}

/// The bytes are a script with `#SBATCH` lines, one of their values, or a `CUDA_VISIBLE_DEVICES`.
pub fn scripts(bytes: &[u8]) {
    let names = common::steering::names(bytes);
    assert_eq!(common::steering::names(names.join(",").as_bytes()), names);
    let lines = sbatch::directives(bytes).inspect_err(|why| assert_plain(why)).ok().flatten();
    let given = lines.into_iter().flatten().filter_map(|line| line.option.value);
    for text in given.chain(String::from_utf8(bytes.into())) {
        use sbatch::values::*;
        let refusals = [
            minutes(&text).err(),
            mebibytes(&text).err(),
            one_node(&text).err(),
            gres(&text).err(),
            mail_types(&text).err(),
            text.parse::<Gpus>().err(),
            text.parse::<Dependencies>().err(),
        ];
        refusals.iter().flatten().for_each(assert_plain);
        times_and_arrays(&text);
    }
}

pub fn config(bytes: &[u8]) {
    let config: Config = match parse(bytes) {
        Ok(config) => config,
        Err(why) => return assert_plain(why),
    };
    assert_eq!(parse(toml::to_string(&config).unwrap().as_bytes()).ok(), Some(config.clone()));
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains(['\r', '\u{feff}']))
    {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(parse(from_windows.as_bytes()).ok(), Some(config.clone()));
    }
    assert_sound(&mut ledger(&config));
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn no_seed_or_finding_shows_a_fault() {
        let targets = [
            ("protocol", super::protocol as fn(&[u8])),
            ("values", super::values),
            ("scripts", super::scripts),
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
