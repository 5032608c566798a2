//! The configuration's keys and the module's options. The released package says which there are, and
//! each package is asked whether it accepts them.

use super::{Names, TREE, assert_kept, released_file, world_of};
use crate::harness::{Host, released_package, until};

const MANUAL: &str = "/usr/share/doc/gpulock/docs";

/// What stands between backticks.
fn code_in(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The first two cells of each row of a page's tables that begins with code.
fn rows(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.lines().filter(|line| line.starts_with("| `")).map(|row| {
        let mut cells = row.split(" |");
        (cells.next().unwrap(), cells.next().unwrap())
    })
}

/// Each setting of a TOML text as `section.key = value`, including those that are commented out.
fn settings_in(text: &str) -> Names {
    let (mut settings, mut section) = (Names::new(), String::new());
    for line in text.lines().map(|line| line.trim_start_matches(['#', ' '])) {
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            section = format!("{name}.");
        } else if line.split_once(" = ").is_some_and(|(key, _)| !key.contains(' ')) {
            settings.insert(format!("{section}{line}"));
        }
    }
    settings
}

/// Those that the released daemon prints, and those of its sample file and of its manual.
fn released_settings() -> Names {
    let host = world_of(&released_package());
    let manual = host.root(&format!("cat {TREE}{MANUAL}/configuration.md"));
    let mut settings = settings_in(&host.root("gpufs --check-config"));
    settings.extend(settings_in(&host.root(&format!("cat {TREE}/etc/gpulock/config.toml"))));
    settings.extend(settings_in(&manual));
    for (keys, meaning) in rows(&manual) {
        for value in code_in(meaning).filter(|code| code.starts_with('"')) {
            settings.extend(code_in(keys).map(|key| format!("{key} = {value}")));
        }
    }
    // Each limit can also be set for one user or one group.
    for limit in settings.clone().iter().filter_map(|setting| setting.strip_prefix("limits.")) {
        settings.extend(["user.alice", "group.lab"].map(|whom| format!("limits.{whom}.{limit}")));
    }
    settings
}

fn accepts(host: &Host, setting: &str) -> bool {
    host.write("/tmp/setting.toml", setting);
    host.root("gpufs --check-config /tmp/setting.toml >/dev/null 2>&1; echo $?") == "0"
}

#[test]
fn every_configuration_key_is_kept() {
    let settings = released_settings();
    let examples = [
        "login.min_uid = 1000",
        "enforce.mode = \"deny\"",
        "enforce.cgroup = \"/sys/fs/cgroup/user.slice\"",
        "limits.group.lab.max_hold = \"7d\"",
    ];
    assert_kept(&examples, |host| {
        // To accept a key says something only where an unknown one is refused.
        for setting in &settings {
            let misspelt = setting.replacen(" = ", "x = ", 1);
            assert!(!accepts(host, &misspelt), "{misspelt} is accepted");
        }
        settings.iter().filter(|setting| accepts(host, setting)).cloned().collect()
    });
}

/// From the released manual's table: each option with each of its values, or else with its default.
fn released_options() -> Names {
    let manual = released_file(&format!("{MANUAL}/login.md"));
    let mut options = Names::new();
    for (option, default) in rows(manual.split("\n## Options\n").nth(1).unwrap()) {
        let option = code_in(option).next().unwrap();
        match option.split_once('=') {
            None => options.extend([option.into()]),
            Some((name, choices)) if choices.contains("\\|") => {
                options.extend(choices.split("\\|").map(|value| format!("{name}={value}")));
            }
            Some((name, _)) => {
                options.extend(code_in(default).map(|value| format!("{name}={value}")));
            }
        }
    }
    options
}

#[test]
fn every_option_of_the_module_is_kept() {
    let options = released_options();
    assert_kept(&["quiet", "on_error=hide", "timeout=500ms"], |host| {
        // The module logs each option that it skips. The made-up one comes last, so once that is in
        // the log, so is every other.
        let all: Vec<_> = options.iter().map(String::as_str).collect();
        host.module_options(&format!("{} made_up", all.join(" ")));
        host.login("alice");
        let skipped = |option: &str| format!("skipping option \"{option}\"");
        let log = until(|| host.log("syslog"), |log| log.contains(&skipped("made_up")));
        options.iter().filter(|option| !log.contains(&skipped(option))).cloned().collect()
    });
}
