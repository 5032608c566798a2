//! A session through the real libpam, in this process, as sshd has one.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use nix::libc;

type Handle = *mut c_void;

extern "C" fn listen(
    count: c_int,
    _messages: *const c_void,
    responses: &mut *mut c_void,
    _: *mut c_void,
) -> c_int {
    // SAFETY: this only allocates the empty responses, of two words each, which the module frees.
    *responses = unsafe { libc::calloc(count as usize, size_of::<[usize; 2]>()) };
    0
}

#[link(name = "libpam.so.0", modifiers = "+verbatim")]
unsafe extern "C" {
    fn pam_start(
        service: *const c_char,
        user: *const c_char,
        conversation: &[usize; 2],
        handle: &mut Handle,
    ) -> c_int;
    fn pam_open_session(handle: Handle, flags: c_int) -> c_int;
    fn pam_close_session(handle: Handle, flags: c_int) -> c_int;
    fn pam_getenv(handle: Handle, name: *const c_char) -> *const c_char;
}

/// A PAM handle, on which `pam_end` is never called: its process exits instead.
pub struct Session(Handle);

impl Session {
    pub fn new(service: &CStr, user: &str) -> Session {
        let (user, mut handle) = (CString::new(user).unwrap(), ptr::null_mut());
        let conversation = [listen as *const () as usize, 0];
        // SAFETY: libpam copies the strings and the conversation.
        let status =
            unsafe { pam_start(service.as_ptr(), user.as_ptr(), &conversation, &mut handle) };
        assert_eq!(status, 0);
        Session(handle)
    }

    /// Returns libpam's status, as `close` does.
    pub fn open(&self) -> i32 {
        // SAFETY: the handle is from `pam_start`, and is never ended.
        unsafe { pam_open_session(self.0, 0) }
    }

    pub fn close(&self) -> i32 {
        // SAFETY: as above.
        unsafe { pam_close_session(self.0, 0) }
    }

    pub fn variable(&self, name: &CStr) -> Option<String> {
        // SAFETY: as above. The answer is null or a C string, which is copied at once.
        unsafe {
            let value = pam_getenv(self.0, name.as_ptr());
            (!value.is_null()).then(|| CStr::from_ptr(value).to_string_lossy().into())
        }
    }
}
