//! The shapes of real launchers.

use std::collections::BTreeSet;

use crate::harness::{Host, until};

#[test]
fn ranks_that_start_at_once_agree_on_their_boards() {
    let (host, _alice) = Host::with_alice_training(6, "");
    let mut bob = host.login("bob");
    let ranks = "for n in {1..8}; do for list in 0,1,2,3 0 1 2 3; do \
        CUDA_VISIBLE_DEVICES=$list train 10 2>&- >/tmp/rank.$list.$n & done; done";
    bob.ok(ranks);
    until(|| host.root("cat /tmp/rank.* | wc -l"), |count| count == "40");
    let seen = |list: &str| host.root(&format!("cat /tmp/rank.{list}.* | sort -u | cut -c4-"));
    let each = ["0", "1", "2", "3"].map(seen);
    assert_eq!(seen("0,1,2,3"), each.join(","));
    let boards = BTreeSet::from_iter(each.iter().map(String::as_str));
    assert!(boards.len() == 4 && !boards.contains("0"), "{each:?}");
    assert_eq!(host.read("free").len(), 1);
    assert_eq!(
        host.events("hold_began").len(),
        7,
        "two logins, alice's program, and one for each board"
    );
}

#[test]
fn children_have_their_parents_boards_with_the_old_environment_or_the_new() {
    let (host, _alice) = Host::with_alice_training(5, "");
    let launcher = "import os, subprocess, train
os.environ['CUDA_VISIBLE_DEVICES'] = '4,0'
print('on', train.start(), flush=True)
subprocess.run('train')
subprocess.run('train', env=os.environ)
for n in '40': subprocess.run('train', env={**os.environ, 'CUDA_VISIBLE_DEVICES': n})
os.execvp('train', ['train'])";
    host.write("/tmp/launcher.py", launcher);
    let seen = host.login("bob").lands("python3 /tmp/launcher.py");
    assert_eq!(seen, ["4,1", "4,1", "4,1", "4", "1", "4,1"]);
}

#[test]
fn a_launcher_that_has_counted_its_boards_still_gives_each_worker_one_of_them() {
    let (host, _alice) = Host::with_alice_training(5, "");
    let launcher = "import os, subprocess, train
train.start()
for n in '01':
    worker = subprocess.Popen(['train', '10'], env={**os.environ, 'CUDA_VISIBLE_DEVICES': n}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    print(worker.stdout.readline().decode(), flush=True)";
    host.write("/tmp/launcher.py", launcher);
    assert_eq!(
        host.login("bob").lands("gpulock run --gpu 3,4 -- python3 /tmp/launcher.py"),
        ["3", "4"]
    );
}
