use ledger::Identity;

use super::*;

fn parse(bytes: &[u8]) -> Result<Config, Box<str>> {
    formats::config::parse(bytes).map_err(|error| error.to_string().into())
}

const FULL: &str = r#"admin_group = "wheel"
[login]
min_uid = 500
groups = ["lab"]
max_boards = 1
linger = "1h30m"
share = "8 GiB"
[login.group.lab]
share = "None"
[shares]
on_excess = "stop"
[boards]
exclude = [0, "2", "GPU-abc"]
slurm = [3]
export = "uuid"
busy_memory = "2G"
ignore_processes = ["dcgm"]
[limits]
max_time = "3d"
boards_per_user = 4
max_hold = "7d"
[limits.user.alice]
boards_per_user = "none"
[limits.group.lab]
max_time = "1d"
total_boards = 5
max_hold = "2d"
[idle]
lend_after = "Never"
stop_after = "2h"
reclaim = ["login", "hog"]
reclaim_after = "2h"
[enforce]
mode = "deny"
cgroup = "/sys/fs/cgroup/user.slice"
[notify]
command = ["/usr/bin/logger", "-t", "gpus"]
[legacy]
publish_locks = true
[accounts]
retention = "52w"
[serve]
listen = "[::]:80"
[queue]
half_life = "1s"
backfill = 0
reserve_for = "3s"
[bookings]
lead = "4s"
no_show = "5s"
max_ahead = "6s"
max_length = "7s"
[jobs]
grace = "8s"
keep = "9s"
keep_environment = "3s"
[fleet]
prometheus = "http://monitor:9090"
hosts = ["gpu1"]
"#;

#[test]
fn every_key_is_read() {
    let linger = Duration::from_secs(5400);
    let exclude =
        [BoardName::Index(0.into()), BoardName::Index(2.into()), BoardName::Uuid("GPU-abc".into())];
    let read = parse(FULL.as_bytes()).unwrap();
    let alice = Identity { name: Some("alice".into()), groups: vec!["lab".into()] };
    let bob = Identity { name: Some("bob".into()), groups: vec![] };
    let rules = read.policy().limits;
    let (hers, others) = (rules.of(1000, &alice), rules.of(1001, &bob));
    let days = |count: u64| Some(Duration::from_secs(count * 86_400));
    assert_eq!((hers.boards, hers.max_hold), (None, days(2)));
    assert_eq!((others.boards, others.max_hold), (Some(4), days(7)));
    assert_eq!((hers.max_time, others.max_time), (days(1), days(3)));
    assert_eq!(rules.totals, [("lab".into(), 5)].into());
    let seconds = Duration::from_secs;
    let expected = Config {
        limits: read.limits,
        accounts: Accounts { retention: days(364).unwrap() },
        serve: Serve { listen: "[::]:80".parse().unwrap() },
        fleet: Fleet { prometheus: Some("http://monitor:9090".into()), hosts: vec!["gpu1".into()] },
        idle: Idle {
            reclaim: vec![HoldKind::Login, HoldKind::Hog],
            reclaim_after: Duration::from_secs(7200),
            lend_after: Word(OrNever(None)),
            stop_after: Word(OrNever(Some(Duration::from_secs(7200)))),
        },
        queue: Queue { half_life: seconds(1), backfill: seconds(0), reserve_for: seconds(3) },
        bookings: Bookings {
            lead: seconds(4),
            no_show: seconds(5),
            max_ahead: seconds(6),
            max_length: seconds(7),
        },
        shares: Shares { on_excess: common::status::OnExcess::Stop },
        jobs: Jobs { grace: seconds(8), keep: seconds(9), keep_environment: seconds(3) },
        enforce: Enforce { mode: Mode::Deny, cgroup: Some("/sys/fs/cgroup/user.slice".into()) },
        notify: Notify { command: ["/usr/bin/logger", "-t", "gpus"].map(String::from).into() },
        admin_group: "wheel".into(),
        legacy: Legacy { publish_locks: true },
        login: Login {
            min_uid: 500,
            groups: vec!["lab".into()],
            max_boards: 1,
            linger,
            share: Word(Size::Mebibytes(8192)),
            group: [("lab".into(), LoginGroup { share: Word(Size::Whole) })].into(),
        },
        boards: Boards {
            exclude: exclude.map(Word).into(),
            slurm: vec![Word(BoardName::Index(3.into()))],
            export: Export::Uuid,
            busy_memory: Word(BusyMemory::Mebibytes(2048)),
            ignore_processes: vec!["dcgm".into()],
        },
    };
    assert_eq!(parse(FULL.as_bytes()), Ok(expected));
    assert_eq!(parse(b""), Ok(Config::default()));
}

#[test]
fn a_printed_configuration_reads_back_the_same() {
    for linger in ["0", "1500ms", "90s", "1h30m", "2d"] {
        let config = parse(FULL.replace("1h30m", linger).as_bytes()).unwrap();
        assert_eq!(parse(toml::to_string(&config).unwrap().as_bytes()), Ok(config));
    }
}

#[test]
fn the_installed_file_and_the_manual_show_every_key_with_its_default() {
    let defaults = toml::Table::try_from(Config::default()).unwrap();
    let installed = include_str!("../../../etc/config.toml");
    assert_eq!(parse(installed.as_bytes()), Ok(Config::default()));
    // A setting is commented out with a bare `#`, and prose has a space after it.
    let settings = installed.lines().filter(|line| !line.starts_with("# "));
    let uncommented: Vec<_> = settings.map(|line| line.trim_start_matches('#')).collect();
    assert_eq!(uncommented.join("\n").parse(), Ok(defaults.clone()));
    let manual = include_str!("../../../docs/configuration.md").split("```").nth(1).unwrap();
    assert_eq!(manual.trim_start_matches("toml").parse(), Ok(defaults));
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let crlf = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    let utf16: Vec<u8> = crlf.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(crlf.as_bytes()), parse(FULL.as_bytes()));
    assert_eq!(parse(&utf16), parse(FULL.as_bytes()));
}

#[test]
fn an_error_names_its_line_and_key() {
    for (text, start) in [
        ("\n[login]\nlinger = 15", "line 3: login.linger: \"15\" lacks a unit"),
        ("[login]\nmax_boards = -1", "line 2: login.max_boards: invalid value"),
        (
            "login.min_uid = '5'",
            "line 1: login.min_uid: invalid type: string \"5\", expected a whole",
        ),
        ("[login]\nmaxboards = 1", "line 2: login.maxboards: unknown field"),
        ("[login]\ngroups = [\"\"]", "line 2: login.groups[0]: \"\" is not a name"),
        ("[boards]\nexport = \"name\"", "line 2: boards.export: unknown variant"),
        ("[boards]\nexclude = [\"first\"]", "line 2: boards.exclude[0]: \"first\" is neither"),
        ("[login]\nlinger = 15m", "line 2: \"linger = 15m\": "),
        ("[quota]\nmode = 'deny'", "line 1: quota: unknown field"),
        ("[enforce]\nmode = 'kill'", "line 2: enforce.mode: unknown variant"),
        (
            "enforce.cgroup = 'user.slice'",
            "line 1: enforce.cgroup: \"user.slice\" is not an absolute",
        ),
        ("notify.command = ['tell me']", "line 1: notify.command: \"tell me\" is not an absolute"),
        ("idle.reclaim = ['shell']", "line 1: idle.reclaim[0]: unknown variant"),
        ("accounts.retention = '12m'", "line 1: accounts.retention: it must be at least 1d"),
        ("serve.listen = '9566'", "line 1: serve.listen: invalid socket address"),
        ("limits.max_hold = 0", "line 1: limits.max_hold: no hold could last"),
        ("limits.total_boards = 4", "line 1: limits.total_boards: unknown field"),
        ("queue.reserve_for = 0", "line 1: queue.reserve_for: it cannot be no time"),
        ("idle.lend_after = 0", "line 1: idle.lend_after: it cannot be no time; to turn it off"),
        ("[limits.user]\nalice = 2", "line 2: limits.user.alice: invalid type"),
        (
            "limits.group.lab.boards_per_user = -1",
            "line 1: limits.group.lab.boards_per_user: \"-1\" is",
        ),
    ] {
        let error = parse(text.as_bytes()).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}
