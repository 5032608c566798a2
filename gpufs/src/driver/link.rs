//! The handle by which the rest of the daemon reaches whichever driver process there is.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::wire::{self, Order, Start};

const ORDER_BACKLOG: usize = 1024;
const EXIT_POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Link {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    child: Option<(SyncSender<Vec<u8>>, UnixStream)>,
    /// A pause has ended this child, even if the pause is over by now.
    dismissed: bool,
    paused: bool,
    /// The wait for the next child is to be cut short.
    hurried: bool,
    /// The driver is paused, and every child has exited.
    released: bool,
}

impl State {
    /// Both the child and the supervisor take the closed socket for the end.
    fn hang_up_if_paused(&mut self) {
        if let Some((_, socket)) = self.child.as_ref().filter(|_| self.paused) {
            let _ = socket.shutdown(Shutdown::Both);
            self.dismissed = true;
        }
    }
}

impl Link {
    /// Passes an order to the child, and never blocks. An order that cannot be passed on looks like
    /// one that was never answered.
    pub fn send(&self, order: &Order) {
        if let Some((sender, _)) = &self.state.lock().child {
            let _ = sender.try_send(wire::line(order));
        }
    }

    /// Begins or ends a pause. This never blocks.
    pub fn set_paused(&self, paused: bool) {
        let mut state = self.state.lock();
        state.paused = paused;
        state.released &= paused;
        state.hang_up_if_paused();
        self.changed.notify_all();
    }

    /// Has a driver that was missing tried again now. This never blocks.
    pub fn retry_now(&self) {
        let mut state = self.state.lock();
        state.hurried = state.child.is_none();
        self.changed.notify_all();
    }

    /// Waits until no child is left, or the pause is over. Returns false if that takes too long.
    pub fn await_release(&self, timeout: Duration) -> bool {
        let holding = |state: &mut State| state.paused && !state.released;
        !self.changed.wait_while_for(&mut self.state.lock(), holding, timeout).timed_out()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.state.lock().paused
    }

    pub(super) fn connect(&self, socket: &UnixStream, start: &Start) -> io::Result<()> {
        // A stopped child takes no orders, so a thread of its own does the waiting.
        let (sender, orders) = mpsc::sync_channel(ORDER_BACKLOG);
        let _ = sender.try_send(wire::line(start));
        let mut writer = socket.try_clone()?;
        let write = move || orders.iter().try_for_each(|line: Vec<u8>| writer.write_all(&line));
        thread::Builder::new().name("orders".into()).spawn(write)?;

        let mut state = self.state.lock();
        state.child = Some((sender, socket.try_clone()?));
        state.hang_up_if_paused();
        Ok(())
    }

    /// Forgets the child, and returns whether it was a pause that ended it.
    pub(super) fn disconnect(&self) -> bool {
        let mut state = self.state.lock();
        state.child = None;
        std::mem::take(&mut state.dismissed)
    }

    /// Sleeps between two children. Returns whether a pause or [`retry_now`](Self::retry_now) has cut that
    /// short.
    pub(super) fn back_off(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.paused && !state.hurried, time);
        std::mem::take(&mut state.hurried) || state.paused
    }

    /// Returns when the pause is over.
    pub(super) fn wait_while_paused(&self, mut all_exited: impl FnMut() -> bool) {
        let mut state = self.state.lock();
        while state.paused {
            if all_exited() {
                state.released = true;
                self.changed.notify_all();
                self.changed.wait(&mut state);
            } else {
                self.changed.wait_for(&mut state, EXIT_POLL);
            }
        }
    }
}
