//! Clocks, power and the other settings.

use crate::harness::{Host, Shell, assert_has, until, uuid};

/// The write fails with this errno and cause, and nothing reaches the driver.
#[track_caller]
fn refused(host: &Host, shell: &mut Shell, (value, file): (&str, &str), errno: &str, cause: &str) {
    let before = host.read(file);
    assert_eq!(shell.put(value, file), errno, "{value} > {file}");
    assert_has(shell.last_error(), cause);
    assert_eq!((host.read(file), host.take_calls()), (before, vec![]));
}

#[test]
fn each_setting_reaches_the_driver_and_reads_back() {
    let host = Host::start(&["", "model = 't4'"], "");
    let mut ada = host.terminal("ada");
    for (typed, file, call, reads) in [
        ("3505,1002", "0/app_clocks", "0 SetApplicationsClocks 3505 1002", "3505,1002"),
        ("3304 MHz, 989 MHz\r\n", "0/app_clocks", "0 SetApplicationsClocks 3304 989", "3304,989"),
        ("DEFAULT", "0/app_clocks", "0 ResetApplicationsClocks", "3505,1000"),
        ("200.5 W", "0/power_limit", "0 SetPowerManagementLimit 200500", "200.5"),
        ("default", "0/power_limit", "0 SetPowerManagementLimit 250000", "250"),
        ("on", "0/persistence_mode", "0 SetPersistenceMode 1", "1"),
        ("no", "0/autoboost", "0 SetDefaultAutoBoostedClocksEnabled 0", "0"),
        ("600,900", "1/locked_clocks", "1 SetGpuLockedClocks 600 900", "600,900"),
        ("default", "1/locked_clocks", "1 ResetGpuLockedClocks", "default"),
    ] {
        assert_eq!(ada.put(typed, file), "ok", "{typed} > {file}");
        assert_eq!((host.read(file), host.take_calls()), (reads.into(), vec![call.into()]));
    }
    let first = &host.events("set")[0];
    assert_eq!(
        [&first["user"], &first["file"], &first["value"]],
        ["ada", "app_clocks", "3505,1002"]
    );
}

#[test]
fn only_administrators_may_set_and_membership_counts_at_once() {
    let host = Host::with_boards(1);
    let mut alice = host.login("alice");
    for file in
        ["app_clocks", "locked_clocks", "power_limit", "persistence_mode", "autoboost", "blocked"]
    {
        refused(&host, &mut alice, ("1", &format!("0/{file}")), "EPERM", "group gpuadmin");
    }
    alice.ok("echo 200 | sudo tee /run/gpus/0/power_limit");
    host.root("sed -i s/:ada$/:alice/ /etc/group");
    assert_eq!(alice.put("210", "0/power_limit"), "ok");
    assert_eq!(host.terminal("ada").put("220", "0/power_limit"), "EPERM");
    host.reconfigure("admin_group = 'bob'");
    assert_eq!(host.terminal("bob").put("230", "0/power_limit"), "ok");
}

#[test]
fn a_bad_value_is_refused_with_the_nearest_good_ones() {
    let host = Host::start(&["", "model = 't4'"], "");
    let ada = &mut host.terminal("ada");
    refused(
        &host,
        ada,
        ("3505,1003", "0/app_clocks"),
        "EINVAL",
        "the nearest are 3505,1002 and 3505,1000",
    );
    refused(
        &host,
        ada,
        ("3500,1390", "0/app_clocks"),
        "EINVAL",
        "the nearest are 3505,1392 and 3505,1379",
    );
    refused(
        &host,
        ada,
        ("1002,3505", "0/app_clocks"),
        "EINVAL",
        "memory comes first, as in 3505,1002",
    );
    refused(&host, ada, ("fast", "0/app_clocks"), "EINVAL", "\"fast\" is neither");
    refused(&host, ada, ("300", "0/power_limit"), "EINVAL", "outside its 150 to 275 W");
    refused(&host, ada, ("2", "0/autoboost"), "EINVAL", "neither 1 nor 0");
    refused(&host, ada, ("300,2000", "1/locked_clocks"), "EINVAL", "300 to 1590 MHz");
}

#[test]
fn what_a_board_cannot_do_is_refused() {
    let host = Host::start(
        &[
            "model = 'p400'",
            "errors = { SetApplicationsClocks = 4 }",
            "model = 'p400'\nerrors = { SetApplicationsClocks = 3 }",
        ],
        "",
    );
    let ada = &mut host.terminal("ada");
    for write in [
        ("30", "0/power_limit"),
        ("1", "0/autoboost"),
        ("502,902", "0/locked_clocks"),
        ("2005,1252", "2/app_clocks"),
    ] {
        refused(&host, ada, write, "EOPNOTSUPP", "the board does not support it");
    }
    refused(&host, ada, ("3505,1002", "1/app_clocks"), "EPERM", "denies gpufs the permission");
}

#[test]
fn a_setting_that_does_not_read_back_fails() {
    let host = Host::start(&["ignores = ['SetPowerManagementLimit']"], "");
    let mut ada = host.terminal("ada");
    assert_eq!(ada.put("200", "0/power_limit"), "EOPNOTSUPP");
    assert_has(ada.last_error(), "accepted the power limit and did not apply it");
    assert_eq!((host.read("0/power_limit"), host.events("set").len()), ("250".into(), 0));
}

#[test]
fn locked_clocks_stand_in_for_application_clocks_memory_first() {
    let host = Host::start(&["model = 'rtx-3090'", "model = 'rtx-4000-ada'"], "");
    let mut ada = host.terminal("ada");
    assert_eq!(host.each("app_clocks"), ["N/A", "N/A"]);
    // The Ada board's clock is the last of its 194 steps.
    for (board, memory, graphics) in [(0, 9751, 1500), (1, 7001, 210)] {
        let pair = format!("{memory},{graphics}");
        assert_eq!(ada.put(&pair, &format!("{board}/app_clocks")), "ok");
        let calls = [
            format!("{board} SetMemoryLockedClocks {memory} {memory}"),
            format!("{board} SetGpuLockedClocks {graphics} {graphics}"),
        ];
        assert_eq!(host.take_calls(), calls);
        assert_eq!(
            [host.read(&format!("{board}/app_clocks")), host.read(&format!("{board}/clocks"))],
            [&*pair; 2]
        );
    }
    assert_eq!(
        [ada.put("default", "0/app_clocks"), ada.put("300,900", "1/locked_clocks")],
        ["ok", "ok"]
    );
    let calls = [
        "0 ResetMemoryLockedClocks",
        "0 ResetGpuLockedClocks",
        "1 ResetMemoryLockedClocks",
        "1 SetGpuLockedClocks 300 900",
    ];
    assert_eq!(host.take_calls(), calls);
    assert_eq!(host.each("app_clocks"), ["N/A", "N/A"]);
    assert_eq!(host.each("locked_clocks"), ["default", "300,900"]);
}

#[test]
fn the_stand_in_for_application_clocks_is_whole_or_not_at_all() {
    let host = Host::start(&["model = 'rtx-3090'"], "");
    let mut ada = host.terminal("ada");
    assert_eq!(ada.put("5001,900", "0/app_clocks"), "ok");
    host.set_boards(&["model = 'rtx-3090'\nerrors = { SetGpuLockedClocks = 3 }"]);
    host.take_calls();
    assert_eq!(ada.put("9751,1500", "0/app_clocks"), "EOPNOTSUPP");
    assert_eq!(
        host.take_calls(),
        ["0 SetMemoryLockedClocks 9751 9751", "0 SetMemoryLockedClocks 5001 5001"]
    );
    assert_eq!([host.read("0/app_clocks"), host.read("0/clocks")], ["5001,900", "5001,900"]);
}

#[test]
fn a_memory_clock_that_the_board_already_runs_at_needs_no_lock() {
    // A T4 cannot lock its memory, and driver 590 has retired its application clocks.
    let host = Host::without_daemon(&[""], "");
    host.write_scenario("version = '590.48.01'", &["model = 't4'\nutilization = 50"]);
    host.start_daemon();
    let ada = &mut host.terminal("ada");
    refused(&host, ada, ("405,900", "0/app_clocks"), "EOPNOTSUPP", "NVML error 26");
    assert_eq!(ada.put("5001,900", "0/app_clocks"), "ok");
    assert_eq!(
        (host.read("0/app_clocks"), host.take_calls()),
        ("5001,900".into(), vec!["0 SetGpuLockedClocks 900 900".into()])
    );
}

#[test]
fn settings_are_applied_again_in_order_after_the_driver_or_the_daemon_restarts() {
    let boards = ["", "model = 'rtx-3090'"];
    let host = Host::start(&boards, "");
    host.root("cd /run/gpus; echo 3505,1002 > 0/app_clocks; echo 0 > 0/autoboost; echo 200 > 0/power_limit
               echo 0 > 0/persistence_mode; echo 9751,1500 > 1/app_clocks; cd");
    let applied_again = || {
        host.until("1/clocks", "9751,1500");
        host.until("0/app_clocks", "3505,1002");
        let mut calls = host.take_calls();
        calls.sort_by_key(|call| call.starts_with('1'));
        let expected = [
            "0 SetPersistenceMode 0",
            "0 SetPowerManagementLimit 200000",
            "0 SetDefaultAutoBoostedClocksEnabled 0",
            "0 SetApplicationsClocks 3505 1002",
            "1 SetMemoryLockedClocks 9751 9751",
            "1 SetGpuLockedClocks 1500 1500",
        ];
        assert_eq!(calls, expected);
    };
    host.take_calls();
    host.write_scenario("error = 9", &boards);
    until(|| host.each("state"), |states| *states == ["lost", "lost"]);
    host.write_scenario("", &boards);
    applied_again();
    host.signal_daemon("KILL");
    host.start_daemon();
    applied_again();
}

#[test]
fn a_lost_or_hung_board_refuses_settings_and_they_do_not_land_later() {
    let host = Host::with_boards(2);
    host.set_boards(&["lost = true", ""]);
    host.until("0/state", "lost");
    let [mut ada, mut other] = ["ada", "ada"].map(|user| host.terminal(user));
    refused(&host, &mut ada, ("200", "0/power_limit"), "ENODEV", "GPU 0 is lost");

    host.write_scenario("", &["", "hang = true"]);
    // More writers than one user has threads.
    ada.begin("for _ in {1..9}; do put 200 1/power_limit & done | sort -u");
    host.until("0/state", "free");
    assert_eq!(other.put("210", "0/power_limit"), "ok");
    assert_eq!(ada.finish().1, "ETIMEDOUT");
    host.set_boards(&["", ""]);
    assert_eq!(host.each("power_limit"), ["210", "250"]);
}

#[test]
fn a_blocked_board_is_given_to_nobody_and_its_holds_run_on() {
    let host = Host::start(&["", "", ""], "boards.exclude = [1]");
    let alice = host.login("alice");
    let mut ada = host.terminal("ada");
    assert_eq!(ada.put("yes", "0/blocked"), "ok");
    assert_eq!(host.each("state"), ["blocked", "blocked", "free"]);
    assert_eq!(
        (host.each("blocked"), host.holds(0)),
        (vec!["1".into(), "1".into(), "0".into()], vec!["login".into()])
    );
    assert_eq!([ada.put("1", "1/lock"), ada.put("0", "1/blocked")], ["EBUSY", "EPERM"]);
    assert_has(ada.last_error(), "boards.exclude");
    let mut second = host.login("alice");
    assert_eq!(second.devices(), "2");
    alice.exit();
    host.until("0/owner", "");
    assert_eq!(host.login("bob").devices(), "");
    assert_eq!(ada.put("0", "0/blocked"), "ok");
    assert_eq!(host.read("free"), "0");
}

#[test]
fn set_takes_a_list_or_all() {
    let host = Host::with_boards(3);
    let mut ada = host.terminal("ada");
    assert_eq!(ada.ok(&format!("gpulock set '0, {},0' power_limit=200", uuid(2))), "");
    assert_eq!(host.each("power_limit"), ["200", "250", "200"]);
    assert_eq!(host.take_calls().len(), 2);
    ada.ok("gpulock set all power_limit=210 blocked=1");
    assert_eq!([host.each("power_limit"), host.each("blocked")], [["210"; 3], ["1"; 3]]);

    host.take_calls();
    for (user, typed, code, why) in [
        ("ada", "0,7 power_limit=220", 2, "There is no GPU \"7\""),
        ("ada", "0, power_limit=220", 2, "There is no GPU \"\""),
        ("ada", "all power_limit=220 app_clocks=fast", 2, "\"fast\" is neither"),
        ("bob", "all power_limit=220", 77, "gpuadmin"),
    ] {
        let (status, message) = host.terminal(user).run(&format!("gpulock set {typed}"));
        assert_eq!((status, message.matches(why).count()), (code, 1), "{typed}: {message}");
    }
    assert_eq!(host.take_calls(), [""; 0]);
}

#[test]
fn set_all_goes_on_past_a_board_that_refuses_and_leaves_out_instances() {
    let split = "model = 'a100'\nmig = true\ninstance = [{ profile = '1g.10gb' }]";
    let host = Host::start(&["", "model = 't4'", split], "");
    host.until("free", "0,1,2/mig/0");
    let (status, message) = host.terminal("ada").run("gpulock set all power_limit=200");
    assert_eq!((status, message.lines().count()), (2, 2), "{message}");
    assert_has(message, "Every change was made on GPU 0,2, but not on GPU 1.");
    assert_eq!([host.read("0/power_limit"), host.read("2/power_limit")], ["200"; 2]);
}
