//! The calls of libpam that starting a job needs. The library is loaded only by the short-lived
//! process that makes them, so the daemon never runs a PAM module.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use libloading::Library;

type Handle = *mut c_void;
type Converse = extern "C" fn(c_int, *const c_void, *mut c_void, *mut c_void) -> c_int;
type Start =
    unsafe extern "C" fn(*const c_char, *const c_char, &Conversation, &mut Handle) -> c_int;
type Step = unsafe extern "C" fn(Handle, c_int) -> c_int;
type Describe = unsafe extern "C" fn(Handle, c_int) -> *const c_char;

const SILENT: c_int = 0x8000;
const CONV_ERR: c_int = 19;
/// These say that the account has expired: `ACCT_EXPIRED`, and `AUTH_ERR`, into which Debian's stack turns that.
pub const EXPIRED: [c_int; 2] = [13, 7];
/// These say no until a rule or a password is changed: `PERM_DENIED`, `NEW_AUTHTOK_REQD` and `AUTHTOK_EXPIRED`.
pub const DENIALS: [c_int; 3] = [6, 12, 27];

#[repr(C)]
struct Conversation(Converse, usize);

/// There is nobody to ask or to tell.
extern "C" fn decline(_: c_int, _: *const c_void, _: *mut c_void, _: *mut c_void) -> c_int {
    CONV_ERR
}

#[derive(Debug, thiserror::Error)]
pub enum PamError {
    #[error("libpam: {0}")]
    Library(#[from] libloading::Error),
    #[error("PAM: {why}")]
    Failed { code: c_int, why: String },
}

impl PamError {
    pub fn is_among(&self, codes: &[c_int]) -> bool {
        matches!(self, PamError::Failed { code, .. } if codes.contains(code))
    }
}

/// A PAM handle. It is never ended, because its process exits instead.
pub struct Pam {
    library: &'static Library,
    handle: Handle,
}

impl Pam {
    pub fn start(service: &str, user: &CStr) -> Result<Pam, PamError> {
        // SAFETY: libpam's initialisers have no conditions, and it is never unloaded.
        let library = Box::leak(Box::new(unsafe { Library::new("libpam.so.0") }?));
        let (mut pam, service) =
            (Pam { library, handle: ptr::null_mut() }, CString::new(service).unwrap_or_default());
        // SAFETY: the type is that of `pam_start`, which copies the strings and the conversation.
        let code = unsafe {
            let start = pam.library.get::<Start>(b"pam_start")?;
            start(service.as_ptr(), user.as_ptr(), &Conversation(decline, 0), &mut pam.handle)
        };
        pam.judge(code).map(|()| pam)
    }

    pub fn check_account(&self) -> Result<(), PamError> {
        // SAFETY: the type is that function's, and the handle is from `pam_start`.
        self.judge(unsafe { self.library.get::<Step>(b"pam_acct_mgmt")?(self.handle, SILENT) })
    }

    pub fn open_session(&self) -> Result<(), PamError> {
        // SAFETY: as above.
        self.judge(unsafe { self.library.get::<Step>(b"pam_open_session")?(self.handle, SILENT) })
    }

    fn judge(&self, code: c_int) -> Result<(), PamError> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the type is that of `pam_strerror`, which ignores the handle and returns a static string.
        let why = unsafe {
            CStr::from_ptr(self.library.get::<Describe>(b"pam_strerror")?(self.handle, code))
        };
        Err(PamError::Failed { code, why: why.to_string_lossy().into() })
    }
}
