//! A short fault run. `make soak` is the long one.

use std::env;
use std::process::Command;

use crate::harness::{assert_has, source};

/// Each makes the records show one broken promise.
const FORGERIES: [(&str, &str); 17] = [
    (r#"/"ran"/p"#, "a task ran twice"),
    (r#"/"ran"/s/"id":"/"id":"9/"#, "a task never ran"),
    (r#"s/"told":\[.*\]/"told":[]/"#, "a job was lost"),
    (r#"/"outcome"/s/"code":137/"code":0/"#, "an exit status was lost"),
    (r#"/"working"/s/"boards":\["."/"boards":["0"/"#, "two users on board 0.*program"),
    (
        r#"/"working"/{s/"boards":\[[^]]*/"boards":["0","1","2"/;s/"guessed":false/"guessed":true/}"#,
        "without the daemon went",
    ),
    (r#"/"held"/s/"boards":\["."/"boards":["0"/"#, "two users on board 0"),
    (r#"/"leaving"/s/pid=/pid=9/"#, "a confirmed hold was lost"),
    (r#"/"leaving"/s/"login /"hog /"#, "a confirmed hold was lost.*login"),
    (r#"s/"still_listed":false/"still_listed":true/"#, "a hold outlived its holder"),
    (r#"s/"back":\[\]/"back":["hog"]/"#, "a released hold came back"),
    (r#"s/"free":6/"free":5/"#, "something outlived the run"),
    (r#"/"buried"/s/}$//"#, "too many records cannot be read"),
    (r#"/"kind":"job"/s/"signal":null/"signal":15/"#, "a job was stopped without cause"),
    (
        r#"s/"overruns":false/"overruns":true/;s/"signal":null/"signal":15/"#,
        "stopped before its limit",
    ),
    (r#"s/"status":0/"status":14/"#, "a login was refused"),
    (r#"s/"seconds":0/"seconds":2/"#, "a login was held up"),
];

#[test]
fn the_promises_hold_under_faults_and_the_checker_would_tell_if_they_did_not() {
    let forge = |(edit, finding)| {
        format!(
            "sed '{edit}' /run/soak/records > /tmp/forged; python3 check.py /tmp/forged | grep -q '{finding}' || echo 'MISSED: {finding}'"
        )
    };
    let mut run = Command::new(source("trials/run.sh"));
    run.arg(env::current_exe().unwrap().ancestors().nth(2).unwrap());
    let output =
        run.args(["soak", "2015", "800", "16", &FORGERIES.map(forge).join("; ")]).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_has(&said, "\n0 promises broken");
    assert!(output.status.success() && !said.contains("MISSED"), "{said}");
}
