//! Runs one session of the operator's own `ssh`, and explains why a login failed.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::num::NonZeroU16;
use std::process::Stdio;
use std::time::Duration;

use lastrites_model::api::{Code, Problem};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, setsid};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::event::{AdoptEvent, OnEvent};
use super::hosts::Host;

const LINE_LIMIT: u64 = 16 << 10;
/// The number of stderr lines to keep. Enough for the whole warning about a changed host key.
const KEPT_LINES: usize = 20;
const QUOTED_LINES: usize = 4;
/// How long to wait for `ssh` to exit after its work is done. A control master that `ssh` started may keep the
/// pipes open forever.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Options that are passed to `ssh`.
#[derive(Debug, Clone, Default)]
pub struct SshOptions {
    /// `-J`
    pub jump: Option<OsString>,
    /// `-i`
    pub identities: Vec<OsString>,
    /// `-p`, for the hosts that do not specify a port.
    pub port: Option<NonZeroU16>,
    /// `-F`
    pub config: Option<OsString>,
    /// `-o`
    pub options: Vec<OsString>,
}

/// Dropping the session ends `ssh`.
pub(super) struct Session<'a> {
    child: Child,
    has_own_group: bool,
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    stderr: Stderr<'a>,
}

struct Stderr<'a> {
    pipe: BufReader<ChildStderr>,
    partial: Vec<u8>,
    recent_lines: VecDeque<String>,
    /// Receives each line during an interactive login, because a banner may explain how to log in.
    echo: Option<OnEvent<'a>>,
}

impl<'a> Session<'a> {
    /// `ssh` may prompt on the terminal only if `interactive` is set. That callback then receives the login
    /// output.
    pub(super) fn open(
        options: &SshOptions,
        host: &Host,
        command: &str,
        interactive: Option<OnEvent<'a>>,
    ) -> Result<Self, Problem> {
        let mut ssh = Command::new("ssh");
        // `ssh` uses the first value of an option, so the operator cannot override these.
        ssh.args(["-T", "-o", "RemoteCommand=none"]);
        if interactive.is_none() {
            disable_prompts(&mut ssh);
        }
        // `ssh` would let -p override the port in the host's URL, and so connect to another machine.
        let port = options.port.filter(|_| !host.has_port()).map(|port| OsString::from(port.to_string()));
        for (flag, values) in [
            ("-F", options.config.as_slice()),
            ("-J", options.jump.as_slice()),
            ("-p", port.as_slice()),
            ("-i", &options.identities),
            ("-o", &options.options),
        ] {
            ssh.args(values.iter().flat_map(|value| [flag.as_ref(), value.as_os_str()]));
        }
        // Other sessions must not depend on this session, which ends when its host is done. An existing control
        // master is still used.
        ssh.args(["-o", "ControlMaster=no"]);
        ssh.args(["-o", "ClearAllForwardings=yes", "-o", "ServerAliveInterval=15", "--", host.as_str(), command]);
        // `SendEnv` could send these secrets to the host.
        ssh.env_remove("LASTRITES_API_KEY").env_remove("LASTRITES_TOKEN");
        let spawned = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Problem::invalid("there is no `ssh` on PATH").hint("Install OpenSSH's client."),
            _ => Problem::invalid(format!("cannot run ssh: {error}")).hint("Check that `ssh -V` works."),
        })?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both were piped");
        let (pipe, echo) = (BufReader::new(stderr), interactive);
        let stderr = Stderr { pipe, partial: Vec::new(), recent_lines: VecDeque::new(), echo };
        let (stdin, stdout) = (child.stdin.take(), BufReader::new(stdout));
        Ok(Self { child, has_own_group: interactive.is_none(), stdin, stdout, stderr })
    }

    /// Ignores a write error. The next line from the host, or the end of its output, shows the cause.
    pub(super) async fn write(&mut self, bytes: &[u8]) {
        let Some(stdin) = &mut self.stdin else { return };
        let _ = self.stderr.drain_during(stdin.write_all(bytes)).await;
    }

    pub(super) fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Returns None at the end of the output.
    pub(super) async fn next_line(&mut self) -> Option<String> {
        self.stderr.drain_during(read_limited_line(&mut self.stdout, &mut Vec::new())).await
    }

    /// Discards the stderr so far: the login worked, so that output cannot explain a later error.
    pub(super) fn mark_logged_in(&mut self) {
        self.stderr.echo = None;
        self.stderr.recent_lines.clear();
    }

    /// Closes stdin, and returns the exit code if `ssh` exits by itself.
    pub(super) async fn wait(&mut self) -> Option<i32> {
        self.close_stdin();
        let _ = timeout(EXIT_TIMEOUT, async { while self.stderr.read_line().await {} }).await;
        timeout(EXIT_TIMEOUT, self.child.wait()).await.ok()?.ok()?.code()
    }

    /// Explains why the session ended before the remote shell printed anything.
    pub(super) async fn diagnose_login_failure(&mut self) -> Problem {
        let code = self.wait().await;
        let stderr_contains = |text| self.stderr.recent_lines.iter().any(|line| line.contains(text));
        let (what, hint) =
            if stderr_contains("IDENTIFICATION HAS CHANGED") || stderr_contains("has changed and you have requested") {
                (
                    "the host key has changed for this host or its bastion",
                    "Find out why. If the host was rebuilt, remove its old key with `ssh-keygen -R`.",
                )
            } else if stderr_contains("Host key verification failed") {
                (
                    "the host key is unknown for this host or its bastion",
                    "Check its fingerprint and add it to known_hosts, for example by logging in with `ssh` once.",
                )
            } else if stderr_contains("Permission denied (") && self.has_own_group {
                (
                    "the login was refused",
                    "ssh may ask for a password or passphrase only on a terminal, with one host or --parallel 1.",
                )
            } else if code.is_some_and(|code| code != 255) {
                ("the login did not run `sh`", "Use an account that has a shell, and no forced command.")
            } else {
                ("ssh cannot log in", "Try `ssh` by itself, with the same flags.")
            };
        self.error_with_stderr(what).hint(hint)
    }

    /// Builds an error that quotes the last lines that `ssh` and the host wrote to stderr.
    pub(super) fn error_with_stderr(&self, what: &str) -> Problem {
        let recent_lines =
            self.stderr.recent_lines.iter().skip(self.stderr.recent_lines.len().saturating_sub(QUOTED_LINES));
        Problem::new(
            Code::NodeUnreachable,
            recent_lines.fold(what.to_owned(), |text, line| format!("{text}\n> {line}")),
        )
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // A reaped child has no id. Its former pid may already belong to another process.
        let Some(pid) = self.child.id().map(|id| Pid::from_raw(id.cast_signed())) else { return };
        // An interactive `ssh` gets SIGTERM, so that it can restore the terminal's echo after a password prompt.
        let _ = if self.has_own_group { killpg(pid, Signal::SIGKILL) } else { kill(pid, Signal::SIGTERM) };
    }
}

/// The `ssh` process for a bastion does not inherit `BatchMode`, so this also removes the terminal and askpass.
#[allow(unsafe_code, reason = "there is no safe way to start a program in a session of its own")]
fn disable_prompts(ssh: &mut Command) {
    ssh.args(["-o", "BatchMode=yes"]).env("SSH_ASKPASS_REQUIRE", "never").env_remove("DISPLAY");
    // SAFETY: `setsid` is async-signal-safe, and nothing is allocated.
    unsafe { ssh.pre_exec(|| Ok(setsid().map(drop)?)) };
}

impl Stderr<'_> {
    /// Reads stderr while `work` runs, because `ssh` would block on a full pipe.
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
        let Some(line) = read_limited_line(&mut self.pipe, &mut self.partial).await else { return false };
        if !line.is_empty() {
            self.echo.iter().for_each(|on_event| on_event(AdoptEvent::LoginOutput(&line)));
            self.recent_lines.drain(..(self.recent_lines.len() + 1).saturating_sub(KEPT_LINES));
            self.recent_lines.push_back(line);
        }
        true
    }
}

/// Returns a line over the limit in several pieces. If the future is cancelled, `partial` keeps what was read.
async fn read_limited_line(pipe: &mut BufReader<impl AsyncRead + Unpin>, partial: &mut Vec<u8>) -> Option<String> {
    let remaining = LINE_LIMIT.saturating_sub(partial.len() as u64);
    pipe.take(remaining).read_until(b'\n', partial).await.ok()?;
    let bytes = std::mem::take(partial);
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).trim_end().to_owned())
}
