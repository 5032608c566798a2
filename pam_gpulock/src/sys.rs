//! A safe view of libpam's handle.

use std::ffi::{CStr, CString, c_char, c_int};

use common::protocol::Session;
use pam::constants::PAM_TEXT_INFO;
use pam::conv::Conv;
use pam::items::{Service, User};
use pam::module::PamHandle;

/// The data under this key outlives an upgrade of the module's file, so a change to `Session`'s
/// layout needs a new key.
const SESSION_KEY: &str = "pam_gpulock_session_1";
/// Under this key there is a `u8`, on each handle on which a session was opened.
const OPENED_KEY: &str = "pam_gpulock_opened_1";

// pam-bindings lacks these functions.
unsafe extern "C" {
    fn pam_getenv(handle: *const PamHandle, name: *const c_char) -> *const c_char;
    fn pam_putenv(handle: *mut PamHandle, name_value: *const c_char) -> c_int;
    fn pam_syslog(handle: *const PamHandle, priority: c_int, format: *const c_char, ...);
}

#[derive(Clone, Copy)]
pub enum Level {
    Error = libc::LOG_ERR as isize,
    Warning = libc::LOG_WARNING as isize,
    Debug = libc::LOG_DEBUG as isize,
}

pub struct Pam<'a>(pub &'a mut PamHandle);

impl Pam<'_> {
    pub fn service(&self) -> Option<String> {
        Some(self.0.get_item::<Service<'_>>().ok()??.to_str().ok()?.to_owned())
    }

    /// Returns the user's name. Unlike `pam_get_user`, this never prompts.
    pub fn user(&self) -> Option<String> {
        Some(self.0.get_item::<User<'_>>().ok()??.to_str().ok()?.to_owned())
    }

    pub fn show(&self, line: &str) {
        if let Ok(Some(conversation)) = self.0.get_item::<Conv<'_>>() {
            let _ = conversation.send(PAM_TEXT_INFO, line);
        }
    }

    /// Returns what an earlier module, such as `pam_env`, has set for the session.
    pub fn variable(&self, name: &str) -> Option<String> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is live for this call.
        let value = unsafe { pam_getenv(self.0, name.as_ptr()) };
        // SAFETY: libpam returns null or a C string, which is copied before the environment can change.
        (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) }.to_string_lossy().into())
    }

    pub fn export(&mut self, name: &str, value: &str) {
        let exported = CString::new(format!("{name}={value}")).is_ok_and(|pair| {
            // SAFETY: the handle is live for this call, and libpam copies the string.
            unsafe { pam_putenv(self.0, pair.as_ptr()) == 0 }
        });
        if !exported {
            self.log(Level::Error, &format!("cannot export {name}"));
        }
    }

    pub fn log(&self, level: Level, line: &str) {
        if let Ok(line) = CString::new(common::text::escape(line)) {
            // SAFETY: the handle is live, and the format takes exactly the one C string passed.
            unsafe { pam_syslog(self.0, level as c_int, c"%s".as_ptr(), line.as_ptr()) }
        }
    }

    pub fn remember(&mut self, session: Session) {
        if self.0.set_data(SESSION_KEY, Box::new(session)).is_err() {
            self.log(Level::Warning, "cannot note the session; its hold ends with this process");
        }
    }

    pub fn mark_opened(&mut self) {
        let _ = self.0.set_data(OPENED_KEY, Box::new(1_u8));
    }

    pub fn was_opened(&self) -> bool {
        // SAFETY: only `mark_opened` stores under this key, and it stores a `u8`.
        unsafe { self.0.get_data::<u8>(OPENED_KEY) }.is_ok()
    }

    pub fn remembered(&self) -> Option<Session> {
        // SAFETY: only `remember` stores under this key, and it stores a `Session`.
        unsafe { self.0.get_data::<Session>(SESSION_KEY) }.ok().cloned()
    }
}
