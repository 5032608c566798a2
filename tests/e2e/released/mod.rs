//! Nothing that the released package offers may disappear. Each test asks the released package and the
//! present one the same questions, each in a private world. Run them with `make test-released`.

mod commands;
mod configuration;
mod outputs;
mod package;

use std::collections::BTreeSet;
use std::path::Path;

use crate::harness::{Host, package, released_package};

type Names = BTreeSet<String>;

/// Where a world has the files of its package.
const TREE: &str = "/tmp/package";

/// A world with a package's programs and module in place of the usual ones, and no daemon yet.
fn world_of(package: &Path) -> Host {
    let host = Host::without_daemon(&[""], "");
    host.unpack(package, TREE);
    host.root(&format!(
        "cp -a --remove-destination {TREE}/usr/bin/* /usr/bin &&
         cp \"$(find {TREE} -name pam_gpulock.so)\" /usr/lib/gpulock"
    ));
    host
}

/// Fails if `survey` finds a name in the released package that it does not find in the present one.
/// It must find the `examples`, so that a survey which has gone blind fails too.
#[track_caller]
fn assert_kept(examples: &[&str], survey: impl Fn(&Host) -> Names) {
    let released = survey(&world_of(&released_package()));
    for example in examples {
        assert!(released.contains(*example), "{example:?} was not found among {released:#?}");
    }
    let present = survey(&world_of(&package("deb")));
    let missing: Vec<_> = released.difference(&present).collect();
    assert!(missing.is_empty(), "these were released, and are now missing: {missing:#?}");
}

/// A file of the released package, by its installed path.
fn released_file(path: &str) -> String {
    world_of(&released_package()).root(&format!("cat {TREE}{path}"))
}

fn lines(text: &str) -> Names {
    text.lines().map(String::from).collect()
}
