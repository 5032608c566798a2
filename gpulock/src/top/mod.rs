//! `gpulock top`.

mod boards;
mod screen;
mod text;
mod timeline;
mod work;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use common::client;
use common::protocol::Request;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use screen::{Data, Screen};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::ask::TIMEOUT;
use crate::failure::Failure;

const REFRESH: Duration = Duration::from_secs(1);
/// How soon a signal, or a new answer, is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

type Answer = Result<Data, client::Error>;

fn ask(socket: &Path) -> Answer {
    Ok(Data {
        status: client::call(socket, &Request::Status {}, TIMEOUT)?,
        traces: client::call(socket, &Request::Traces {}, TIMEOUT)?,
        outlook: client::call(socket, &Request::Outlook {}, TIMEOUT)?,
        jobs: client::call(socket, &Request::Unfinished {}, TIMEOUT)?,
    })
}

pub fn run(socket: &Path) -> Result<(), Failure> {
    if !io::stdout().is_terminal() {
        return Err(Failure::usage("top needs a terminal. 'gpulock status' prints once."));
    }
    let screen = Screen::new(ask(socket)?, crate::status::wants_colour());
    // The daemon is asked on a thread, so that one which has stopped does not hold up the keys.
    let ((sender, answers), socket) = (mpsc::sync_channel(0), socket.to_owned());
    thread::spawn(move || {
        thread::sleep(REFRESH);
        while sender.send(ask(&socket)).is_ok() {
            thread::sleep(REFRESH);
        }
    });
    let told_to_end = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&told_to_end))?;
    }

    // `try_init` also has a panic restore the terminal.
    let outcome =
        ratatui::try_init().and_then(|terminal| watch(terminal, screen, &answers, &told_to_end));
    let _ = ratatui::try_restore();
    Ok(outcome?)
}

fn watch(
    mut terminal: DefaultTerminal,
    mut screen: Screen,
    answers: &mpsc::Receiver<Answer>,
    told_to_end: &AtomicBool,
) -> io::Result<()> {
    // Keys are read on a thread too: once the terminal has hung up, `event::read` never returns.
    let (sender, keys) = mpsc::channel();
    thread::spawn(move || {
        std::iter::from_fn(|| event::read().ok()).try_for_each(|it| sender.send(it))
    });
    let (mut heard, mut changed) = (Instant::now(), true);
    while !told_to_end.load(Relaxed) {
        if changed {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        let event = match keys.recv_timeout(POLL_INTERVAL) {
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
            event => event.ok(),
        };
        if let Some(Event::Key(key)) = event {
            match key.code {
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Char('l') if key.modifiers == KeyModifiers::CONTROL => {
                    terminal.resize(terminal.size()?.into())?
                }
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Tab => screen.next_view(),
                KeyCode::Up | KeyCode::Char('k') => screen.step(-1),
                KeyCode::Down | KeyCode::Char('j') => screen.step(1),
                KeyCode::PageUp => screen.step(-8),
                KeyCode::PageDown => screen.step(8),
                KeyCode::Home => screen.step(isize::MIN),
                KeyCode::End => screen.step(isize::MAX),
                _ => {}
            }
        }
        let answer = answers.try_recv().ok();
        changed = event.is_some() || answer.is_some();
        match answer {
            Some(Ok(data)) => (screen.data, screen.stale, heard) = (data, None, Instant::now()),
            Some(Err(why)) => {
                screen.stale = Some(format!("STALE for {} s: {why}", heard.elapsed().as_secs()))
            }
            None => {}
        }
    }
    Ok(())
}
