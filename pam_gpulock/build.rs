//! Link settings for a module that lives inside sshd.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // libpam unloads its modules at pam_end, which Rust's runtime is not made to survive.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");

    // `-lpam` wants the development package, whose installation can upgrade the machine's whole
    // PAM stack. The library that every machine has serves as well.
    if let (None, Some(library), Some(out)) =
        (find("libpam.so"), find("libpam.so.0"), env::var_os("OUT_DIR"))
    {
        let link = Path::new(&out).join("libpam.so");
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(library, link)?;
        println!("cargo::rustc-link-search=native={}", out.display());
    }
    Ok(())
}

/// Returns where the linker finds a library.
fn find(name: &str) -> Option<PathBuf> {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let output = Command::new(linker).arg(format!("-print-file-name={name}")).output().ok()?;
    let path = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end());
    path.is_absolute().then_some(path)
}
