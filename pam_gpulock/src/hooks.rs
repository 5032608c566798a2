//! The entry points that libpam calls.

use std::ffi::CStr;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use pam::constants::{PAM_SILENT, PamFlag, PamResultCode};
use pam::module::{PamHandle, PamHooks};

use crate::session;
use crate::sys::{Level, Pam};

struct Module;
pam::pam_hooks!(Module);

impl PamHooks for Module {
    fn sm_open_session(handle: &mut PamHandle, args: Vec<&CStr>, flags: PamFlag) -> PamResultCode {
        run(handle, &args, |pam, args| session::open(pam, args, flags & PAM_SILENT != 0))
    }

    fn sm_close_session(handle: &mut PamHandle, args: Vec<&CStr>, _: PamFlag) -> PamResultCode {
        run(handle, &args, session::close)
    }
}

/// Runs a hook, and succeeds whatever happens. pam-bindings would turn a panic into `PAM_ABORT`,
/// and a stack whose only module says `PAM_IGNORE` fails: either could refuse a login.
fn run(
    handle: &mut PamHandle,
    arguments: &[&CStr],
    hook: impl FnOnce(&mut Pam<'_>, &[String]),
) -> PamResultCode {
    // The module has its own copy of the standard library, so this silences no other code.
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| panic::set_hook(Box::new(|_| {})));

    let arguments: Vec<String> = arguments.iter().map(|a| a.to_string_lossy().into()).collect();
    let mut pam = Pam(handle);
    if panic::catch_unwind(AssertUnwindSafe(|| hook(&mut pam, &arguments))).is_err() {
        pam.log(Level::Error, "internal error; the session goes on");
    }
    PamResultCode::PAM_SUCCESS
}
