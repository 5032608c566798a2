//! From the released package to the present one. Run these with `make test-released`.

use serde_json::{Value, json};

use crate::harness::{
    Host, INSTALL, Screen, Shell, assert_has, package, released_package, running, until,
};

/// Who has what and who waits, as `status.json` shows it.
#[derive(Debug)]
struct Ownership {
    facts: Vec<String>,
    /// Each `since` and `until`, in seconds since 1970.
    times: Vec<i64>,
}

impl Ownership {
    fn of(host: &Host) -> Ownership {
        let mut seen = Ownership { facts: Vec::new(), times: Vec::new() };
        let mut note = |entry: &Value, keys: &[&str]| {
            let facts: Vec<_> = keys.iter().map(|key| format!("{key}={}", entry[key])).collect();
            seen.facts.push(facts.join(" "));
            for time in ["since", "until"].iter().filter_map(|key| entry[key].as_str()) {
                seen.times.push(host.root(&format!("date -d {time} +%s")).parse().unwrap());
            }
        };
        let status = host.json("status.json");
        for board in status["boards"].as_array().unwrap() {
            note(board, &["index", "state", "owner", "blocked", "app_clocks", "locked_clocks"]);
            for hold in board["holds"].as_array().unwrap() {
                note(hold, &["kind", "user", "pid"]);
            }
        }
        for waiter in status["queue"].as_array().unwrap() {
            note(waiter, &["place", "user", "pid", "count", "among"]);
        }
        seen
    }

    /// A time is shown in whole seconds, and two daemons may round it differently.
    fn matches(&self, other: &Ownership) -> bool {
        self.facts == other.facts
            && self.times.len() == other.times.len()
            && self.times.iter().zip(&other.times).all(|(ours, its)| ours.abs_diff(*its) <= 1)
    }
}

fn json_of(shell: &mut Shell, command: &str) -> Value {
    serde_json::from_str(&shell.ok(command)).unwrap()
}

/// A user's hours held, hours used and kWh, as this shell's `gpulock` reports them.
fn account(shell: &mut Shell, user: &str) -> [f64; 3] {
    let report = json_of(shell, "gpulock report --json");
    let row = report["rows"].as_array().unwrap().iter().find(|row| row["name"] == user);
    ["held_hours", "used_hours", "energy_kwh"]
        .map(|key| row.map_or(0.0, |row| row[key].as_f64().unwrap()))
}

/// The process with which a board's first hold ends.
fn holder(host: &Host, board: u32) -> String {
    host.json(&format!("{board}/status.json"))["holds"][0]["pid"].to_string()
}

/// The file of the module that the sshd of a board's login has loaded.
fn loaded_module(host: &Host, board: u32) -> String {
    host.root(&format!("grep -m1 -o '/.*pam_gpulock.*' /proc/{}/maps", holder(host, board)))
}

/// Whether the daemon's executable is that of the package that is unpacked at `/opt/present`.
fn runs_the_present_daemon(host: &Host) -> bool {
    let read = |file: &str| host.root(&format!("sha256sum < {file}"));
    read(&format!("/proc/{}/exe", host.daemon_pid())) == read("/opt/present/usr/bin/gpufs")
}

/// Waits until a waiter has become its command, and checks that it holds the board which it sees.
#[track_caller]
fn await_start(host: &Host, waiter: &str, board: u32) {
    let environment = || host.root(&format!("tr '\\0' ' ' < /proc/{waiter}/environ"));
    until(environment, |all| all.contains(&format!("CUDA_VISIBLE_DEVICES={board}")));
    assert_eq!(holder(host, board), waiter);
}

/// Without the module's report the hold would end too, but because its sshd has `exited`.
#[track_caller]
fn log_out(host: &Host, login: Shell, board: u32) {
    let sshd = holder(host, board);
    login.exit();
    let is_its = |event: &Value| event["pid"].as_u64() == sshd.parse().ok();
    let ended = until(|| host.events("hold_ended").into_iter().find(is_its), Option::is_some);
    assert_eq!(ended.unwrap()["why"], "logout");
    host.until(&format!("{board}/state"), "free");
}

#[test]
fn the_released_package_upgrades_under_logins_a_job_and_waiters_and_nothing_is_lost() {
    let host = Host::boot(0);
    let mut boards = ["", "", "", "", "", "", "", "", "model = 't4'"];
    host.write_scenario("", &boards);
    host.unpack(&package("deb"), "/opt/present");
    host.install_driver();
    host.install_released_package();
    assert!(!runs_the_present_daemon(&host));
    host.until("free", "0,1,2,3,4,5,6,7,8");

    // ada works for a while and stops, so her account should change no more.
    let mut ada = host.terminal("ada");
    let work = host.terminal("ada").nohup("gpulock run --gpu 0 -- sleep 600");
    host.until("0/owner", "ada");
    boards[0] = running(&work).leak();
    host.set_boards(&boards);
    until(|| account(&mut ada, "ada"), |figures| figures.iter().all(|figure| *figure > 0.0));
    host.kill(&work);
    host.until("free", "0,1,2,3,4,5,6,7,8");
    host.await_samples();

    // alice and bob stay logged in, and carol leaves a program behind.
    let [mut alice, mut carol] = ["alice", "carol"].map(|user| host.login(user));
    let mut bob = Screen::open(&host, "bob", "bash -l");
    let leftover = carol.nohup("sleep 600");
    carol.exit();
    bob.enter("gpulock lock 3; gpulock lock 4 --for 2h; gpulock lock 5 --hog");
    let job = host.terminal("bob").nohup("gpulock run --gpu 6 -- sleep 600");
    host.until("6/owner", "bob");
    let wait = "gpulock run --gpu 6 -- sleep 600";
    let [first, second] = ["ada", "carol"].map(|user| host.enqueue(&mut host.terminal(user), wait));
    ada.ok("gpulock set 7 blocked=1 && gpulock set 0 app_clocks=3505,1002");
    ada.ok("gpulock set 8 locked_clocks=585,1590 && gpulock prefs login=off");
    alice.ok("gpulock prefs email=alice@localhost");

    // Everything grows old enough that a time which started afresh would show.
    let age = || host.json("status.json")["queue"][1]["waited_seconds"].as_u64().unwrap();
    until(age, |seconds| *seconds >= 3);
    let states = "held lingering held held held held held blocked free";
    until(|| host.each("state").join(" "), |seen| seen == states);
    assert_eq!(
        [0, 2, 3, 4, 5, 6].map(|board| host.holds(board).join(" ")),
        ["login", "login", "terminal", "timed", "hog", "process"]
    );
    let before = Ownership::of(&host);
    let [adas, bobs] = ["ada", "bob"].map(|user| account(&mut alice, user));

    let said = host.root(&format!("{INSTALL} /tmp/gpulock.deb"));
    assert_has(said, "~released) ...");
    assert!(runs_the_present_daemon(&host));

    until(|| Ownership::of(&host), |after| after.matches(&before));
    assert_eq!(host.json("status.json")["warnings"], json!([]));
    assert_eq!(alice.ok("gpulock prefs"), "login=on\nemail=alice@localhost");
    assert_eq!(host.login("ada").devices(), "unset");
    let kept = account(&mut alice, "ada");
    assert!((0..3).all(|n| (kept[n] / adas[n] - 1.0).abs() < 1e-6), "{adas:?} became {kept:?}");
    assert!(account(&mut alice, "bob")[0] > bobs[0]);

    // The hook in bob's open shell is the released one, and now calls the present `gpulock`.
    assert_eq!(bob.devices(), "2,3,4,5");
    bob.enter("gpulock unlock 5");
    assert_eq!(bob.devices(), "2,3,4");

    // The waiters are the released `gpulock`, and start in their order.
    assert_eq!(holder(&host, 6), job);
    for (ending, next) in [(&job, &first), (&first, &second)] {
        host.kill(ending);
        await_start(&host, next, 6);
    }
    host.kill(&second);

    // Each board is still freed by the end of what it was tied to. alice's sshd has the released
    // module, whose file the upgrade has replaced.
    assert_has(loaded_module(&host, 0), "(deleted)");
    log_out(&host, alice, 0);
    assert_eq!(host.read("1/state"), "lingering");
    host.kill(&leftover);
    bob.exit();
    host.until("free", "0,1,2,3,5,6,8");
    assert_eq!(host.login("alice").devices(), "0");
}

#[test]
fn the_released_module_and_gpulock_work_with_the_present_daemon() {
    let host = Host::installed(3);
    host.unpack(&released_package(), "/opt/released");
    host.root(
        "module=$(find /opt/released -name pam_gpulock.so) &&
         sed -i \"s|pam_gpulock.so|$module|\" /etc/pam.d/common-session",
    );
    host.until("free", "0,1,2");
    let mut alice = host.login("alice");
    assert_eq!(alice.devices(), "0");
    assert_has(loaded_module(&host, 0), "/opt/released/");
    let [mut bob, mut ada] = ["bob", "ada"].map(|user| host.terminal(user));
    for shell in [&mut alice, &mut bob, &mut ada] {
        let found = shell.ok("PATH=/opt/released/usr/bin:$PATH; command -v gpulock");
        assert_eq!(found, "/opt/released/usr/bin/gpulock");
    }

    assert_eq!(alice.ok("gpulock lock 1"), "1");
    assert_eq!(alice.ok("(eval \"$(gpulock env)\"; echo $CUDA_VISIBLE_DEVICES)"), "0,1");
    assert_eq!(bob.ok("gpulock run -- printenv CUDA_VISIBLE_DEVICES"), "2");
    let (status, refusal) = bob.run("gpulock lock 1");
    assert_eq!(status, 75);
    assert_has(refusal, "alice");
    assert_eq!(bob.run("gpulock set 2 blocked=1").0, 77);

    let waiter = host.enqueue(&mut bob, "gpulock run --gpu 1 -- sleep 600");
    assert_has(ada.ok("gpulock queue"), "bob");
    assert_has(ada.ok("gpulock status"), "alice");
    assert_eq!(json_of(&mut ada, "gpulock status --json")["queue"][0]["pid"].to_string(), waiter);
    assert_eq!(alice.ok("gpulock unlock"), "1");
    await_start(&host, &waiter, 1);

    host.until("free", "2");
    assert_eq!(bob.ok("gpu_lock --id-to-hog; gpu_lock --free 2"), "2\nLock freed");
    assert_eq!(bob.ok("gpulock prefs login=off"), "login=off\nemail=");
    assert_eq!(host.login("bob").devices(), "unset");
    assert!(account(&mut bob, "alice")[0] > 0.0);

    ada.ok("gpulock set 2 app_clocks=3505,1002 && gpulock pause");
    assert_eq!(host.json("status.json")["driver"]["state"], "paused");
    ada.ok("gpulock resume && gpulock unlock --force 1");
    assert_eq!([host.read("2/app_clocks"), host.read("1/owner")], ["3505,1002", ""]);

    // The events include kinds and keys that were added after the release.
    assert_has(bob.ok("gpulock events"), "(forced)");
    assert_has(bob.ok("gpulock events --json"), r#""why":"forced""#);
    log_out(&host, alice, 0);
}

#[test]
fn shares_bookings_submitted_jobs_and_containers_come_through_an_upgrade() {
    let host = Host::before_installation();
    host.install_released_package();
    host.install_gate();
    host.root("systemctl enable --now gpulock-docker.socket");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    let mut carol = host.terminal("carol");
    bob.ok(
        "docker run -d --name web --gpus device=2 cuda sh -c 'trap exit TERM; sleep 600 & wait'",
    );
    let container = host.await_container(2, "web");
    carol.ok("gpulock lock 3 --gpu-memory 2G --hog; gpulock book 1 --at +2d --for 1h --note demo");
    let running = alice.submit("--gpu 3 --gpu-memory 4G -- gate");
    host.await_gate(&running);
    let waiting = bob.submit("--gpu 2 --array 1-3 -- true");
    until(|| host.queue().len(), |waiters| *waiters == 3);
    let kept = || ["3/shares", "bookings"].map(|file| host.read(file));
    let (before, owners) = (kept(), Ownership::of(&host));

    host.root(&format!("{INSTALL} /tmp/gpulock.deb"));
    until(|| Ownership::of(&host), |after| after.matches(&owners));
    assert_eq!((kept(), host.await_container(2, "web")), (before, container));
    assert_eq!(alice.given("--gpus all cuda"), "0");
    host.root("systemctl restart gpulock-docker");
    assert_eq!(bob.given("--gpus device=0 cuda"), "1");
    host.root("touch /tmp/go; docker stop web");
    alice.ok(&format!("gpulock wait {running}"));
    bob.ok(&format!("gpulock wait {waiting}"));
}
