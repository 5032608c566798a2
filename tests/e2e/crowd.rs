//! Many at once.

use std::collections::BTreeMap;

use crate::harness::{Host, Shell};

/// Tries every board, starting from one of its own, and prints those that it got.
fn grab(start: usize) -> String {
    format!(
        "for n in {{0..7}}; do b=$(((n + {start}) % 8)); echo 1 2>&- > /run/gpus/$b/lock && echo $b && break; done; true"
    )
}

#[test]
fn fifty_logins_and_lock_writes_at_once_never_give_a_board_two_owners() {
    let host = Host::with_boards(8);
    let user = |n: usize| format!("user{}", n % 25 + 1);
    // Some writers race the logins from outside: each sets off when the first board is taken.
    let mut writers: Vec<Shell> = (0..8).map(|n| host.terminal(&user(n * 3))).collect();
    for (n, writer) in writers.iter_mut().enumerate() {
        let first_login = "until [[ $(< /run/gpus/0/owner) ]]; do sleep 0.02; done";
        writer.begin(&format!("{first_login}; sleep 0.{n}; {}", grab(n)));
    }
    let mut logins: Vec<Shell> = (0..50).map(|n| host.begin_login(&user(n))).collect();
    for (n, login) in logins.iter_mut().enumerate() {
        login.begin(&format!("echo ${{CUDA_VISIBLE_DEVICES?}}; {}", grab(n)));
    }

    // Going only by what each client was told, with all of them still logged in.
    let mut told = BTreeMap::<usize, Vec<String>>::new();
    let writers = writers.iter_mut().enumerate().map(|(n, shell)| (n * 3, shell));
    for (n, shell) in logins.iter_mut().enumerate().chain(writers) {
        let (status, output) = shell.finish();
        assert_eq!(status, 0, "{output}");
        for board in output.split_whitespace() {
            told.entry(board.parse().unwrap()).or_default().push(user(n));
        }
    }
    told.values_mut().for_each(Vec::dedup);
    let owners: Vec<_> = told.into_values().map(|users| users.join(" and ")).collect();
    assert_eq!(owners.len(), 8);
    assert_eq!(owners, host.each("owner"));
}

#[test]
fn boards_that_change_hands_all_the_time_are_never_held_by_two() {
    let host = Host::with_boards(3);
    host.root("mkdir -m 777 /tmp/inside");
    // `mkdir` fails if anyone else believes that they have the board.
    let job = "(exec 3<>/run/gpus/request; echo 1 >&3 2>&- || exit 0; read -r b <&3
                mkdir /tmp/inside/$b && rmdir /tmp/inside/$b && echo ran)";
    let lock = "b=$((RANDOM % 3)); if echo 1 2>&- > /run/gpus/$b/lock; then
                mkdir /tmp/inside/$b && rmdir /tmp/inside/$b && echo ran; echo 0 > /run/gpus/$b/lock; fi";
    let mut users: Vec<Shell> = (1..=8).map(|n| host.terminal(&format!("user{n}"))).collect();
    for (n, user) in users.iter_mut().enumerate() {
        let turn = if n % 2 == 0 { job } else { lock };
        user.begin(&format!("RANDOM={n}; for _ in {{1..100}}; do {turn}; done"));
    }
    let output: Vec<String> = users.iter_mut().map(|user| user.finish().1).collect();
    let lines: Vec<&str> = output.iter().flat_map(|output| output.lines()).collect();
    assert!(lines.iter().all(|line| *line == "ran"), "{output:?}");
    assert!(lines.len() >= 30, "only {} turns were had", lines.len());
    host.until("free", "0,1,2");
}
