//! Checking sshd's configuration. It is read here because `sshd -T` needs root, and leaves out
//! what stands under `Match`.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::overrides::{self, Override};
use super::{Report, matching, numbered_lines};

const CONFIG: &str = "/etc/ssh/sshd_config";
/// This is sshd's own limit on nested includes.
const MAX_DEPTH: usize = 16;

struct Directive {
    place: String,
    /// The keyword is in lower case.
    keyword: String,
    arguments: Vec<String>,
    /// The directive stands under a `Match`.
    conditional: bool,
}

pub struct Sshd {
    /// The PAM services that sshd uses, each with the place that names it unless it is the default.
    pub services: Vec<(String, Option<String>)>,
    /// The `SetEnv` lines that override our variables.
    pub overrides: Vec<Override>,
}

pub fn check(report: &mut Report) -> Sshd {
    let directives = checked_directives(report);
    let settings = directives.iter().filter(|directive| directive.keyword == "setenv");
    let overrides = settings.flat_map(|directive| {
        let pairs = directive.arguments.iter().filter_map(|word| word.split_once('='));
        pairs.filter_map(|(name, value)| overrides::setting(&directive.place, name, value))
    });
    Sshd { services: services(&directives), overrides: overrides.collect() }
}

/// Returns sshd's PAM services. The first `PAMServiceName` outside `Match` replaces the default,
/// and those under `Match` are added.
fn services(directives: &[Directive]) -> Vec<(String, Option<String>)> {
    let named = |it: &Directive| {
        let name = it.arguments.first().filter(|_| it.keyword == "pamservicename")?;
        // libpam puts a service's name in lower case.
        Some((name.to_lowercase(), Some(it.place.clone())))
    };
    let general = directives.iter().filter(|it| !it.conditional).find_map(named);
    let conditional = directives.iter().filter(|it| it.conditional).filter_map(named);
    [general.unwrap_or(("sshd".into(), None))].into_iter().chain(conditional).collect()
}

fn checked_directives(report: &mut Report) -> Vec<Directive> {
    let mut directives = Vec::new();
    match read(Path::new(CONFIG), MAX_DEPTH, false, &mut directives) {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::NotFound => {
            report.warn("sshd", format!("there is no {CONFIG}"), "install openssh-server");
            return Vec::new();
        }
        Err(error) => {
            let what = format!("its configuration cannot be read: {error}");
            report.warn("sshd", what, "run 'sudo gpulock doctor'");
            return Vec::new();
        }
    }

    let fix = "set 'UsePAM yes', then sudo systemctl reload ssh (or sshd)";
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
    directives
}

/// Reads a file's directives, and those of the files that it includes. A `Match` block ends with
/// the file that began it.
fn read(
    path: &Path,
    depth: usize,
    mut conditional: bool,
    directives: &mut Vec<Directive>,
) -> io::Result<()> {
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
        conditional |= keyword == "match";
        if keyword != "include" {
            let place = format!("{}:{number}", path.display());
            directives.push(Directive {
                place,
                keyword,
                arguments: arguments.collect(),
                conditional,
            });
        } else if depth > 0 {
            for pattern in arguments {
                let pattern = Path::new(CONFIG).with_file_name(pattern);
                matching(&pattern.to_string_lossy())
                    .try_for_each(|file| read(&file, depth - 1, conditional, directives))?;
            }
        }
    }
    Ok(())
}
