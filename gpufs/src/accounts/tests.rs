use std::collections::BTreeMap;
use std::fs;

use common::report::By;
use jiff::tz::{self, TimeZone};
use ledger::{BoardUse, Fraction, Payer};

use super::*;

const HOUR: u64 = 3600;
/// 18:00 on 1 March in India, where the script begins.
const START: &str = "2026-03-01T12:30:00Z";

fn tick(second: u64) -> Tick {
    Tick::default() + Duration::from_secs(1000 + second)
}

fn dates(second: u64) -> Dates {
    let wall = START.parse::<Timestamp>().unwrap() + Duration::from_secs(second);
    Dates {
        now: tick(second),
        wall,
        zone: TimeZone::fixed(tz::Offset::from_seconds(19_800).unwrap()),
    }
}

fn name(uid: Uid) -> String {
    ["alice", "bob"].get(uid as usize - 1000).map_or(uid.to_string(), |name| name.to_string())
}

fn report(
    path: &Path,
    since: &str,
    until: Option<&str>,
    by: By,
    second: u64,
) -> BTreeMap<String, [f64; 6]> {
    let query = Query { since: since.into(), until: until.map(String::from), by };
    let (rows, total) =
        query::rows(path, query::period(&query, &dates(second)).unwrap(), by).unwrap();
    let rows = rows.into_iter().map(|row| (row.name.unwrap_or("-".into()), row.figures));
    let numbers = |it: Figures| {
        [
            it.held_hours,
            it.used_hours,
            it.mean_utilization.unwrap_or(-1.0),
            it.energy_kwh,
            it.waiting_hours,
            it.unheld_hours,
        ]
        .map(|number| (number * 1e6).round() / 1e6)
    };
    rows.chain([("total".into(), total)]).map(|(name, figures)| (name, numbers(figures))).collect()
}

/// Two boards, hour by hour from 18:00.
///
/// Board 0: alice holds it from 20:00 to 04:00, and works from 21:00 to 03:00 at 80% and 250 W.
/// Board 1: bob holds it from 19:00 to 21:00, working at 50% and 100 W. Uid 1002 is on it from 20:00
/// to 22:00. Otherwise a board draws 20 W.
fn board(index: u32, second: u64) -> Entry {
    let during = |from: u64, to: u64| (from * HOUR..to * HOUR).contains(&second);
    let payer = |user, from: u64, works| Payer {
        user,
        since: tick(from * HOUR),
        fraction: Fraction::ONE,
        works,
    };
    let idle = BoardUse {
        index: index.into(),
        utilization: Some(0),
        watts: Some(20.0),
        ..BoardUse::default()
    };
    let state = match index {
        0 if during(3, 9) => BoardUse {
            payers: vec![payer(1000, 2, true)],
            utilization: Some(80),
            watts: Some(250.0),
            ..idle
        },
        0 if during(2, 10) => BoardUse { payers: vec![payer(1000, 2, false)], ..idle },
        1 if during(1, 4) => BoardUse {
            payers: Vec::from_iter(during(1, 3).then(|| payer(1001, 1, true))),
            unheld: Vec::from_iter(during(2, 4).then_some(1002)),
            utilization: Some(50),
            watts: Some(100.0),
            ..idle
        },
        _ => idle,
    };
    Entry::Board(format!("GPU-{index}"), state)
}

/// Feeds the writer a sample of each board every minute, and has it write every ten.
fn play(writer: &mut Writer, from: u64, to: u64) {
    for end in (from + 600..=to).step_by(600) {
        let samples = (end - 600..end)
            .step_by(60)
            .flat_map(|at| [0, 1].map(|index| (tick(at), board(index, at))));
        // bob waits from 23:00 to 01:30, through the restart.
        let wait = (end == 7 * HOUR + 1800).then(|| (tick(end), Entry::Wait(1001, tick(5 * HOUR))));
        assert_eq!(
            writer.round(samples.chain(wait).collect(), &dates(end), None, &name),
            Trouble::default()
        );
    }
}

fn day(path: &Path) {
    // No daemon runs from 23:30 to 00:30.
    play(&mut Writer::new(path.into(), "boot".into()), 0, 5 * HOUR + 1800);
    play(&mut Writer::new(path.into(), "boot".into()), 6 * HOUR + 1800, 24 * HOUR);
}

/// Checks the day's sums, which are worked out from the story on `board`. In the hour without a
/// daemon alice holds her board, and nothing else is known.
fn assert_day(path: &Path) {
    let rows = |rows: &[(&str, [f64; 6])]| {
        rows.iter().map(|(name, it)| (name.to_string(), *it)).collect::<BTreeMap<_, _>>()
    };
    let total = ("total", [10.0, 7.0, 55.555556, 2.31, 2.5, 2.0]);
    let by_user = [
        ("alice", [8.0, 5.0, 57.142857, 1.29, 0.0, 0.0]),
        ("bob", [2.0, 2.0, 50.0, 0.2, 2.5, 0.0]),
        ("1002", [0.0, 0.0, -1.0, 0.1, 0.0, 2.0]),
        ("-", [0.0, 0.0, -1.0, 0.72, 0.0, 0.0]),
        total,
    ];
    let by_board = [
        ("0", [8.0, 5.0, 57.142857, 1.61, 0.0, 0.0]),
        ("1", [2.0, 2.0, 50.0, 0.7, 0.0, 2.0]),
        ("-", [0.0, 0.0, -1.0, 0.0, 2.5, 0.0]),
        total,
    ];
    let first = [6.0, 4.5, 54.545455, 1.035, 1.0, 2.0];
    let second = [4.0, 2.5, 57.142857, 1.275, 1.5, 0.0];
    assert_eq!(report(path, "7d", None, By::User, 24 * HOUR), rows(&by_user));
    assert_eq!(report(path, "24h", None, By::Board, 24 * HOUR), rows(&by_board));
    assert_eq!(
        report(path, "2026-03-01", None, By::Day, 24 * HOUR),
        rows(&[("2026-03-01", first), ("2026-03-02", second), total])
    );
    assert_eq!(report(path, "7d", Some("2026-03-02"), By::User, 24 * HOUR)["total"], first);
    assert_eq!(report(path, "17h30m", None, By::User, 24 * HOUR)["total"], second);
}

#[test]
fn a_scripted_day_adds_up_across_a_restart_and_midnight() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("accounts.sqlite");
    day(&path);
    assert_day(&path);
}

#[test]
fn version_1_opens_whole_and_retention_drops_only_old_hours_whatever_the_wall_clock_does() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("accounts.sqlite");
    fs::write(&path, include_bytes!("../../tests/formats/accounts-1.sqlite")).unwrap();
    assert_day(&path);
    let mut writer = Writer::new(path.clone(), "another boot".into());
    let mut keep = |hours: u64, wall: u64| {
        let dates = Dates { wall: dates(wall).wall, ..dates(24 * HOUR) };
        assert_eq!(
            writer.round(Vec::new(), &dates, Some(Duration::from_secs(hours * HOUR)), &name),
            Trouble::default()
        );
    };
    keep(24, 24 * HOUR);
    keep(24, 9999 * HOUR);
    assert_day(&path);
    keep(18, 24 * HOUR);
    assert_eq!(
        Vec::from_iter(report(&path, "7d", None, By::Day, 24 * HOUR).into_keys()),
        ["2026-03-02", "total"]
    );
}

#[test]
fn a_newer_database_is_left_untouched_and_a_damaged_one_is_set_aside() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("accounts.sqlite");
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 3").unwrap();
    let newer = fs::read(&path).unwrap();
    let mut writer = Writer::new(path.clone(), "boot".into());
    let trouble =
        writer.round(vec![(tick(HOUR), Entry::Wait(1000, tick(0)))], &dates(HOUR), None, &name);
    assert!(trouble.behind.unwrap().contains("format 3, from a newer gpulock"));
    assert_eq!(fs::read(&path).unwrap(), newer);

    fs::write(&path, [7; 5000]).unwrap();
    let trouble = writer.round(Vec::new(), &dates(HOUR), None, &name);
    assert!(trouble.behind.is_none() && trouble.damage.unwrap().ends_with("accounts.damaged"));
    assert_eq!(fs::read(path.with_extension("damaged")).unwrap(), [7; 5000]);
    assert_eq!(report(&path, "7d", None, By::User, HOUR)["alice"][4], 1.0);
}

#[test]
fn a_period_that_makes_no_sense_is_refused_by_name() {
    for (since, until, why) in [
        ("7", "0", "lacks a unit"),
        ("03/01/2026", "0", "not a date"),
        ("2026-02-30", "0", "not a date"),
        ("1d", "2d", "ends before"),
        ("2026-02-02", "2026-02-01", "ends before"),
        ("2030-01-01", "2031-01-01", "in the future"),
        ("9999-12-31", "9999-12-31", "in the future"),
    ] {
        let query = Query { since: since.into(), until: Some(until.into()), by: By::User };
        assert!(query::period(&query, &dates(0)).unwrap_err().to_string().contains(why), "{since}");
    }
}

#[test]
fn shares_divide_a_boards_hours_and_its_energy() {
    let mut meter = Meter::default();
    let payer =
        |user, size, works| Payer { user, since: tick(0), fraction: Fraction::of(size, 80), works };
    let payers = vec![payer(1000, 40, true), payer(1001, 10, false)];
    let shared =
        BoardUse { payers, utilization: Some(60), watts: Some(100.0), ..BoardUse::default() };
    meter.note(tick(0), Entry::Board("GPU-0".into(), shared), &dates(0));
    meter.close(&dates(80));
    let of = |user| {
        let (_, sums) = meter.sums.iter().find(|(key, _)| key.user == Some(user)).unwrap();
        [sums.held, sums.used, sums.utilization / sums.measured, sums.joules]
    };
    assert_eq!([of(1000), of(1001)], [[40.0, 40.0, 60.0, 6400.0], [10.0, 0.0, 60.0, 1600.0]]);
}

#[test]
fn a_period_that_ends_in_the_future_ends_now() {
    for until in ["2030-01-01", "9999-12-31"] {
        let query = Query { since: "1d".into(), until: Some(until.into()), by: By::User };
        assert_eq!(query::period(&query, &dates(0)).unwrap()[1], dates(0).wall, "{until}");
    }
}

#[test]
fn idle_time_is_its_holders_or_nobodys_and_a_version_1_database_takes_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("accounts.sqlite");
    fs::write(&path, include_bytes!("../../tests/formats/accounts-1.sqlite")).unwrap();
    let wanted = |index, hour| {
        let Entry::Board(uuid, used) = board(index, 2 * HOUR) else { unreachable!() };
        let used = if index == 0 { used } else { BoardUse::default() };
        (tick(hour * HOUR), Entry::Board(uuid, BoardUse { is_idle_while_wanted: true, ..used }))
    };
    let mut writer = Writer::new(path.clone(), "another boot".into());
    assert_eq!(
        writer.round(vec![wanted(0, 24), wanted(1, 26)], &dates(27 * HOUR), None, &name),
        Trouble::default()
    );
    let (rows, total) =
        query::rows(&path, [Timestamp::UNIX_EPOCH, dates(27 * HOUR).wall], By::User).unwrap();
    let idle = rows
        .iter()
        .map(|row| (row.name.as_deref(), row.figures.idle_hours))
        .filter(|(_, hours)| *hours > 0.0);
    assert_eq!(
        (Vec::from_iter(idle), total.idle_hours),
        (vec![(Some("alice"), 3.0), (None, 1.0)], 4.0)
    );
    assert_eq!(total.held_hours, 13.0);
}
