//! The library's one driver, counted in and out by `nvmlInit` and `nvmlShutdown`.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use gpusim::{Driver, Result, code};
use parking_lot::Mutex;

/// The driver and its number of users.
static OPEN: Mutex<Option<(Arc<Driver>, usize)>> = Mutex::new(None);

/// Adds the function's name to the file that `GPUSIM_TRACE` names.
fn trace(symbol: &str) {
    static TRACE: LazyLock<Option<File>> = LazyLock::new(|| {
        File::options().append(true).create(true).open(env::var_os("GPUSIM_TRACE")?).ok()
    });
    if let Some(mut file) = TRACE.as_ref() {
        let _ = file.write_all(format!("{symbol}\n").as_bytes());
    }
}

pub fn init() -> Result<()> {
    trace("nvmlInit");
    let mut open = OPEN.lock();
    if let Some((_, users)) = open.as_mut() {
        *users += 1;
        return Ok(());
    }
    let driver = load().map_err(|why| {
        eprintln!("gpusim: {why}");
        code::DRIVER_NOT_LOADED
    })?;
    driver.init()?;
    *open = Some((Arc::new(driver), 1));
    Ok(())
}

fn load() -> std::result::Result<Driver, gpusim::OpenError> {
    let source = env::var("GPUSIM_SCENARIO")?;
    Driver::open(source.parse()?, env::var_os("GPUSIM_STATE").as_deref().map(Path::new))
}

pub fn shutdown() -> Result<()> {
    let mut open = OPEN.lock();
    match open.as_mut().ok_or(code::UNINITIALIZED)? {
        (_, 1) => *open = None,
        (_, users) => *users -= 1,
    }
    Ok(())
}

/// Returns the driver, for a call of `symbol`.
pub fn driver(symbol: &str) -> Result<Arc<Driver>> {
    trace(symbol);
    let driver = Arc::clone(&OPEN.lock().as_ref().ok_or(code::UNINITIALIZED)?.0);
    if driver.has_symbol(symbol) { Ok(driver) } else { Err(code::FUNCTION_NOT_FOUND) }
}
