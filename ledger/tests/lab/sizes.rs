//! Holds that are less than whole. The daemon asks for none, but the model has them.

use ledger::*;

use crate::server::*;

fn lock(server: &mut Server, user: u32, pid: u32, size: Size) -> bool {
    let term = Term::Terminal { leader: process(pid), audit: None };
    let hold = HoldRequest { size, ..HoldRequest::new(user, term, server.clock.now) };
    server.request(Want::Board(uuid(0)), hold).is_ok()
}

#[test]
fn shares_never_add_up_to_more_than_the_board_nor_lie_beside_a_whole_hold() {
    let linger = std::time::Duration::from_secs(60);
    let mut server = Server::new(1, Policy { linger, ..Policy::default() });
    let half = Size::Mebibytes(MEMORY / 2);
    assert!(!lock(&mut server, ALICE, 1, Size::Mebibytes(MEMORY + 1)));
    assert!(lock(&mut server, ALICE, 1, half));
    server.work.insert(1, (0, ALICE));
    server.sample_all();
    assert!(!lock(&mut server, BOB, 2, Size::Whole) && lock(&mut server, BOB, 2, half));
    assert!(!lock(&mut server, CAROL, 3, Size::Mebibytes(1)));

    // Each owner lingers by themselves, with their share, and a restart keeps that.
    server.exit(2);
    server.restart();
    server.start_driver();
    assert!(!lock(&mut server, CAROL, 3, half));
    assert_eq!(server.view().holders(), "0 alice,bob");
    server.find_nothing_left(BOB);
    assert!(lock(&mut server, CAROL, 3, half));

    server.work.clear();
    server.command(|ledger| ledger.force(&uuid(0), 0));
    assert!(lock(&mut server, ALICE, 4, Size::Whole) && !lock(&mut server, BOB, 5, half));
}
