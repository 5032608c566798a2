//! Steering in the sessions that only a booted system has.

use crate::harness::{Host, until};

#[test]
fn cron_su_sudo_and_user_services_get_a_free_board_and_a_crontabs_own_value_counts() {
    let host = Host::installed(4);
    host.install_train();
    let mut alice = host.login("alice");
    alice.nohup("train 2000 80");
    host.until("0/utilization", "80");
    for session in ["su - bob -c train", "sudo -u bob train", "sudo -i -u bob train"] {
        assert_eq!(host.terminal("root").lands(session), ["1"], "{session}");
        host.until("free", "1,2,3");
    }
    let mut bob = host.login("bob");
    assert_eq!(bob.lands("systemd-run -q --user --pipe train </dev/null"), ["2"]);
    host.until("free", "2,3");

    let lines = "@reboot train >/tmp/plain\\nCUDA_VISIBLE_DEVICES=3\\n@reboot train >/tmp/named\\n";
    bob.ok(&format!("printf '{lines}' | crontab"));
    host.root("rm /run/crond.reboot; systemctl restart cron");
    assert_eq!(["/tmp/plain", "/tmp/named"].map(|file| host.await_lines(file)), ["on 2", "on 3"]);
    until(|| host.read("free"), |free| free == "2,3");
}
