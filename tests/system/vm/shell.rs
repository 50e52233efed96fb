//! The test's end of the root shell that the image runs on a virtio port.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// The prefix of the line that follows a script's output and contains its exit code.
const END: &str = "--- exit ";

pub(super) struct Shell(BufReader<UnixStream>);

impl Shell {
    /// Returns once the guest has started the shell. Input that is sent earlier may be dropped.
    #[track_caller]
    pub(super) fn open(port: UnixStream, timeout: Duration) -> Self {
        port.set_read_timeout(Some(timeout)).expect("the timeout is not zero");
        let mut shell = Self(BufReader::new(port));
        assert_eq!(shell.line("its first line"), "ready\n");
        shell
    }

    /// Whether the script succeeded, and its stdout and stderr together.
    #[track_caller]
    pub(super) fn run(&mut self, script: &str) -> (bool, String) {
        let quoted = shlex::try_quote(script).expect("a script contains no NUL");
        self.send(&format!("sh -ec {quoted} </dev/null; printf '\\n%s\\n' \"{END}$?\""));
        let mut output = String::new();
        loop {
            let line = self.line(script);
            match line.strip_prefix(END) {
                Some(code) => return (code == "0\n", output.trim_end().to_owned()),
                None => output += &line,
            }
        }
    }

    /// Sends a command that prints nothing, and does not wait, because the guest may stop before it finishes.
    #[track_caller]
    pub(super) fn send(&mut self, command: &str) {
        writeln!(self.0.get_mut(), "{command}").expect("the guest is running");
    }

    #[track_caller]
    fn line(&mut self, waiting_for: &str) -> String {
        let mut line = Vec::new();
        let read = self.0.read_until(b'\n', &mut line);
        assert!(matches!(read, Ok(1..)), "the guest's shell gave {read:?} in place of: {waiting_for}");
        String::from_utf8_lossy(&line).into_owned()
    }
}
