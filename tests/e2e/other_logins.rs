//! Ways in besides a plain SSH login: `login -h`, mosh and JupyterHub.

use crate::harness::{Host, assert_has, recipe, until};

#[test]
fn the_service_remote_gets_a_board() {
    let host = Host::with_boards(1);
    host.root("cp /etc/pam.d/login /etc/pam.d/remote");
    assert_has(host.root("pamtester remote bob open_session"), "GPU 0");
}

#[test]
fn moshs_user_keeps_the_board_as_a_login_even_with_no_time_to_linger() {
    let host = Host::start(&["", ""], "login.linger = '0'");
    // The client's terminal. Root's own processes hold nothing.
    let mut desk = host.terminal("root");
    desk.ok("tmux new-session -d 'mosh alice@gpuhost'");
    let holds = || host.json("0/status.json")["holds"].take();
    until(holds, |holds| {
        holds.as_array().unwrap().iter().map(|it| &it["program"]).eq(["mosh-server"])
    });
    assert_eq!((host.holds(0), host.events("vacated").len()), (vec!["login".into()], 0));
    assert_eq!(host.login("bob").devices(), "1");

    host.signal_daemon("KILL");
    host.start_daemon();
    desk.ok(r#"tmux send-keys 'echo "on $CUDA_VISIBLE_DEVICES"; gpulock env' Enter"#);
    assert_has(desk.shows("CUDA_VISIBLE_DEVICES='0'"), "on 0");
    desk.ok("tmux send-keys exit Enter");
    host.until("0/state", "free");
}

#[test]
fn gpulock_login_runs_its_command_with_a_board_with_none_and_with_no_daemon() {
    let host = Host::with_boards(1);
    let mut bob = host.terminal("bob");
    let show = r#"gpulock login -- sh -c 'echo "[$CUDA_VISIBLE_DEVICES]"; exit 7'"#;
    let (status, said) = bob.run(show);
    assert!(status == 7 && said.ends_with("needs it.\n[0]"), "{said}");
    host.until("0/state", "free");
    let _alice = host.login("alice");
    assert_has(bob.run(show).1, "no GPU is free (0 alice)");
    host.signal_daemon("TERM");
    let (status, said) = bob.run(show);
    assert!(status == 7 && said.contains("hidden") && said.ends_with("[]"), "{said}");
    assert_eq!(bob.run("gpulock login -- nothing-such").0, 127);
}

/// The real hub and its real servers. `hub_config.py` stands in only for the proxy.
fn hub(boards: usize, config: &str) -> Host {
    let host = Host::with_boards(boards);
    host.install_tree("hub", "/usr/local/hub");
    host.install("fixtures/hub_config.py", "/tmp/hub_config.py");
    host.install("fixtures/hub_client.py", "/usr/bin/hub");
    host.write("/tmp/recipe.py", config);
    host.root(
        "cat /tmp/recipe.py >> /tmp/hub_config.py; chmod -R a+rX /usr/local/hub
         sed -i '1c #!/usr/bin/python3' /usr/local/hub/bin/jupyterhub*
         PYTHONPATH=/usr/local/hub PATH=$PATH:/usr/local/hub/bin \
             setsid -f jupyterhub -f /tmp/hub_config.py >>/var/log/syslog 2>&1",
    );
    until(|| host.root("hub ping 2>&1; true"), |said| said == "ok");
    host
}

#[test]
fn under_the_manuals_recipe_each_jupyterhub_server_has_its_own_hold() {
    let host = hub(2, recipe("tools", "JupyterHub")[0]);
    let devices = ["alice", "bob", "carol"].map(|user| host.root(&format!("hub start {user}")));
    assert_eq!(devices, ["'0'", "'1'", "''"]);
    assert_eq!(host.each("owner"), ["alice", "bob"]);
    assert_eq!(host.json("0/status.json")["holds"][0]["program"], "jupyterhub-singleuser");
    host.root("hub stop alice");
    until(|| host.each("owner"), |owners| *owners == ["", "bob"]);
}

#[test]
fn a_jupyterhub_that_opens_login_sessions_itself_gives_the_boards_back() {
    let host = hub(2, "c.PAMAuthenticator.open_sessions = True");
    host.root("hub start alice && hub start bob");
    assert_eq!(host.each("owner"), ["alice", "bob"]);
    host.root("hub stop alice");
    until(|| host.each("owner"), |owners| *owners == ["", "bob"]);
    host.root("hub stop bob");
    host.until("free", "0,1");
}
