//! Running a long script on a booted system.

use crate::harness::Host;

impl Host {
    /// Runs the command as root, and passes on its lines. It must print an empty one now and then, since a silent
    /// shell counts as stuck.
    pub fn play(&self, command: &str) {
        let mut root = self.terminal("root");
        root.begin(&format!("{command} && echo end || echo failed"));
        loop {
            match root.line_with("").as_str() {
                "end" => break,
                "failed" => panic!("{command} has failed"),
                "" => {}
                line => println!("{line}"),
            }
        }
    }
}
