//! One day of a lab with three boards and three people.

use std::time::Duration;

use common::status::HoldKind;
use ledger::*;

use crate::server::*;

struct Day {
    server: Server,
    notices: Vec<String>,
}

impl Day {
    /// Lets time pass until this time of day, with the boards sampled and the queue served meanwhile.
    /// Each job that starts computes on its first board. Returns the pids of those jobs.
    fn until(&mut self, time: &str) -> Vec<u32> {
        let mut started = Vec::new();
        while self.time() != time {
            self.server.move_clock(Duration::from_secs(6));
            self.server.sample_all();
            for (pid, boards) in self.server.serve() {
                let owner = self.server.status().boards[boards[0] as usize].owner_uid.unwrap();
                self.server.work.insert(pid, (boards[0], owner));
                started.push(pid);
            }
            for effect in std::mem::take(&mut self.server.effects) {
                if let Effect::Notify(notice) = effect {
                    let (who, message) =
                        (self.server.user(notice.user), self.server.view().message(&notice));
                    self.notices.push(format!(
                        "{} {who}: {}",
                        self.time(),
                        message.split(". ").next().unwrap()
                    ));
                }
            }
        }
        started
    }

    fn time(&self) -> String {
        self.server.clock.show(self.server.clock.now)["2026-03-02T".len()..][..5].to_owned()
    }

    fn holders(&self) -> String {
        self.server.view().holders()
    }
}

#[test]
fn a_day_in_a_lab() {
    let policy = Policy {
        max_login_boards: 2,
        linger: Duration::from_secs(15 * 60),
        reclaim: vec![HoldKind::Login],
        reclaim_after: Duration::from_secs(3600),
        ..Policy::default()
    };
    let mut day = Day { server: Server::new(3, policy), notices: Vec::new() };

    // At 08:00 Alice and Bob log in. Bob trains on his login's board and one more.
    assert_eq!(
        [day.server.login(ALICE, 10), day.server.login(BOB, 20)],
        [Ok(vec![0]), Ok(vec![1])]
    );
    assert_eq!(day.server.run(BOB, 2, 21), Ok(vec![1, 2]));
    day.server.work.extend([(21, (1, BOB)), (22, (2, BOB))]);

    // Carol finds the machine full, and queues. She gets Alice's board once that has been idle for an hour.
    day.until("08:30");
    assert!(matches!(day.server.login(CAROL, 30), Err(Refusal::TooFew { .. })));
    assert_eq!(day.server.run(CAROL, 1, 31), Ok(vec![]));
    assert_eq!([day.until("08:59"), day.until("09:05")], [vec![], vec![31]]);
    assert_eq!(day.holders(), "0 carol, 1 bob, 2 bob");

    // Alice asks for two boards. The one that Bob's job gives up is kept for her, through a crash.
    assert_eq!(day.server.run(ALICE, 2, 11), Ok(vec![]));
    day.until("12:00");
    [21, 22].into_iter().for_each(|pid| day.server.finish(BOB, pid));
    day.server.work.insert(23, (1, BOB));
    day.until("12:01");
    day.server.restart();
    day.server.start_driver();
    assert!(day.server.command(|ledger| ledger.rejoin(RequestId { user: ALICE, token: 11 })));
    day.server.serve();
    assert_eq!(day.holders(), "0 carol, 1 bob, 2 kept for alice");
    day.until("14:00");
    day.server.finish(CAROL, 31);
    assert_eq!(day.until("14:05"), [11]);

    // Bob goes home, and leaves a script computing under nohup. Carol strays onto his board.
    day.until("18:00");
    day.server.command(|ledger| ledger.logout(RequestId { user: BOB, token: 20 }));
    day.until("20:00");
    day.server.work.insert(32, (1, CAROL));
    day.until("20:10");
    day.server.exit(32);
    assert_eq!(day.server.status().boards[1].state.to_string(), "lingering");

    // His script ends. Alice's login, which has been without a board since 09:00, may not take the last
    // free one while her job has two. Carol's has had none all day, and gets it. She keeps it for the night.
    day.until("22:00");
    day.server.exit(23);
    day.server.find_nothing_left(BOB);
    day.until("22:01");
    let until = day.server.clock.now + Duration::from_secs(5 * 3600);
    let hold = HoldRequest::new(CAROL, Term::Timed { until }, day.server.clock.now);
    assert_eq!(day.server.request(Want::Board(uuid(1)), hold), Ok(vec![1]));
    day.until("08:00");
    assert_eq!(day.holders(), "0 alice, 1 carol, 2 alice");

    assert_eq!(
        day.notices,
        [
            "09:00 alice: GPU 0 was reclaimed from you: it was idle for over 1h00m, and someone needed it",
            "09:00 carol: your turn has come after 30m: train has GPU 0.",
            "14:00 alice: your turn has come after 4h55m: train has GPU 0,2.",
            "20:00 bob: carol is on your GPU 1, with python (pid 32)",
            "20:00 carol: your python (pid 32) is on GPU 1, which belongs to bob",
            "22:00 carol: a login of yours that had no GPU now has GPU 1",
            "02:31 carol: your timed hold on GPU 1 ends in 30m",
        ]
    );
}
