//! A step that has been checked and is ready to start.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use lastrites_protocol::{Outcome, SECRET_PREFIX, StepBody, Work};

use crate::account::Account;
use crate::interpreter::Interpreter;
use crate::mask::Masker;
use crate::spawn::Launch;
use crate::syntax;
use crate::watch::{self, Ended, Limits};

/// How long a script's process group has between TERM and KILL.
const GRACE: Duration = Duration::from_secs(10);
/// The kernel's limit on one `NAME=value`, with its closing NUL.
const VARIABLE_LIMIT: usize = 128 << 10;

pub struct Job {
    /// `None` for the rehearsal of a step that has no check.
    launch: Option<Launch>,
    masker: Masker,
    grace: Duration,
}

impl Job {
    /// The error is the text for [`Outcome::NotStarted`].
    ///
    /// With `rehearse`, the script's user, interpreter and syntax are checked all the same, but the job
    /// runs the step's `check`, or nothing if it has none.
    pub fn prepare(body: &StepBody, rehearse: bool, env: Vec<(String, String)>) -> Result<Self, String> {
        let Work::Script { script, check, user } = &body.work else { return Err("it is no script".to_owned()) };
        let mut account = Account::find(user.as_deref())?;
        let mut masker = Masker::default();
        for (name, value) in env {
            if name.starts_with(SECRET_PREFIX) {
                masker.add(&value);
            }
            check_variable(&name, &value)?;
            account.environment.insert(name, value.into());
        }
        let checked = |text: &str| {
            let interpreter = Interpreter::find(text, account.search_path())?;
            syntax::check(text, &interpreter, &account).map(|()| interpreter)
        };
        let interpreter = checked(script)?;
        let (text, interpreter) = match (rehearse, check) {
            (false, _) => (script, interpreter),
            (true, Some(check)) => (check, checked(check).map_err(|why| format!("its check: {why}"))?),
            (true, None) => return Ok(Self { launch: None, masker, grace: GRACE }),
        };
        let launch = Launch::new(text, interpreter, account)
            .map_err(|error| format!("cannot hold the script in memory: {error}"))?;
        Ok(Self { launch: Some(launch), masker, grace: GRACE })
    }

    /// Blocks until the script ends. `cancel` becoming readable, by a byte or by EOF, cancels it.
    ///
    /// `output` is given the kept stream, append-only and with its secrets masked:
    /// the head as it is written, then the mark of
    /// any gap and the tail once the script has ended.
    pub fn run(self, timeout: Duration, cancel: BorrowedFd<'_>, output: &mut dyn FnMut(&[u8])) -> Ended {
        match self.launch {
            Some(launch) => watch::run(launch, Limits { timeout, grace: self.grace }, cancel, self.masker, output),
            None => Ended::without_output(Outcome::SUCCESS),
        }
    }
}

/// `exec` would refuse these too, but without saying which variable is at fault.
fn check_variable(name: &str, value: &str) -> Result<(), String> {
    if value.contains('\0') {
        return Err(format!("the variable {name} holds a NUL byte"));
    }
    if name.len() + value.len() + 2 > VARIABLE_LIMIT {
        return Err(format!("the variable {name} is past the kernel's limit of 128 KiB"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_grandchild_that_ignores_term_is_killed_after_the_grace() {
        let script = "sh -c 'trap \"\" TERM; echo $$; exec sleep 300' &\nwait".into();
        let body = StepBody {
            signature: None,
            name: "stop".parse().unwrap(),
            work: Work::Script { script, check: None, user: None },
        };
        let job = Job { grace: Duration::from_millis(50), ..Job::prepare(&body, false, Vec::new()).unwrap() };
        let (cancel, mut trigger) = io::pipe().unwrap();
        let mut pid = String::new();
        let ended = job.run(Duration::MAX, cancel.as_fd(), &mut |bytes| {
            pid += str::from_utf8(bytes).unwrap();
            trigger.write_all(&[0]).unwrap();
        });
        assert_eq!(ended.outcome, Outcome::Cancelled);
        let pid: u32 = pid.trim().parse().unwrap();
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        assert!(stat.as_ref().map_or(true, |stat| stat.contains(") Z ") || stat.contains(") X ")), "{stat:?}");
    }
}
