//! Runs Terraform or OpenTofu. When the gate is interrupted, it lets Terraform stop gracefully.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use lastrites_model::api::{Code, Problem};
use lastrites_model::limited;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

use crate::document::input::{self, SIZE_LIMIT};

const CAUGHT: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

pub(super) struct Program {
    binary: PathBuf,
    chdir: Option<PathBuf>,
    /// Set for every command.
    environment: Vec<(String, String)>,
    /// The gate's own stdout is reserved for a JSON document.
    output_to_stderr: bool,
    /// A terminal sends Ctrl-C to its whole foreground process group, and a second interrupt makes Terraform exit
    /// without saving its state. So in the foreground Terraform shares the gate's process group, and the gate does not
    /// forward Ctrl-C. Otherwise Terraform gets its own group.
    in_foreground: bool,
    signals: [unix::Signal; 3],
}

impl Program {
    /// From this call on, signals do not end the process.
    pub(super) fn new(
        binary: PathBuf,
        chdir: Option<PathBuf>,
        environment: Vec<(String, String)>,
        output_to_stderr: bool,
    ) -> Result<Self, Problem> {
        let [first, second, third] = CAUGHT.map(|signal| {
            unix::signal(SignalKind::from_raw(signal as i32))
                .map_err(|error| Problem::invalid(format!("cannot catch signals: {error}")))
        });
        let in_foreground = File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
        Ok(Self { binary, chdir, environment, output_to_stderr, in_foreground, signals: [first?, second?, third?] })
    }

    pub(super) fn name(&self) -> String {
        self.binary.file_name().unwrap_or(self.binary.as_os_str()).to_string_lossy().into_owned()
    }

    /// Resolves at the next signal, or at once if a signal is pending.
    pub(super) async fn interruption(&mut self) -> Problem {
        interrupted(self.signal().await)
    }

    async fn signal(&mut self) -> Signal {
        let [first, second, third] = &mut self.signals;
        tokio::select! {
            _ = first.recv() => CAUGHT[0],
            _ = second.recv() => CAUGHT[1],
            _ = third.recv() => CAUGHT[2],
        }
    }

    /// Runs a command whose output the user sees. Returns its exit code, if that is one of `success_codes`.
    pub(super) async fn run(
        &mut self,
        arguments: &[&OsStr],
        env: &[(&str, &OsStr)],
        success_codes: &[i32],
    ) -> Result<i32, Problem> {
        let mut command = self.command(arguments);
        if self.output_to_stderr {
            command.stdout(io::stderr());
        }
        // Otherwise `plan` would advise the user to apply the plan file directly, which bypasses the gate.
        command.env("TF_IN_AUTOMATION", "1");
        let child = self.spawn(command.envs(env.iter().copied())).await?;
        let status = self.finish(child).await?;
        status
            .code()
            .filter(|code| success_codes.contains(code))
            .ok_or_else(|| self.failed(arguments, &status.to_string()))
    }

    /// Runs a command and returns its stdout, which contains secrets.
    pub(super) async fn read(&mut self, arguments: &[&OsStr], env: &[(String, String)]) -> Result<String, Problem> {
        let mut command = self.command(arguments);
        let mut child = self.spawn(command.envs(env.to_vec()).stdin(Stdio::null()).stdout(Stdio::piped())).await?;
        let stdout = child.stdout.take().expect("stdout is piped");
        let (read, status) = tokio::join!(limited::read_async(stdout, SIZE_LIMIT), self.finish(child));
        match (status?, read) {
            (_, Err(error)) if error.kind() == io::ErrorKind::FileTooLarge => {
                Err(Problem::invalid(format!("cannot use the output of {}: {error}", self.name()))
                    .hint("Split the configuration into smaller states."))
            }
            (status, _) if !status.success() => Err(self.failed(arguments, &status.to_string())),
            (_, read) => read
                .map_err(|error| error.to_string())
                .and_then(input::text)
                .map_err(|why| self.failed(arguments, &why)),
        }
    }

    fn command(&self, arguments: &[&OsStr]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(self.chdir.iter().map(|directory| format!("-chdir={}", directory.display()))).args(arguments);
        command.envs(self.environment.clone());
        if !self.in_foreground {
            command.process_group(0);
            // A background process that reads from a terminal is suspended, and nothing would resume it.
            if io::IsTerminal::is_terminal(&io::stdin()) {
                command.stdin(Stdio::null());
            }
        }
        command
    }

    async fn spawn(&mut self, command: &mut Command) -> Result<Child, Problem> {
        // Start nothing after a signal. Yielding lets the runtime deliver a signal that has just arrived.
        tokio::select! {
            biased;
            problem = self.interruption() => return Err(problem),
            () = tokio::task::yield_now() => {}
        }
        command.spawn().map_err(|error| cannot_run(&self.binary, &error))
    }

    async fn finish(&mut self, mut child: Child) -> Result<ExitStatus, Problem> {
        let (pid, mut stopped_by) = (child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw), None);
        loop {
            let signal = tokio::select! {
                biased;
                signal = self.signal() => signal,
                status = child.wait() => {
                    let status = status.map_err(|error| Problem::new(Code::TerraformFailed, error.to_string()))?;
                    return stopped_by.map_or(Ok(status), |signal| Err(interrupted(signal)));
                }
            };
            stopped_by.get_or_insert(signal);
            // Send only SIGINT: any other signal kills providers in the middle of their work. An error means that
            // Terraform has already exited.
            let _ = match pid {
                Some(pid) if !self.in_foreground => killpg(pid, Signal::SIGINT),
                Some(pid) if signal == Signal::SIGTERM => kill(pid, Signal::SIGINT),
                _ => Ok(()),
            };
        }
    }

    fn failed(&self, arguments: &[&OsStr], how: &str) -> Problem {
        let verb = arguments.first().map(|verb| verb.to_string_lossy()).unwrap_or_default();
        Problem::new(Code::TerraformFailed, format!("`{} {verb}` failed ({how})", self.name()))
            .hint("Fix the error that it printed, and run this command again.")
    }
}

pub(super) fn cannot_run(binary: &Path, error: &io::Error) -> Problem {
    Problem::invalid(format!("cannot run {}: {error}", binary.display()))
        .hint("Put it on PATH, or name it with --binary, such as `--binary tofu`.")
}

/// Uses the exit code that a shell reports for a command that the signal has killed.
fn interrupted(signal: Signal) -> Problem {
    Problem { exit_code: 128 + signal as u8, ..Problem::new(Code::Interrupted, "interrupted") }
}
