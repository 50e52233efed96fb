//! The supervisor: the process that runs one attempt and records its output and result, even if the agent has exited.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::time::Duration;
use std::{io, thread};

use lastrites_protocol::message::StartRequest;
use lastrites_protocol::{Outcome, StepBody, Work};
use lastrites_script::{Ended, Job, login_path};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::fifo::notify;
use super::signers::Signers;
use crate::Error;
use crate::built_ins::BuiltIn;
use crate::journal::AttemptDir;
use crate::storage::DualDir;

/// The hidden subcommand for which the binary must call [`supervise`].
pub const SUPERVISE: &str = "supervise";
/// Differs from the agent's name, so that killing the agent by name does not kill its steps.
pub(super) const PROCESS_NAME: &CStr = c"lastrites-step";
/// How long a script with `expect_disconnect` waits for `Proceed`.
const PROCEED_TIMEOUT_MS: u16 = 5000;

/// What a supervisor reads on its stdin.
#[derive(Serialize, Deserialize)]
pub(super) struct SupervisorInput {
    #[serde(rename = "order")]
    pub(super) request: StartRequest,
    pub(super) first_on_path: Option<String>,
    pub(super) trusted_signers: Option<OsString>,
    /// The main and spare paths of the attempt's directory.
    pub(super) main: OsString,
    pub(super) spare: Option<OsString>,
    /// The FIFOs, as inherited descriptors.
    #[serde(rename = "news")]
    pub(super) progress: RawFd,
    pub(super) cancel: RawFd,
    pub(super) proceed: Option<RawFd>,
}

struct Supervisor {
    attempt: AttemptDir,
    first_on_path: Option<String>,
    trusted_signers: Option<OsString>,
    // Fields are dropped in order. `cancel` must close before `progress`, so that an agent that has seen the end of
    // the attempt never finds it still running.
    cancel: File,
    proceed: Option<File>,
    progress: File,
}

enum Prepared {
    Script(Box<Job>),
    BuiltIn { uses: String, with: String },
}

/// The supervisor's main function. Only the agent starts a supervisor.
pub fn supervise() -> Result<(), Error> {
    let _ = nix::sys::prctl::set_name(PROCESS_NAME);
    let (supervisor, request) = Supervisor::from_stdin().map_err(Error::io("read the start request"))?;
    let ended = supervisor.run(request);
    let outcome = match &ended {
        Ok(ended) => ended.outcome.clone(),
        Err(reason) => Outcome::NotStarted(reason.clone()),
    };
    let written = supervisor.attempt.write_result(outcome);
    drop(supervisor);
    if let Ok(ended) = ended {
        ended.drain();
    }
    written.map_err(Error::io("write the result"))
}

impl Supervisor {
    fn from_stdin() -> io::Result<(Self, StartRequest)> {
        let SupervisorInput { request, first_on_path, trusted_signers, main, spare, progress, cancel, proceed } =
            serde_json::from_reader(io::stdin().lock())?;
        let supervisor = Self {
            attempt: DualDir { main: main.into(), spare: spare.map(Into::into) }.into(),
            first_on_path,
            trusted_signers,
            cancel: inherit(cancel)?,
            proceed: proceed.map(inherit).transpose()?,
            progress: inherit(progress)?,
        };
        Ok((supervisor, request))
    }

    /// The error says why the step was not started.
    fn run(&self, request: StartRequest) -> Result<Ended, String> {
        // Preparing runs nothing of the step, so it need not wait for the disk.
        let (work, synced) = thread::scope(|scope| {
            let syncing = thread::Builder::new().spawn_scoped(scope, || self.attempt.sync_intent());
            (self.prepare(&request), syncing.ok().and_then(|syncing| syncing.join().ok()))
        });
        let synced = synced.unwrap_or_else(|| self.attempt.sync_intent());
        synced.map_err(|error| format!("cannot sync the journal: {error}"))?;
        let (timeout, cancel) = (Duration::from_millis(request.timeout_ms), self.cancel.as_fd());
        Ok(match work? {
            Prepared::BuiltIn { uses, with } => {
                let built_in = BuiltIn::prepare(&uses, &with, &request, self.attempt.runtime_dir())?;
                Ended::without_output(built_in.run(timeout, cancel, &mut self.mark_started()))
            }
            Prepared::Script(job) => job.run(timeout, cancel, &mut self.mark_started()),
        })
    }

    fn prepare(&self, request: &StartRequest) -> Result<Prepared, String> {
        let body = StepBody::from_bytes(&request.body)
            .map_err(|error| format!("this agent cannot read the step ({error}): upgrade the agent"))?;
        if let Some(file) = &self.trusted_signers {
            Signers::read(file.as_ref())?.verify(&body)?;
            // Otherwise a signed step could be replayed under other names.
            if body.name != request.attempt.step {
                return Err(format!(
                    "the step was signed under another name, {}: set the runbook again with --sign-key",
                    body.name
                ));
            }
        }
        if let Work::BuiltIn { uses, with } = body.work {
            return Ok(Prepared::BuiltIn { uses, with });
        }
        let mut environment = request.context.environment(&request.attempt);
        environment.extend(self.first_on_path.iter().map(|first| ("PATH".into(), format!("{first}:{}", login_path()))));
        Job::prepare(&body, request.rehearse, environment).map(Box::new).map(Prepared::Script)
    }

    /// Marks the step as started, and returns the callback for its output.
    fn mark_started(&self) -> impl FnMut(&[u8]) {
        self.wait_for_proceed();
        let mut output = self.attempt.create_output();
        notify(&self.progress);
        move |bytes| {
            output.append(bytes);
            notify(&self.progress);
        }
    }

    /// Gives `Started` time to reach the controller before the script breaks the link.
    fn wait_for_proceed(&self) {
        let Some(proceed) = &self.proceed else { return };
        self.attempt.mark_ready();
        notify(&self.progress);
        let mut fifos = [proceed, &self.cancel].map(|fifo| PollFd::new(fifo.as_fd(), PollFlags::POLLIN));
        let _ = poll(&mut fifos, PROCEED_TIMEOUT_MS);
    }
}

/// Takes ownership of a FIFO and sets close-on-exec. If the script inherited the FIFO, its background processes would
/// keep the attempt open.
#[expect(unsafe_code, reason = "descriptors are passed through exec as raw numbers")]
fn inherit(fd: RawFd) -> io::Result<File> {
    // SAFETY: the agent left this descriptor open for this process, which takes ownership of it once.
    let file = unsafe { File::from_raw_fd(fd) };
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(file)
}
