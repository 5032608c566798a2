//! An interactive shell on a real terminal, through `ssh -tt`.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::host::{Host, enter};
use super::{Shell, until};

static LINES: AtomicUsize = AtomicUsize::new(0);

pub struct Screen<'a> {
    host: &'a Host,
    pub shell: Shell,
}

impl<'a> Screen<'a> {
    pub fn open(host: &'a Host, user: &str, shell: &str) -> Self {
        let mut ssh = enter(&host.init);
        ssh.env("TERM", "xterm").args([
            "ssh",
            "-tt",
            &format!("{user}@gpuhost"),
            &format!("exec {shell}"),
        ]);
        let mut screen = Screen { host, shell: Shell::spawn(&mut ssh) };
        screen.enter("true");
        screen
    }

    pub fn press(&mut self, keys: &str) {
        self.shell.send(keys);
    }

    /// Returns what the shell makes of `words` at the next prompt. This needs only built-in commands.
    #[track_caller]
    pub fn echo(&mut self, words: &str) -> String {
        self.output_of(&format!("echo {words}"))
    }

    /// Types a line, and waits for what its last command prints.
    #[track_caller]
    pub fn output_of(&mut self, line: &str) -> String {
        self.output_with(line, "\r")
    }

    /// Does what `output_of` does, with other keys in place of Enter.
    #[track_caller]
    pub fn output_with(&mut self, line: &str, keys: &str) -> String {
        let file = format!("/tmp/line{}", LINES.fetch_add(1, Ordering::Relaxed));
        self.press(&format!("{line} > {file}{keys}"));
        let read = || fs::read_to_string(self.host.path(&file)).unwrap_or_default();
        until(read, |text| text.ends_with('\n')).trim().into()
    }

    /// Types a line, and waits until the prompt after it has come.
    #[track_caller]
    pub fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\r"));
        self.echo("done");
    }

    /// Waits until the shell with this pid has run its prompt's hooks and waits for a key.
    #[track_caller]
    pub fn await_key(&self, pid: &str) {
        // Otherwise the shell sleeps only while it has a child.
        let look = format!("cut -d' ' -f3 /proc/{pid}/stat; cat /proc/{pid}/task/{pid}/children");
        until(|| self.host.root(&format!("{look}; echo; {look}")), |seen| seen == "S\n\nS");
    }

    #[track_caller]
    pub fn devices(&mut self) -> String {
        self.echo("\"$CUDA_VISIBLE_DEVICES\"")
    }

    pub fn exit(mut self) {
        self.press("exit\r");
        self.shell.exit();
    }
}
