//! Checking sshd's configuration. It is read here because `sshd -T` needs root, and leaves out
//! what stands under `Match`.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::overrides::{self, Override};
use super::{Report, matching, numbered_lines};

const CONFIG: &str = "/etc/ssh/sshd_config";
/// As in sshd.
const DEEPEST: usize = 16;

struct Directive {
    place: String,
    /// In lower case.
    keyword: String,
    arguments: Vec<String>,
}

/// Returns its `SetEnv` lines that override our variables.
pub fn check(report: &mut Report) -> Vec<Override> {
    let mut directives = Vec::new();
    match read(Path::new(CONFIG), DEEPEST, &mut directives) {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::NotFound => {
            report.warn("sshd", format!("there is no {CONFIG}"), "install openssh-server");
            return Vec::new();
        }
        Err(error) => {
            let what = format!("its configuration cannot be read: {error}");
            report.warn("sshd", what, "run `sudo gpulock doctor`");
            return Vec::new();
        }
    }

    let fix = "set `UsePAM yes`, then sudo systemctl reload ssh (or sshd)";
    // sshd takes the first value that it finds, and without one does not use PAM.
    match directives.iter().find(|directive| directive.keyword == "usepam") {
        Some(first)
            if first.arguments.first().is_some_and(|word| word.eq_ignore_ascii_case("yes")) =>
        {
            report.fine("sshd", "UsePAM is on");
        }
        Some(first) => report.fault("sshd", format!("{}: UsePAM is off", first.place), fix),
        None => report.fault("sshd", format!("{CONFIG} leaves UsePAM off"), fix),
    }
    let settings = directives.iter().filter(|directive| directive.keyword == "setenv");
    let overriding = settings.flat_map(|directive| {
        let pairs = directive.arguments.iter().filter_map(|word| word.split_once('='));
        pairs.filter_map(|(name, value)| overrides::setting(&directive.place, name, value))
    });
    overriding.collect()
}

fn read(path: &Path, depth: usize, directives: &mut Vec<Directive>) -> io::Result<()> {
    for (number, line) in numbered_lines(path)? {
        let line = line.trim();
        let separator = |c: char| c.is_whitespace() || c == '=';
        let Some((keyword, rest)) = line.split_once(separator).filter(|_| !line.starts_with('#'))
        else {
            continue;
        };
        let words = rest.trim_start_matches(separator).split_whitespace();
        let arguments = words.take_while(|word| !word.starts_with('#')).map(|w| w.replace('"', ""));
        let keyword = keyword.to_lowercase();
        if keyword != "include" {
            let place = format!("{}:{number}", path.display());
            directives.push(Directive { place, keyword, arguments: arguments.collect() });
        } else if depth > 0 {
            for pattern in arguments {
                let pattern = Path::new(CONFIG).with_file_name(pattern);
                matching(&pattern.to_string_lossy())
                    .try_for_each(|file| read(&file, depth - 1, directives))?;
            }
        }
    }
    Ok(())
}
