//! Logins through the distribution's own PAM stacks, with logind.

use crate::harness::{Host, Screen, assert_has, until};

#[test]
fn logins_get_boards_and_see_and_use_the_mount() {
    let host = Host::installed(3);
    let [mut alice, mut ada] = ["alice", "ada"].map(|user| host.login(user));
    assert_eq!([alice.devices(), ada.devices()], ["0", "1"]);
    assert_has(alice.ok("cat /proc/self/cgroup"), "/user-1000.slice/session-");
    assert_eq!(alice.ok("echo 1 > /run/gpus/2/lock; cat /run/gpus/?/owner"), "alice\nada\nalice");
    assert_eq!(
        [alice.put("3505,1002", "0/app_clocks"), ada.put("3505,1002", "0/app_clocks")],
        ["EPERM", "ok"]
    );
    assert_has(host.root("ssh -tt ada@gpuhost <<< exit"), "gpulock: GPU 1");
    alice.exit();
    ada.exit();
    host.until("free", "0,1,2");
    until(
        || host.root("journalctl -u gpufs -p info..info -o cat"),
        |log| log.contains("hold_ended"),
    );
}

#[test]
fn nohup_and_tmux_keep_their_boards_after_logout() {
    let host = Host::installed(3);
    let [mut alice, mut bob, carol] = ["alice", "bob", "carol"].map(|user| host.login(user));
    let job = alice.nohup("sleep 600");
    bob.ok("tmux new-session -d 'sleep 600'");
    [alice, bob, carol].into_iter().for_each(|login| login.exit());
    until(|| host.events("lingering").len(), |count| *count == 2);
    assert_eq!(host.each("state"), ["lingering", "lingering", "free"]);

    let mut bob = host.login("bob");
    assert_eq!(bob.devices(), "1");
    bob.ok("tmux kill-server");
    bob.exit();
    host.kill(&job);
    host.until("free", "0,1,2");
}

#[test]
fn a_sessions_helpers_keep_no_board() {
    let host = Host::installed(1);
    host.root("loginctl enable-linger alice");
    until(|| host.root("systemctl is-active user@1000; true"), |state| state == "active");
    // tmux starts the user's bus by itself from 3.4 on, and `busctl` does so here in any case.
    host.root(r#"ssh alice@gpuhost 'busctl --user list && ssh-agent && tmux new -d "sleep 2"'"#);
    host.until("free", "0");
    assert_eq!(host.root("pgrep -c -u alice 'dbus-daemon|ssh-agent'"), "2");
}

#[test]
fn a_console_login_gets_a_board() {
    let host = Host::installed(1);
    host.install("fixtures/console_login.py", "/tmp/console.py");
    let screen = host.root("python3 /tmp/console.py");
    assert_has(&screen, "gpulock: GPU 0");
    assert_has(&screen, "board 0 is login carol ");
    host.until("free", "0");
}

#[test]
fn su_and_sudo_take_no_second_board() {
    let host = Host::installed(3);
    let mut alice = host.login("alice");
    for become_another in ["sudo -i", "sudo -i -u bob", "sudo su - bob -c", "sudo su bob -c"] {
        assert_eq!(
            alice.ok(&format!("{become_another} gpulock | head -1 | grep -o '. of 3 free'")),
            "2 of 3 free"
        );
    }
    assert_eq!((host.events("hold_began").len(), host.events("hold_ended").len()), (1, 0));
}

#[test]
fn the_package_brings_the_shell_hook_the_queue_and_the_old_scripts() {
    let host = Host::installed(3);
    let mut screen = Screen::open(&host, "alice", "bash -l");
    screen.enter("echo 1 > /run/gpus/2/lock");
    assert_eq!(screen.devices(), "0,2");

    let mut bob = host.terminal("bob");
    assert_eq!(
        bob.ok("gpu_lock.py --id-to-hog; cuthon -- -V 2>&-; echo $?; gpu_usage | wc -l"),
        "1\n75\n3"
    );
    assert_eq!(bob.python("import gpu_lock; print(gpu_lock.owner_of_lock(1))"), "bob");
    bob.ok("ls /usr/share/lua/5.{1..4}/obtain_gpu_lock_id.lua");
    host.enqueue(&mut bob, "gpulock run --gpu 2 -- sleep 600");
    host.write("/etc/gpulock/config.toml", "legacy.publish_locks = true");
    host.root("systemctl restart gpufs");
    screen.enter("gpulock unlock");
    until(
        || host.root("stat -c %U /dev/shm/gpu_lock_?; true"),
        |holders| holders == "alice\nbob\nbob",
    );
    assert_eq!(host.root("apt-get -q -y remove gpulock >/dev/null 2>&1; ls /dev/shm"), "");
}
