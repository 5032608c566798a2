//! A shell in the world that stays open between commands.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use super::{TIMEOUT, until};

const END: &str = "@@end ";

pub struct Shell {
    child: Child,
    lines: Receiver<String>,
}

impl Shell {
    /// Starts a shell. `command` must start a shell that reads its standard input.
    pub fn spawn(command: &mut Command) -> Shell {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).split(b'\n');
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .map_while(Result::ok)
                .try_for_each(|l| sender.send(String::from_utf8_lossy(&l).into()))
        });
        Shell { child, lines }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Starts a command; `finish` waits for it.
    pub fn begin(&mut self, command: &str) {
        let script = format!("{{ {command}\n}} 2>&1 </dev/null; printf '\\n{END}%s\\n' $?\n");
        self.send(&script);
    }

    /// Writes to the shell's input. If the shell is gone, whatever waits for it next says so.
    pub fn send(&self, keys: &str) {
        let _ = self.child.stdin.as_ref().unwrap().write_all(keys.as_bytes());
    }

    /// Skips to the next line that has this text.
    #[track_caller]
    pub fn line_with(&self, part: &str) -> String {
        let mut seen = Vec::new();
        while let Ok(line) = self.lines.recv_timeout(TIMEOUT) {
            if line.contains(part) {
                return line;
            }
            seen.push(line);
        }
        panic!("no line has {part:?}: {seen:#?}");
    }

    /// Waits for the command, and returns its exit status and both of its outputs, trimmed.
    #[track_caller]
    pub fn finish(&mut self) -> (i32, String) {
        let mut output = String::new();
        loop {
            let line = match self.lines.recv_timeout(TIMEOUT) {
                Ok(line) => line,
                Err(why) => panic!("the shell stopped answering ({why}) after:\n{output}"),
            };
            match line.strip_prefix(END) {
                Some(status) => {
                    return (status.parse().unwrap(), output.trim().replace('\r', ""));
                }
                None => output += &(line + "\n"),
            }
        }
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> (i32, String) {
        self.begin(command);
        self.finish()
    }

    #[track_caller]
    pub fn ok(&mut self, command: &str) -> String {
        let (status, output) = self.run(command);
        assert_eq!(status, 0, "{command} failed:\n{output}");
        output
    }

    #[track_caller]
    pub fn fails(&mut self, command: &str) -> String {
        let (status, output) = self.run(command);
        assert_ne!(status, 0, "{command} succeeded:\n{output}");
        output
    }

    #[track_caller]
    pub fn python(&mut self, program: &str) -> String {
        self.ok(&format!("python3 - <<'PYTHON'\n{program}\nPYTHON"))
    }

    /// Writes to a file under `/run/gpus`. Returns `ok` or the errno's name.
    #[track_caller]
    pub fn put(&mut self, value: &str, file: &str) -> String {
        self.ok(&format!("put '{value}' {file}"))
    }

    #[track_caller]
    pub fn last_error(&mut self) -> String {
        self.ok("cat /run/gpus/last_error")
    }

    /// Returns the value of `CUDA_VISIBLE_DEVICES`, or `unset`.
    #[track_caller]
    pub fn devices(&mut self) -> String {
        self.ok("echo \"${CUDA_VISIBLE_DEVICES-unset}\"")
    }

    /// Starts a command that outlives the shell, and returns its pid once that is the command's. Before
    /// then the process has the name of the shell or of nohup, and its files have yet to be made.
    #[track_caller]
    pub fn nohup(&mut self, command: &str) -> String {
        let starting = "cmp -s /proc/$!/cmdline /proc/$$/cmdline || grep -qsx nohup /proc/$!/comm";
        let start =
            format!("nohup {command} >/dev/null 2>&1 & while {starting}; do :; done; echo $!");
        // Before the pid, bash may tell of an earlier job that was killed.
        self.ok(&start).lines().last().unwrap().to_owned()
    }

    /// Waits until this user's tmux shows `part`, and returns the screen.
    #[track_caller]
    pub fn shows(&mut self, part: &str) -> String {
        until(|| self.ok("tmux capture-pane -p"), |screen| screen.contains(part))
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    /// Ends the shell, and with it a login.
    pub fn exit(mut self) {
        drop(self.child.stdin.take());
        super::until(|| self.child.try_wait().unwrap(), Option::is_some);
    }
}
