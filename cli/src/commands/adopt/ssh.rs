//! One session of the operator's own `ssh`, and why it ended.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::num::NonZeroU16;
use std::process::Stdio;
use std::time::Duration;

use clap::Args;
use lastrites_model::api::{Code, Problem};
use lastrites_model::printable;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, setsid};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::hosts::Host;
use crate::screen::Screen;

const LINE_LIMIT: u64 = 16 << 10;
/// Enough for the warning about a changed host key.
const KEPT_LINES: usize = 20;
const QUOTED_LINES: usize = 4;
/// For an `ssh` that has nothing left to do. A master that it has started may hold its pipes for ever.
const EXIT_TIME: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(next_help_heading = "Passed to ssh")]
pub(super) struct Flags {
    /// The bastion to go through
    #[arg(short = 'J', value_name = "BASTION")]
    jump: Option<OsString>,
    /// A private key. May repeat
    #[arg(short = 'i', value_name = "FILE")]
    identities: Vec<OsString>,
    /// The SSH port of the hosts that name none
    #[arg(short = 'p', value_name = "PORT")]
    port: Option<NonZeroU16>,
    /// The config file, in place of ~/.ssh/config
    #[arg(short = 'F', value_name = "FILE")]
    config: Option<OsString>,
    /// An option, as in that file. May repeat
    #[arg(short = 'o', value_name = "OPTION")]
    options: Vec<OsString>,
}

/// Dropping it ends `ssh`.
pub(super) struct Session {
    child: Child,
    has_own_group: bool,
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    stderr: Stderr,
}

struct Stderr {
    pipe: BufReader<ChildStderr>,
    partial: Vec<u8>,
    last: VecDeque<String>,
    /// Where a person may be waiting for a banner that says how to log in.
    echo: Option<Screen>,
}

impl Session {
    /// `ssh` may ask questions only if there is a screen for it.
    pub(super) fn open(flags: &Flags, host: &Host, command: &str, asks_on: Option<&Screen>) -> Result<Self, Problem> {
        let mut ssh = Command::new("ssh");
        // The first value of an option counts, so these are not the operator's to change.
        ssh.args(["-T", "-o", "RemoteCommand=none"]);
        if asks_on.is_none() {
            forbid_questions(&mut ssh);
        }
        // ssh would let -p overrule the host's own, and so lead to another machine.
        let port = flags.port.filter(|_| !host.has_port()).map(|port| OsString::from(port.to_string()));
        for (flag, values) in [
            ("-F", flags.config.as_slice()),
            ("-J", flags.jump.as_slice()),
            ("-p", port.as_slice()),
            ("-i", &flags.identities),
            ("-o", &flags.options),
        ] {
            ssh.args(values.iter().flat_map(|value| [flag.as_ref(), value.as_os_str()]));
        }
        // Other sessions must not depend on this one, which ends with its host. A master that exists is still used.
        ssh.args(["-o", "ControlMaster=no"]);
        ssh.args(["-o", "ClearAllForwardings=yes", "-o", "ServerAliveInterval=15", "--", host.as_str(), command]);
        // `SendEnv` could carry them to the host.
        ssh.env_remove("LASTRITES_API_KEY").env_remove("LASTRITES_TOKEN");
        let spawned = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Problem::invalid("there is no `ssh` on PATH").hint("Install OpenSSH's client."),
            _ => Problem::invalid(format!("cannot run ssh: {error}")),
        })?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both were piped");
        let (pipe, echo) = (BufReader::new(stderr), asks_on.cloned());
        let stderr = Stderr { pipe, partial: Vec::new(), last: VecDeque::new(), echo };
        let (stdin, stdout) = (child.stdin.take(), BufReader::new(stdout));
        Ok(Self { child, has_own_group: asks_on.is_none(), stdin, stdout, stderr })
    }

    /// A failure is not told here: the next line, or the lack of one, says why.
    pub(super) async fn write(&mut self, bytes: &[u8]) {
        let Some(stdin) = &mut self.stdin else { return };
        let _ = self.stderr.drain_during(stdin.write_all(bytes)).await;
    }

    pub(super) fn end_input(&mut self) {
        self.stdin = None;
    }

    /// None once there are no more.
    pub(super) async fn line(&mut self) -> Option<String> {
        self.stderr.drain_during(line(&mut self.stdout, &mut Vec::new())).await
    }

    /// What `ssh` has said so far was about a login that worked.
    pub(super) fn logged_in(&mut self) {
        self.stderr.echo = None;
        self.stderr.last.clear();
    }

    /// Its exit code, if it ends by itself.
    pub(super) async fn wait(&mut self) -> Option<i32> {
        self.end_input();
        let _ = timeout(EXIT_TIME, async { while self.stderr.read_line().await {} }).await;
        timeout(EXIT_TIME, self.child.wait()).await.ok()?.ok()?.code()
    }

    /// For a session that ended before the host had said a word.
    pub(super) async fn why_no_login(&mut self) -> Problem {
        let code = self.wait().await;
        let said = |words| self.stderr.last.iter().any(|line| line.contains(words));
        let (what, hint) = if said("IDENTIFICATION HAS CHANGED") || said("has changed and you have requested") {
            (
                "the host key has changed, of this host or of its bastion",
                "Find out why. If the host was rebuilt, drop its old key with `ssh-keygen -R`.",
            )
        } else if said("Host key verification failed") {
            (
                "the host key is unknown, of this host or of its bastion",
                "Check its fingerprint and add it to known_hosts, for one by logging in with `ssh` once.",
            )
        } else if said("Permission denied (") && self.has_own_group {
            (
                "the login was refused",
                "ssh may ask for a password or passphrase only on a terminal, with one host or --parallel 1.",
            )
        } else if code.is_some_and(|code| code != 255) {
            ("the login did not run `sh`", "Use an account that has a shell, and no forced command.")
        } else {
            ("ssh cannot log in", "Try `ssh` by itself, with the same flags.")
        };
        self.quoting(what).hint(hint)
    }

    /// With the last that `ssh` and the host wrote to stderr.
    pub(super) fn quoting(&self, what: &str) -> Problem {
        let last = self.stderr.last.iter().skip(self.stderr.last.len().saturating_sub(QUOTED_LINES));
        Problem::new(Code::NodeUnreachable, last.fold(what.to_owned(), |text, line| format!("{text}\n> {line}")))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // There is no id once it has been reaped, and so may be another's.
        let Some(pid) = self.child.id().map(|id| Pid::from_raw(id.cast_signed())) else { return };
        // One that is asking for a password has to be let to turn the terminal's echo on again.
        let _ = if self.has_own_group { killpg(pid, Signal::SIGKILL) } else { kill(pid, Signal::SIGTERM) };
    }
}

/// A bastion's `ssh` does not inherit `BatchMode`, so it is also left with nowhere to ask.
#[allow(unsafe_code, reason = "there is no safe way to start a program in a session of its own")]
fn forbid_questions(ssh: &mut Command) {
    ssh.args(["-o", "BatchMode=yes"]).env("SSH_ASKPASS_REQUIRE", "never").env_remove("DISPLAY");
    // SAFETY: `setsid` is async-signal-safe, and nothing is allocated.
    unsafe { ssh.pre_exec(|| Ok(setsid().map(drop)?)) };
}

impl Stderr {
    /// `ssh` would block on a pipe that nobody reads.
    async fn drain_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let drain = async {
            while self.read_line().await {}
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = drain => never,
            result = work => result,
        }
    }

    async fn read_line(&mut self) -> bool {
        let Some(line) = line(&mut self.pipe, &mut self.partial).await else { return false };
        if !line.is_empty() {
            self.echo.iter().for_each(|screen| screen.note(printable(&line)));
            self.last.drain(..(self.last.len() + 1).saturating_sub(KEPT_LINES));
            self.last.push_back(line);
        }
        true
    }
}

/// One that is too long comes in pieces. If this is cancelled, `partial` has what was read.
async fn line(pipe: &mut BufReader<impl AsyncRead + Unpin>, partial: &mut Vec<u8>) -> Option<String> {
    let room = LINE_LIMIT.saturating_sub(partial.len() as u64);
    pipe.take(room).read_until(b'\n', partial).await.ok()?;
    let bytes = std::mem::take(partial);
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).trim_end().to_owned())
}
