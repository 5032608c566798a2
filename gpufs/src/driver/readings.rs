//! Which of the driver's errors a reading may go without.

use super::gpu::{Code, Result};

/// Handles a reading that only informs: any error short of losing the board makes it unknown.
pub fn optional<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(code) if code.loses_board() || code.loses_driver() => Err(code),
        answer => Ok(answer.ok()),
    }
}

/// Handles a reading that is made only once. A timeout is an error, or the value would stay unknown
/// for good.
pub fn lasting<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(Code::TIMEOUT) => Err(Code::TIMEOUT),
        answer => optional(answer),
    }
}

/// Handles a reading that decides whether a board is free: only a board that never has it may go
/// without. A list of processes that failed must not pass for an empty one.
pub fn required<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(code) if code.is_unsupported() => Ok(None),
        answer => answer.map(Some),
    }
}

/// Treats a reading as `required`, or as `optional` if it is `excused`. MIG mode is one excuse:
/// such a board goes to nobody, and only root may read all of it.
pub fn decisive_unless<T>(excused: bool, answer: Result<T>) -> Result<Option<T>> {
    if excused { optional(answer) } else { required(answer) }
}
