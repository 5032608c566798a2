//! `libgpulock_cuda.so`: CUDA calls it once, before it reads `CUDA_VISIBLE_DEVICES`. It asks the daemon for the
//! program's boards, sets the variable, and returns.
//!
//! This code runs inside someone else's program. It starts no thread or child, handles no signal, keeps no
//! descriptor, and lets the program go on whatever fails.

#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::indexing_slicing,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod fallback;
mod host;
#[allow(unsafe_code)]
mod sys;

use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use common::protocol::Request;
use common::steering::{self, Boards, Steer, Steered, WAIT};
use common::{DEFAULT_SOCKET, DEVICES, MARK, UUIDS, board_variables, client, duration};

/// The daemon takes up to 2 s over a board that is changing hands. A restart is waited for half as long.
const TIMEOUT: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(200);

fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into())
}

fn steer() {
    let devices = env::var_os(DEVICES);
    let asked = Steer {
        token: client::new_token(),
        names: devices.as_ref().map(|value| steering::names(value.as_encoded_bytes())),
        is_ours: devices.is_none() || devices == env::var_os(MARK),
        from_login: variable(UUIDS).is_some_and(|uuids| !uuids.is_empty()),
        wait_ms: 0,
    };
    if asked.names.as_ref().is_some_and(Vec::is_empty) && !asked.is_ours {
        return;
    }
    let socket = env::var_os("GPULOCK_SOCKET").filter(|path| !path.is_empty());
    if let Some(boards) = ask(&socket.map_or(DEFAULT_SOCKET.into(), PathBuf::from), asked) {
        boards.message.iter().for_each(|line| host::say(line));
        let uuids = boards.uuids.join(",");
        let ours =
            board_variables(&boards.devices, &uuids).into_iter().chain([(MARK, &*boards.devices)]);
        let ours = ours.map(|(name, value)| (name, Some(value.into())));
        let for_share = boards.share.map(|share| common::share::changes(Some(share), variable));
        let all = ours.chain(for_share.into_iter().flatten());
        sys::set_variables(&Vec::from_iter(all.filter_map(|(name, it)| Some((name, it?)))));
    }
}

/// Returns `None` for a program that is left alone.
fn ask(socket: &Path, asked: Steer) -> Option<Boards> {
    let (began, mut patience, mut has_told) = (Instant::now(), patience(), false);
    loop {
        let left = patience.saturating_sub(began.elapsed());
        let request = Steer { wait_ms: left.as_millis() as u64, ..asked.clone() };
        match client::call_with_retry(socket, TIMEOUT, |_| Request::Steer(request.clone())) {
            Ok(Steered::Untouched) => return None,
            Ok(Steered::Boards(boards)) if !boards.waits => {
                if has_told && left.is_zero() && !patience.is_zero() {
                    host::say(&format!("gpulock: {WAIT} has run out."));
                }
                return Some(boards);
            }
            Ok(Steered::Boards(boards)) => {
                boards.message.iter().filter(|_| !has_told).for_each(|line| host::say(line));
                has_told = true;
                // Its handler has run, and the program acts on that once CUDA has started.
                if host::is_interrupted_within(PAUSE) {
                    if left.is_zero() {
                        return Some(Boards { message: None, ..boards });
                    }
                    patience = Duration::ZERO;
                }
            }
            Err(why) => {
                let guess = fallback::boards(socket, &asked, &why)?;
                // A waiter keeps its place through a restart of the daemon, and waits out a pause.
                let may_wait = (has_told || guess.uuids.is_empty()) && !left.is_zero();
                if !may_wait || host::is_interrupted_within(PAUSE) {
                    return Some(guess);
                }
            }
        }
    }
}

fn patience() -> Duration {
    let Some(text) = variable(WAIT).filter(|text| !text.is_empty()) else { return Duration::ZERO };
    duration::parse(&text).unwrap_or_else(|why| {
        host::say(&format!("gpulock: {WAIT}: {why}"));
        Duration::ZERO
    })
}
