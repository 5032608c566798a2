//! Who gets which board at login, and what else passes through PAM unharmed.

use crate::harness::{Host, assert_has, running, until, uuid};

#[test]
fn the_four_lines_of_the_readme() {
    let host = Host::with_boards(2);
    let mut alice = host.login("alice");
    assert_eq!(alice.ok("echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"), "0 PCI_BUS_ID");
    assert_eq!(alice.ok("cat /run/gpus/0/owner"), "alice");
    alice.ok("echo 1 > /run/gpus/1/lock");
    assert_eq!(host.each("owner"), ["alice", "alice"]);
    host.login("ada").ok("echo 3505,1002 > /run/gpus/0/app_clocks");
    assert_eq!(host.read("0/app_clocks"), "3505,1002");
}

#[test]
fn the_demo_plays() {
    let host = Host::without_daemon(&[""], "");
    let output = host.root("bash /run/world/scripts/demo.sh play simulated");
    assert_has(
        &output,
        "alice$ echo $CUDA_VISIBLE_DEVICES\n0\nalice$ cat /run/gpus/0/owner\nalice\n",
    );
    assert_has(&output, "ada$ cat /run/gpus/0/app_clocks\n3505,1002\n");
}

#[test]
fn users_get_different_boards_and_a_third_login_shares() {
    let host = Host::with_boards(5);
    let mut logins = ["alice", "bob", "alice", "alice"].map(|user| host.login(user));
    assert_eq!(logins.each_mut().map(|login| login.devices()), ["0", "1", "2", "0"]);
    assert_eq!(host.each("owner"), ["alice", "bob", "alice", "", ""]);
    assert_eq!(host.holds(0), ["login", "login"]);
}

#[test]
fn a_full_machine_lets_you_in_with_no_board_and_says_who_has_them() {
    let host = Host::with_boards(2);
    let mut logins = ["alice", "alice", "bob", "carol"].map(|user| host.login(user));
    assert_eq!(logins.each_mut().map(|login| login.devices()), ["0", "0", "1", ""]);
    let screen = host.root("ssh -tt carol@gpuhost <<< exit");
    assert_has(&screen, "gpulock: no GPU is free (0 alice, 1 bob)");
    assert_has(&screen, "gpulock run");
}

#[test]
fn an_interactive_login_is_told_one_line_unless_the_module_is_quiet() {
    let host = Host::with_boards(1);
    let told = || host.root("ssh -tt alice@gpuhost <<< exit | grep gpulock || true");
    assert_eq!(
        told(),
        "gpulock: GPU 0 (GeForce GTX TITAN X) is yours until you log out, unless you are idle for 1h and someone needs it."
    );
    assert_eq!(
        host.root("pamtester sshd alice 'open_session(PAM_SILENT)' | grep -c gpulock || true"),
        "0"
    );
    host.module_options("quiet timeout=20s");
    assert_eq!(told(), "");
}

#[test]
fn file_transfer_is_unharmed_with_a_board_without_one_and_with_no_daemon() {
    let host = Host::with_boards(1);
    host.module_options("on_error=hide timeout=1s");
    host.root("head -c 300000 /dev/urandom > data");
    let transfer = || {
        let output = host.root(
            "scp -q data bob@gpuhost:a && scp -qO data bob@gpuhost:b && rsync data bob@gpuhost:c &&
             sftp -q -b <(echo '@put data d') bob@gpuhost && ssh bob@gpuhost cat a b c d > back 2>/dev/null &&
             cat data data data data | cmp - back && rm /home/bob/[abcd]",
        );
        assert_eq!(output, "");
    };
    transfer();
    host.until("0/state", "free");
    let _alice = host.login("alice");
    transfer();
    host.signal_daemon("KILL");
    transfer();
}

#[test]
fn root_su_and_sudo_take_nothing() {
    let host = Host::with_boards(4);
    assert_eq!(host.login("root").devices(), "unset");
    assert_eq!(host.root("su - bob -c 'echo ${CUDA_VISIBLE_DEVICES-unset}'"), "0");
    let mut alice = host.login("alice");
    assert_eq!(alice.ok("sudo -i -u bob cat /run/gpus/free"), "1,2,3");
    assert_eq!(alice.ok("sudo su - bob -c 'cat /run/gpus/free'"), "1,2,3");
    assert_eq!(host.events("hold_began").len(), 1);
    assert_eq!(host.holds(0), ["login"], "closing their sessions leaves the login's hold");
}

#[test]
fn the_module_serves_the_services_it_is_given_and_logs_a_bad_option() {
    let host = Host::with_boards(1);
    host.module_options("services=su timeout=20s debug colour=red");
    assert_eq!(host.login("alice").ok("cat /run/gpus/free"), "0");
    assert_eq!(host.root("su bob -c 'cat /run/gpus/0/owner' | tail -1"), "bob");
    until(|| host.log("syslog"), |log| log.contains("service sshd is not in services="));
    assert_has(host.log("syslog"), "skipping option \"colour=red\"");
}

#[test]
fn system_users_and_those_outside_the_groups_are_left_untouched() {
    let host = Host::with_boards(4);
    assert_eq!(host.login("backup").devices(), "unset");
    host.reconfigure("[login]\nmin_uid = 900\ngroups = [\"lab\", \"backup\", \"no-such-group\"]");
    let mut logins = ["bob", "alice", "backup"].map(|user| host.login(user));
    assert_eq!(logins.each_mut().map(|login| login.devices()), ["unset", "0", "1"]);
    until(|| host.read("status"), |status| status.contains("there is no group no-such-group"));
}

#[test]
fn with_max_boards_1_all_of_a_users_logins_share() {
    let host = Host::start(&["", "", ""], "login.max_boards = 1");
    let mut logins = ["alice", "alice"].map(|user| host.login(user));
    assert_eq!(logins.each_mut().map(|login| login.devices()), ["0", "0"]);
}

#[test]
fn a_busy_board_goes_only_to_its_one_user() {
    let host = Host::with_boards(3);
    let [bobs, carols] = ["bob", "carol"].map(|user| host.terminal(user).nohup("sleep 600"));
    let both = format!("process = [{{ pid = {bobs} }}, {{ pid = {carols} }}]");
    host.set_boards(&[&both, "", &running(&bobs)]);
    assert_eq!(host.each("state"), ["busy", "free", "busy"]);
    let mut logins = ["bob", "carol", "alice"].map(|user| host.login(user));
    assert_eq!(logins.each_mut().map(|login| login.devices()), ["2", "1", ""]);
}

#[test]
fn uuids_are_exported_whenever_an_index_could_name_the_wrong_board() {
    let host = Host::start(&["model = 'a100'", ""], "");
    let mut stays = host.login("alice");
    assert_eq!(stays.devices(), "0");
    let exported = || host.login("alice").devices();

    host.set_boards(&["model = 'a100'", "lost = true"]);
    host.until("1/state", "lost");
    assert_eq!(exported(), uuid(0));
    host.reconfigure("boards.export = 'index'");
    assert_eq!(exported(), "0");
    host.reconfigure("");

    host.set_boards(&["model = 'a100'\nmig = true", ""]);
    host.until("1/state", "free");
    assert_eq!(host.login("bob").devices(), uuid(1));

    host.set_boards(&["model = 'a100'", ""]);
    assert_eq!(exported(), "0");
    host.reconfigure("boards.export = 'uuid'");
    assert_eq!(exported(), uuid(0));
}

#[test]
fn closing_the_session_frees_the_board_while_its_process_lives() {
    let host = Host::with_boards(1);
    let output = host.root("pamtester login alice open_session close_session");
    assert_has(output, "GPU 0");
    assert_eq!(host.events("hold_ended")[0]["why"], "logout");
}

#[test]
fn a_stack_that_has_the_module_twice_takes_one_hold() {
    let host = Host::with_boards(3);
    host.root("echo '@include common-session' >> /etc/pam.d/sshd");
    assert_eq!(host.login("alice").devices(), "0");
    assert_eq!(host.events("hold_began").len(), 1);
}

#[test]
fn only_root_speaks_for_another_user() {
    let host = Host::with_boards(2);
    let _alice = host.login("alice");
    let answers = host.terminal("bob").python(
        r#"
import json, socket
session = {"uid": 1000, "token": 1}
for body in {"login": {"session": session, "user": "alice", "wait_ms": 0}}, {"logout": session}:
    with socket.socket(socket.AF_UNIX) as s:
        s.connect("/run/gpulock/socket")
        s.sendall(json.dumps({"version": 1, "body": body}).encode() + b"\n")
        print(json.load(s.makefile())["body"]["refused"]["fault"])
"#,
    );
    assert_eq!(answers, "not_allowed\nnot_allowed");
    assert_eq!(host.each("owner"), ["alice", ""]);
}
