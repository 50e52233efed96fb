//! The process that runs one attempt and writes down how it went, with or without an agent.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::time::Duration;

use lastrites_protocol::message::StartRequest;
use lastrites_protocol::{Outcome, StepBody, Work};
use lastrites_script::{Ended, Job, login_path};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::fifo::poke;
use crate::Error;
use crate::built_ins::BuiltIn;
use crate::folder::Folder;
use crate::journal::Attempt;
use crate::signers::Signers;

/// The hidden subcommand under which the binary must call [`supervise`].
pub const SUPERVISE: &str = "supervise";
/// Not the agent's name, so that killing the agent by name spares its steps.
pub(super) const PROCESS_NAME: &CStr = c"lastrites-step";
/// The longest that a script which may cut the link waits for `Proceed`.
const HOLD_BACK_MS: u16 = 5000;

/// What a supervisor reads on its stdin.
#[derive(Serialize, Deserialize)]
pub(super) struct Handover {
    pub(super) order: StartRequest,
    pub(super) first_on_path: Option<String>,
    pub(super) trusted_signers: Option<OsString>,
    /// The sides of the attempt's folder.
    pub(super) main: OsString,
    pub(super) spare: Option<OsString>,
    /// The FIFOs, as inherited descriptors.
    pub(super) news: RawFd,
    pub(super) cancel: RawFd,
    pub(super) proceed: Option<RawFd>,
}

struct Supervisor {
    attempt: Attempt,
    first_on_path: Option<String>,
    trusted_signers: Option<OsString>,
    // Closed before `news`, so an agent that has seen the end never finds the attempt running.
    cancel: File,
    proceed: Option<File>,
    news: File,
}

/// The whole life of a supervisor. Only the agent calls for one.
pub fn supervise() -> Result<(), Error> {
    let _ = nix::sys::prctl::set_name(PROCESS_NAME);
    let (supervisor, order) = Supervisor::take_over().map_err(Error::io("read the order"))?;
    let ended = supervisor.run(order);
    let outcome = match &ended {
        Ok(ended) => ended.outcome.clone(),
        Err(why) => Outcome::NotStarted(why.clone()),
    };
    let written = supervisor.attempt.write_result(outcome);
    drop(supervisor);
    if let Ok(ended) = ended {
        ended.drain();
    }
    written.map_err(Error::io("write the result"))
}

impl Supervisor {
    fn take_over() -> io::Result<(Self, StartRequest)> {
        let Handover { order, first_on_path, trusted_signers, main, spare, news, cancel, proceed } =
            serde_json::from_reader(io::stdin().lock())?;
        let supervisor = Self {
            attempt: Folder { main: main.into(), spare: spare.map(Into::into) }.into(),
            first_on_path,
            trusted_signers,
            cancel: inherit(cancel)?,
            proceed: proceed.map(inherit).transpose()?,
            news: inherit(news)?,
        };
        Ok((supervisor, order))
    }

    /// The error says why the step was not started.
    fn run(&self, order: StartRequest) -> Result<Ended, String> {
        self.attempt.sync_intent().map_err(|error| format!("cannot sync the journal: {error}"))?;
        let body = StepBody::from_bytes(&order.body)
            .map_err(|error| format!("this agent cannot read the step ({error}): upgrade it"))?;
        if let Some(file) = &self.trusted_signers {
            Signers::read(file.as_ref())?.admit(&body)?;
            // Or a signed step could be run again and again under new names.
            if body.name != order.attempt.step {
                return Err(format!("it was signed as step {}", body.name));
            }
        }
        let (timeout, cancel) = (Duration::from_millis(order.timeout_ms), self.cancel.as_fd());
        if let Work::BuiltIn { uses, with } = &body.work {
            let built_in = BuiltIn::prepare(uses, with, &order, self.attempt.boot_folder())?;
            return Ok(Ended::without_output(built_in.run(timeout, cancel, &mut self.begin())));
        }
        let mut environment = order.context.environment(&order.attempt);
        environment.extend(self.first_on_path.iter().map(|first| ("PATH".into(), format!("{first}:{}", login_path()))));
        let job = Job::prepare(&body, order.rehearse, environment)?;
        Ok(job.run(timeout, cancel, &mut self.begin()))
    }

    /// Marks the step as started, and returns what takes its output.
    fn begin(&self) -> impl FnMut(&[u8]) {
        self.hold_back();
        let mut output = self.attempt.begin_output();
        poke(&self.news);
        move |bytes| {
            output.append(bytes);
            poke(&self.news);
        }
    }

    /// Gives `Started` time to reach the controller before the script cuts the link.
    fn hold_back(&self) {
        let Some(proceed) = &self.proceed else { return };
        self.attempt.mark_ready();
        poke(&self.news);
        let mut fifos = [proceed, &self.cancel].map(|fifo| PollFd::new(fifo.as_fd(), PollFlags::POLLIN));
        let _ = poll(&mut fifos, HOLD_BACK_MS);
    }
}

/// If the script inherited a FIFO too, its background children would keep the attempt open.
#[expect(unsafe_code, reason = "descriptors cross exec as bare numbers")]
fn inherit(fd: RawFd) -> io::Result<File> {
    // SAFETY: the agent left this descriptor open for this process, which claims it once.
    let file = unsafe { File::from_raw_fd(fd) };
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(file)
}
