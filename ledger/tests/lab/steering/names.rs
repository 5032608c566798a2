//! Which board a name comes to mean.

use ledger::*;

use crate::server::*;
use crate::verbs::*;

/// alice's login has board 0, and bob's, of pid 11, board 1.
fn lab(boards: u32) -> Server {
    let mut server = Server::new(boards, defaults());
    assert_eq!([server.login(ALICE, 1), server.login(BOB, 11)], [Ok(vec![0]), Ok(vec![1])]);
    server
}

fn orders() -> [[usize; 3]; 6] {
    [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]
}

#[test]
fn three_ranks_get_three_boards_in_any_order_and_their_twins_the_same() {
    for (order, is_job) in orders().into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut server = lab(5);
        let parent = if is_job { server.job(BOB, 3, 12).first().map_or(0, |_| 12) } else { 11 };
        let mut rank = |name: usize, pid: usize| {
            let mut starter =
                server.starter(BOB, (pid + name) as u32, parent, Some(&name.to_string()));
            // The rank that names the login's own board cannot be told from a program that names none.
            starter.asked.is_ours = name == 1 && !is_job;
            server.boards_of(&starter)
        };
        let first = order.map(|name| rank(name, 20));
        assert_eq!(order.map(|name| rank(name, 30)), first, "{order:?}");
        let mut all = first.concat();
        all.sort();
        all.dedup();
        assert!(all.len() == 3 && !all.contains(&0), "{order:?} has got {first:?}");
    }
}

#[test]
fn a_child_has_its_parents_boards_with_the_old_value_and_with_the_corrected_one() {
    let mut server = lab(5);
    assert_eq!(server.cuda(BOB, 20, 11, Some("0,3")), [1, 3]);
    for (pid, value, is_ours) in [(21, "0,3", false), (22, "1,3", true)] {
        let mut child = server.starter(BOB, pid, 11, Some(value));
        (child.shell.ancestors, child.asked.is_ours) = (vec![20, 11], is_ours);
        assert_eq!(server.boards_of(&child), [1, 3]);
    }
    assert_eq!(server.holders(), "0 alice, 1 bob, 2 free, 3 bob, 4 free");
}

#[test]
fn a_board_is_held_until_the_last_of_its_programs_exits_through_a_logout_and_a_restart() {
    let mut server = lab(2);
    [20, 21].into_iter().for_each(|pid| assert_eq!(server.cuda(BOB, pid, 11, Some("0")), [1]));
    server.finish(BOB, 11);
    server.crash();
    server.finish(BOB, 20);
    server.work.insert(2, (0, ALICE));
    assert_eq!(server.job(CAROL, 1, 31), WAITS);
    server.pass(3 * HOUR);
    assert_eq!(server.holders(), "0 alice, 1 bob");
    assert_eq!(server.end(BOB, 21), [31]);
}

#[test]
fn a_program_comes_under_limits_and_reservations_and_is_told_what_would_start() {
    let everyone = LimitRule { boards: Some(Bound::At(2)), ..LimitRule::default() };
    let limits = LimitRules { everyone, ..LimitRules::default() };
    let mut server = Server::new(4, Policy { limits, ..defaults() });
    let boards = server.steer(&server.starter(BOB, 20, 11, Some("1,2,3"))).unwrap();
    assert_eq!(boards.devices, "1,2");
    assert!(boards.message.as_ref().unwrap().contains("limit"), "{boards:?}");

    let mut server = Server::new(2, defaults());
    assert_eq!(
        [server.job(ALICE, 1, 1), server.job(CAROL, 2, 31), server.started()],
        [vec![0], vec![], vec![]]
    );
    let boards = server.steer(&server.starter(BOB, 20, 11, Some("1"))).unwrap();
    let line = boards.message.unwrap();
    assert!(boards.devices.is_empty() && line.contains("With --time 2h or less"), "{line}");
}

#[test]
fn gpulocks_own_value_leads_away_from_a_job_while_a_board_is_free() {
    let mut server = lab(3);
    assert_eq!(server.job(BOB, 1, 12), [1]);
    assert_eq!(server.cuda(BOB, 20, 11, None), [2]);
    let mut server = lab(2);
    assert_eq!(server.job(BOB, 1, 12), [1]);
    assert_eq!([server.cuda(BOB, 20, 11, None), server.cuda(BOB, 21, 11, Some("0"))], [[1], [1]]);
}

#[test]
fn a_program_that_may_wait_has_a_place_for_all_its_ranks() {
    let mut server = Server::new(1, defaults());
    server.job(ALICE, 1, 1);
    let ranks = [20, 21].map(|pid| {
        let mut starter = server.starter(BOB, pid, 11, Some("0"));
        starter.asked.wait_ms = 600_000;
        starter
    });
    assert!(ranks.iter().all(|rank| server.steer(rank).unwrap().waits));
    assert_eq!((server.job(CAROL, 1, 31), server.status().queue.len()), (vec![], 2));
    assert_eq!(server.end(ALICE, 1), [20]);
    let answers = [&ranks[1], &ranks[0]].map(|rank| server.steer(rank).unwrap());
    assert!(answers.iter().all(|it| it.devices == "0" && !it.waits), "{answers:?}");
}

#[test]
fn where_logins_get_a_share_every_name_means_that_share() {
    let shares = SharePolicy { login: Size::Mebibytes(4000), ..SharePolicy::default() };
    let mut server = Server::new(3, Policy { shares, ..defaults() });
    assert_eq!(server.login(ALICE, 1), Ok(vec![0]));
    assert_eq!([server.cuda(ALICE, 2, 1, Some("1,2")), server.cuda(ALICE, 3, 9, None)], [[0], [0]]);
    let cron = server.steer(&server.starter(BOB, 20, 11, Some("2"))).unwrap();
    assert_eq!((cron.devices.as_str(), cron.share), ("0", Some(4000)));
    assert_eq!(
        (server.login(BOB, 12), server.cuda(BOB, 21, 11, Some("1"))),
        (Ok(vec![0]), vec![0])
    );
    let held = server.status().boards[0].shares.iter().map(|it| it.held).collect::<Vec<_>>();
    assert_eq!(held, [4000, 4000]);
}

#[test]
fn a_program_that_has_lost_one_board_while_it_waited_for_another_is_answered() {
    let mut server = Server::new(2, defaults());
    assert_eq!([server.job(ALICE, 1, 1), server.login(BOB, 11).unwrap()], [[0], [1]]);
    let mut starter = server.starter(BOB, 20, 11, Some("0,1"));
    starter.asked.wait_ms = 600_000;
    assert!(server.steer(&starter).unwrap().waits);
    server.command(|ledger| ledger.force(&uuid(1), 0));
    server.sample_all();
    assert_eq!(server.lock(CAROL, 1, None), Ok(vec![1]));
    assert_eq!(server.end(ALICE, 1), [20]);
    assert_eq!(server.boards_of(&starter), [0]);
}

#[test]
fn a_value_from_before_the_session_got_another_board_gives_both_and_holds_no_other() {
    let mut server = Server::new(2, defaults());
    server.login(ALICE, 1).unwrap();
    let term = Term::Terminal { leader: process(1), audit: Some(1) };
    let lock = HoldRequest {
        terminal: Some(process(1)),
        ..HoldRequest::new(ALICE, term, server.clock.now)
    };
    server.request(Want::Board(uuid(1)), lock).unwrap();
    let mut starter = server.starter(ALICE, 10, 1, Some("1"));
    (starter.asked.is_ours, starter.shell.terminal) = (true, Some(process(1)));
    assert_eq!(server.boards_of(&starter), [0, 1]);
}
