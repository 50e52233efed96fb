//! The crate's entry point: validates a step's script, and then runs it.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use lastrites_protocol::{Outcome, SECRET_PREFIX, StepBody, Work};

use crate::account::Account;
use crate::environment::check_variable;
use crate::interpreter::Interpreter;
use crate::mask::Masker;
use crate::spawn::Launch;
use crate::syntax;
use crate::watch::{self, Ended, Limits};

const LIMITS: Limits = Limits {
    grace: Duration::from_secs(10),
    last_output: Duration::from_millis(500),
    silent_filter: Duration::from_secs(2),
    busy_filter: Duration::from_secs(10),
};

/// A script that has been validated and is ready to start.
pub struct Job {
    /// `None` for the rehearsal of a step that has no check.
    launch: Option<Launch>,
    masker: Masker,
    limits: Limits,
}

impl Job {
    /// The error is the text for [`Outcome::NotStarted`].
    ///
    /// With `rehearse`, the script's user, interpreter and syntax are still checked, but the job runs the step's
    /// `check`, or nothing if the step has none.
    pub fn prepare(body: &StepBody, rehearse: bool, env: Vec<(String, String)>) -> Result<Self, String> {
        let Work::Script { script, check, user } = &body.work else {
            return Err("the step is not a script".to_owned());
        };
        let mut account = Account::find(user.as_deref())?;
        let mut masker = Masker::default();
        for (name, value) in env {
            if name.starts_with(SECRET_PREFIX) {
                masker.add(&value);
            }
            let value = value.into();
            check_variable(&name, &value)?;
            account.environment.insert(name, value);
        }
        let checked = |text: &str| {
            let interpreter = Interpreter::find(text, account.search_path())?;
            syntax::check(text, &interpreter, &account).map(|()| interpreter)
        };
        let interpreter = checked(script)?;
        let (text, interpreter) = match (rehearse, check) {
            (false, _) => (script, interpreter),
            (true, Some(check)) => (check, checked(check).map_err(|error| format!("its check: {error}"))?),
            (true, None) => return Ok(Self { launch: None, masker, limits: LIMITS }),
        };
        Ok(Self { launch: Some(Launch::new(text, interpreter, account)), masker, limits: LIMITS })
    }

    /// Blocks until the script ends. The script is cancelled when `cancel` becomes readable, by a byte or by EOF.
    ///
    /// `output` receives the retained output in order, with secrets masked. The head arrives as it is written. The
    /// marker for omitted output, if any, and the tail arrive when the script has ended.
    pub fn run(self, timeout: Duration, cancel: BorrowedFd<'_>, output: &mut dyn FnMut(&[u8])) -> Ended {
        match self.launch {
            Some(launch) => watch::run(launch, timeout, self.limits, cancel, self.masker, output),
            None => Ended::without_output(Outcome::SUCCESS),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::os::fd::AsFd;

    use super::*;

    fn job(script: &str, limits: Limits) -> Job {
        let work = Work::Script { script: script.into(), check: None, user: None };
        let body = StepBody { signature: None, name: "stop".parse().unwrap(), work };
        Job { limits, ..Job::prepare(&body, false, Vec::new()).unwrap() }
    }

    /// Cancels the job at its first output.
    fn cancelled(job: Job) -> (Outcome, String) {
        let ((cancel, mut trigger), mut output) = (io::pipe().unwrap(), String::new());
        let ended = job.run(Duration::MAX, cancel.as_fd(), &mut |bytes| {
            output += str::from_utf8(bytes).unwrap();
            trigger.write_all(&[0]).unwrap();
        });
        (ended.outcome, output)
    }

    fn outcome(job: Job) -> Outcome {
        let (cancel, _trigger) = io::pipe().unwrap();
        job.run(Duration::MAX, cancel.as_fd(), &mut |_| {}).outcome
    }

    const NEVER: Duration = Duration::MAX;
    const SHORT: Duration = Duration::from_millis(20);
    /// A background process that is killed by SIGPIPE once the job's output is closed.
    const DAEMON: &str = "while echo tick; do sleep 0.01; done";

    #[test]
    fn the_step_does_not_wait_for_a_daemon() {
        let limits = Limits { last_output: SHORT, silent_filter: NEVER, busy_filter: NEVER, ..LIMITS };
        assert_eq!(outcome(job(&format!("{DAEMON} &"), limits)), Outcome::SUCCESS);
    }

    #[test]
    fn a_filter_that_a_daemon_keeps_open_does_not_block_the_step() {
        let (limits, dir) = (
            Limits { last_output: SHORT, silent_filter: NEVER, busy_filter: NEVER, ..LIMITS },
            tempfile::tempdir().unwrap(),
        );
        for daemon in [DAEMON, &format!("while [ -d {:?} ]; do sleep 0.01; done", dir.path())] {
            assert_eq!(outcome(job(&format!("exec > >(cat); {daemon} &"), limits)), Outcome::SUCCESS);
        }
    }

    #[test]
    fn a_filter_that_never_ends_does_not_block_the_step() {
        let busy = Limits { last_output: SHORT, silent_filter: NEVER, busy_filter: SHORT, ..LIMITS };
        assert_eq!(outcome(job(&format!("exec > >({DAEMON})"), busy)), Outcome::SUCCESS);

        let dir = tempfile::tempdir().unwrap();
        let script = format!("exec > >(while [ -d {:?} ]; do sleep 0.01; done)", dir.path());
        assert_eq!(
            outcome(job(&script, Limits { silent_filter: SHORT, busy_filter: NEVER, ..busy })),
            Outcome::SUCCESS
        );
    }

    #[test]
    fn a_cancel_ends_the_wait_for_output_and_leaves_the_scripts_own_result() {
        let script = format!("(until grep -q ') Z' /proc/$$/stat; do sleep 0.01; done; {DAEMON}) &");
        let limits = Limits { last_output: NEVER, ..LIMITS };
        assert_eq!(cancelled(job(&script, limits)).0, Outcome::SUCCESS);
    }

    #[test]
    fn a_grandchild_that_ignores_term_is_killed_after_the_grace() {
        let script = "sh -c 'trap \"\" TERM; echo $$; exec sleep 300' &\nwait";
        let (outcome, pid) = cancelled(job(script, Limits { grace: SHORT, ..LIMITS }));
        assert_eq!(outcome, Outcome::Cancelled);
        let pid: u32 = pid.trim().parse().unwrap();
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        assert!(stat.as_ref().map_or(true, |stat| stat.contains(") Z ") || stat.contains(") X ")), "{stat:?}");
    }
}
