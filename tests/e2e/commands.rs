//! `gpulock`'s commands, their selectors and their exit codes.

use crate::harness::{Host, Screen, Shell, assert_has, until, uuid};

const SHOW: &str = "printenv CUDA_VISIBLE_DEVICES";

#[track_caller]
fn refused(shell: &mut Shell, command: &str, code: i32, why: &str) {
    let (status, message) = shell.run(command);
    assert_has(&message, why);
    assert_eq!(status, code, "{command}: {message}");
}

#[test]
fn run_passes_on_arguments_input_signals_and_the_exit_status() {
    let host = Host::with_boards(2);
    let mut alice = host.terminal("alice");
    let words = r#"'two  words' "it's" '"quoted"' '' -n '$HOME' $'caf\xe9' --"#;
    assert_eq!(
        alice.ok(&format!("gpulock run -- printf '[%q]' {words}")),
        alice.ok(&format!("/usr/bin/printf '[%q]' {words}"))
    );
    assert_eq!(alice.ok("echo in | gpulock run cat -n"), "1\tin");
    assert_eq!(alice.run("gpulock run -- sh -c 'exit 42'").0, 42);
    assert_eq!(alice.ok("gpulock run -- yes | head -1; echo ${PIPESTATUS[0]}"), "y\n141");
    assert_eq!(alice.ok("CUDA_VISIBLE_DEVICES=7 CUDA_DEVICE_ORDER=x gpulock run --gpu 1 -- sh -c 'echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER'"), "1 PCI_BUS_ID");

    let job = alice.nohup(
        "gpulock run -- sh -c 'trap \"exit 7\" USR1; touch ~/ready; while :; do sleep 0.05; done'",
    );
    until(|| host.path("/home/alice/ready").exists(), |ready| *ready);
    assert_eq!(
        alice.ok("gpulock unlock >/dev/null 2>&1; cat /run/gpus/?/holds | grep -o 'pid=.*'"),
        format!("pid={job}")
    );
    assert_eq!(alice.run(&format!("kill -USR1 {job}; wait {job}")).0, 7);

    refused(
        &mut alice,
        "gpulock run -- no-such-program",
        127,
        "no-such-program: command not found",
    );
    refused(&mut alice, "gpulock run -- /etc/passwd", 126, "/etc/passwd: permission denied");
    refused(&mut alice, "GPULOCK_SOCKET=/tmp/none gpulock run -- true", 69, "Is gpufs running");
    host.until("free", "0,1");
}

#[test]
fn selectors_pick_boards_and_what_can_never_be_met_is_refused_at_once() {
    let host = Host::start(
        &["", "model = 't4'", "model = 'rtx-4000-ada'", "model = 'a100'", "model = 'a100'"],
        "boards.exclude = [4]",
    );
    let mut alice = host.terminal("alice");
    for (selectors, boards) in [
        ("--model T4", "1"),
        ("--min-memory 20G -n 2", "2,3"),
        ("--min-memory '20 gb'", "2"),
        ("--min-memory 21GiB --timeout 1h30m", "3"),
        ("--min-memory 12G --timeout 1.5h", "0"),
        ("--gpu 3,1 --timeout 90m", "1,3"),
        (&format!("--gpu '2, {}' -n 1", uuid(1)), "1"),
    ] {
        assert_eq!(alice.ok(&format!("gpulock run {selectors} -- {SHOW}")), boards, "{selectors}");
        host.until("free", "0,1,2,3");
    }
    for (selectors, code, why) in [
        ("-n 5", 75, "can ever be given out number 4"),
        ("--model h100", 75, "number 0"),
        ("--model a100 -n 2", 75, "number 1"),
        ("--gpu 4", 75, "number 0"),
        ("--gpu 9", 2, "There is no GPU \"9\""),
        ("-n 0", 2, "0 is not in"),
        ("--min-memory 20", 2, "'--min-memory <SIZE>': \"20\" lacks a unit"),
        ("--timeout 90", 2, "'--timeout <TIME>': \"90\" lacks a unit"),
        ("--no-wait --timeout 1h", 2, "cannot be used with"),
    ] {
        refused(&mut alice, &format!("gpulock run {selectors} -- true"), code, why);
    }
}

#[test]
fn a_selector_that_fits_one_board_does_not_name_it() {
    let host = Host::start(&["", "model = 'a100'"], "");
    let mut alice = host.terminal("alice");
    assert_eq!(alice.ok("gpulock lock -q --model a100 --for 8h"), "1");
    refused(&mut alice, "gpulock lock --model a100 --for 1s", 75, "1 alice");
}

#[test]
fn a_bare_unlock_spares_a_script_that_runs_in_the_background() {
    let host = Host::with_boards(1);
    let mut alice = host.terminal("alice");
    alice.nohup("sh -c 'gpu_lock --id $$; sleep 600'");
    host.until("0/owner", "alice");
    assert_has(alice.ok("gpulock unlock"), "no hold to end");
    assert_eq!(host.holds(0), ["process"]);
}

#[test]
fn least_used_shares_its_users_own_boards_and_never_anothers() {
    let host = Host::with_boards(3);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock 0");
    let jobs = [1, 2].map(|board| alice.nohup(&format!("gpulock run --gpu {board} -- sleep 600")));
    let using = |job: &str, mib| format!("process = [{{ pid = {job}, memory = {mib} }}]");
    host.until("free", "");
    host.set_boards(&["", &using(&jobs[0], 900), &using(&jobs[1], 300)]);
    assert_eq!(alice.ok(&format!("gpulock run --least-used -- {SHOW}")), "2");
    refused(&mut alice, "gpulock run --no-wait -- true", 75, "The boards: 0 bob, 1 alice, 2 alice");
    refused(
        &mut alice,
        "gpulock run --least-used -n 3 --no-wait -- true",
        75,
        "leave out --no-wait",
    );
}

#[test]
fn several_boards_are_chosen_by_nvlink_then_switch_then_node() {
    let place = |node: u32, rest: &str| format!("node = {node}\n{rest}");
    let boards = [
        place(0, ""),
        place(1, "switch = 1"),
        place(2, ""),
        place(3, "nvlink = 1"),
        place(1, "switch = 1"),
        place(4, ""),
        place(2, ""),
        place(5, "nvlink = 1"),
    ];
    let host = Host::start(&boards.each_ref().map(String::as_str), "");
    until(|| host.json("3/status.json")["links"].to_string(), |links| links == r#"[[7,"nvlink"]]"#);
    assert_eq!(
        host.terminal("alice").ok("for _ in 1 2 3 4; do gpulock lock -n 2; done"),
        "3,7\n1,4\n2,6\n0,5"
    );
}

#[test]
fn lock_takes_each_kind_of_hold_and_unlock_gives_back_the_right_ones() {
    let host = Host::with_boards(6);
    let [mut login, mut other, mut bob] =
        [host.login("alice"), host.terminal("alice"), host.terminal("bob")];
    assert_eq!(login.ok("gpulock lock 1; gpulock lock 1; gpulock lock -q 2 --for 90m; gpulock lock --gpu 3 --pid $$"), "1\n1\n2\n3");
    assert_eq!(other.ok("gpulock lock 4,5 --hog"), "4,5");
    assert_eq!(
        [0, 1, 2, 3, 4].map(|board| host.holds(board).join("+")),
        ["login", "terminal", "timed", "process", "hog"]
    );

    refused(
        &mut bob,
        "gpulock lock 1",
        75,
        "GPU 1 belongs to alice. 'gpulock status' shows the others",
    );
    refused(&mut bob, "gpulock lock", 75, "gpulock lock --wait");
    refused(&mut bob, "gpulock unlock 1", 77, "GPU 1 belongs to alice");
    refused(&mut bob, "gpulock unlock --force 1", 77, "gpuadmin");
    refused(&mut bob, "gpulock lock --for 2", 2, "lacks a unit");
    refused(&mut bob, "gpulock lock --hog --for 2h", 2, "cannot be used with");
    refused(&mut bob, "gpulock lock --pid 1", 77, "not yours");

    assert_eq!(login.ok("gpulock unlock --pid $$; gpulock unlock"), "3\n1,2");
    assert_eq!(host.terminal("ada").ok("gpulock unlock --force 5"), "5");
    assert_eq!(login.ok("gpulock unlock"), "4");
    assert_has(login.ok("gpulock unlock"), "no hold to end");
    assert_eq!((host.read("free"), login.ok("gpulock unlock 0")), ("1,2,3,4,5".into(), "0".into()));
}

#[test]
fn set_writes_settings_by_name_after_reading_them_all() {
    let host = Host::with_boards(1);
    let mut ada = host.terminal("ada");
    refused(
        &mut ada,
        "gpulock set 0 power_limit=200 app_clocks=fast",
        2,
        "app_clocks: \"fast\" is neither",
    );
    refused(&mut ada, "gpulock set 0 fan=50", 2, "is not one of the settings app_clocks");
    refused(&mut ada, "gpulock set 0 blocked", 2, "KEY=VALUE");
    refused(&mut host.terminal("bob"), "gpulock set 0 power_limit=200", 77, "gpuadmin");
    assert_eq!(host.take_calls(), [""; 0]);
    ada.ok("gpulock set 0 'app_clocks=3505 MHz, 1002 MHz' Power-Limit=200W blocked=on");
    assert_eq!(
        [host.read("0/app_clocks"), host.read("0/power_limit"), host.read("0/state")],
        ["3505,1002", "200", "blocked"]
    );
    refused(
        &mut ada,
        "gpulock set 0 autoboost=0 power_limit=999",
        2,
        "275 W. Already set: autoboost.",
    );
}

#[test]
fn preferences_are_each_users_own_and_outlast_a_reboot() {
    let host = Host::with_boards(2);
    let mut alice = host.terminal("alice");
    assert_eq!(alice.ok("gpulock prefs"), "login=on\nemail=");
    assert_has(alice.ok("gpulock prefs login=OFF email=alice@example.org"), "no mail will come");
    refused(&mut alice, "gpulock prefs login=on email=alice", 2, "not an address");
    refused(&mut alice, "gpulock prefs colour=red", 2, "is not login, email or notify");
    host.signal_daemon("KILL");
    host.root("rm -r /run/gpulock");
    host.start_daemon();
    assert_eq!(alice.ok("gpulock prefs"), "login=off\nemail=alice@example.org");
    let mut login = host.login("alice");
    assert_eq!([login.devices(), login.ok(&format!("gpulock run -- {SHOW}"))], ["unset", "0"]);
    host.until("free", "0,1");
    assert_eq!(host.login("bob").devices(), "0");
    assert_eq!(alice.ok("gpulock prefs login=on email="), "login=on\nemail=");
}

#[test]
fn events_are_told_in_words_and_followed_across_a_restart() {
    let host = Host::with_boards(1);
    let mut bob = host.terminal("bob");
    bob.begin("gpulock events -f");
    bob.line_with("gpufs has started");
    host.terminal("alice").ok("gpulock lock --hog");
    bob.line_with("GPU 0: alice takes a hog hold");
    host.signal_daemon("KILL");
    host.start_daemon();
    host.root("gpulock unlock 0");
    bob.line_with("gpufs has started");
    bob.line_with("GPU 0: alice's hog hold ends (forced)");
    assert_eq!(host.root("gpulock events --json"), host.read("events"));
}

#[test]
fn status_fits_80_columns_and_has_colour_only_on_a_terminal() {
    let host = Host::start(
        &["model = 'rtx-4000-ada'", "model = 'a100'", "lost = true"],
        "boards.exclude = [1]",
    );
    host.root("sed -i s/^user1:/a-user-with-a-very-long-name:/ /etc/passwd; cp /bin/sleep /usr/bin/a-long-program-name");
    let mut user = host.terminal("2001");
    let pids = [0; 6]
        .map(|_| format!("{{ pid = {}, memory = 3000 }}", user.nohup("a-long-program-name 600")));
    user.ok("gpulock lock 0");
    host.set_boards(&[
        &format!("model = 'rtx-4000-ada'\nprocess = [{}]", pids.join(",")),
        "model = 'a100'",
        "errors = { GetMemoryInfo = 17 }",
    ]);
    let plain = user.ok("gpulock");
    assert!(
        plain.lines().all(|line| line.chars().count() <= 80) && !plain.contains('\x1b'),
        "{plain}"
    );
    assert_has(
        plain.replace("\n ", ""),
        "GPU 2 is lost: the operating system blocks access to the board (NVML error 17).",
    );

    let mut screen = Screen::open(&host, "bob", "bash --norc");
    screen.press("gpulock; NO_COLOR=1 gpulock\r");
    assert_has(screen.shell.line_with("held"), "\x1b[36mheld\x1b[0m");
    assert!(!screen.shell.line_with("held").contains('\x1b'));
    assert_has(user.ok("gpulock run --help; gpulock --help"), "Examples:\n  gpulock run -n 2");
}

#[test]
fn slurms_numbers_go_by_the_device_files_or_under_autodetect_by_the_bus() {
    let host = Host::start(&["", "minor = 2", "minor = 1"], "boards.slurm = [1, 2]");
    let job = "SLURM_CONF=/tmp/slurm.conf SLURM_JOB_ID=7 SLURM_JOB_UID=1001 SLURM_JOB_GPUS=0 \
        SLURM_GPUS_ON_NODE=1 CUDA_VISIBLE_DEVICES=0 gpulock slurm";
    let last_export =
        || host.root(&format!("{job} task-prolog | grep CUDA_VISIBLE_DEVICES | tail -1"));
    for (gres, board) in [("Name=gpu File=/dev/nvidia[1-2]", 2), ("AutoDetect=NVML", 1)] {
        host.write("/tmp/gres.conf", gres);
        host.root(&format!("rm -f /tmp/cgroup.conf; {job} prolog"));
        assert_eq!(host.read(&format!("{board}/owner")), "bob");
        assert!(last_export().ends_with(&format!("={board}")));
        host.write("/tmp/cgroup.conf", "ConstrainDevices=yes");
        assert!(last_export().ends_with("=0"));
        host.root(&format!("{job} epilog"));
    }
}
