//! Has a shell check a script's syntax, without running any of it.
//!
//! A shell reads as it goes, so it finds a mistake only when half the work is done. Where the answer
//! is in doubt the script passes: a check must never keep a valid teardown from running.

mod here_document;
mod portable;
mod reach;
mod shell;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

pub use self::portable::check_syntax_for_any_host;
use self::shell::Shell;
use crate::account::Account;
use crate::interpreter::{Interpreter, on_path};

/// For all of one script's check, which takes milliseconds on a host that is well.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Asks the shell that would run `script` on this host as `user`. Blocks for 10 s at most.
///
/// A script passes unchecked if it is no shell's, or if its user or its shell is missing: an earlier
/// step may yet provide them. The `#!` line chooses the program that is asked, so check any signature first.
pub fn check_syntax(script: &str, user: Option<&str>) -> Result<(), String> {
    let (script, user) = (script.to_owned(), user.map(str::to_owned));
    let (answer, answered) = mpsc::channel();
    // Nothing interrupts the look-up of a user in a directory that is down, or of a path on a dead mount.
    let _ = thread::Builder::new().spawn(move || {
        let Ok(account) = Account::find(user.as_deref()) else { return };
        let Ok(interpreter) = Interpreter::find(&script, account.search_path()) else { return };
        let _ = answer.send(check(&script, &interpreter, &account));
    });
    answered.recv_timeout(TIMEOUT).unwrap_or(Ok(()))
}

pub(crate) fn check(script: &str, interpreter: &Interpreter, account: &Account) -> Result<(), String> {
    let Some(mut command) = interpreter.shell(account.search_path()) else { return Ok(()) };
    if reach::moves_to_bash(script) {
        let Some(bash) = on_path(account.search_path(), "bash") else { return Ok(()) };
        command = vec![bash.into()];
    }
    // As the step's user, who may be the owner of the shell.
    mistake(script, &Shell::new(command, account.switch_to.clone())).map_or(Ok(()), Err)
}

fn mistake(script: &str, shell: &Shell) -> Option<String> {
    if reach::changes_the_grammar(script) {
        return None;
    }
    let mut read = script;
    if let Some(complaint) = shell.complaint(script).ok()? {
        match reach::possible_ends(script).find(|part| shell.complaint(part) == Ok(None)) {
            Some(part) => read = part,
            None => {
                let marker = here_document::missed_markers(script).into_iter().find(|missed| missed.is_last_chance);
                return Some(marker.map_or(complaint, |missed| missed.to_string()));
            }
        }
    }
    // The marker of a later here-document ends this one too, which is valid, and swallows what is between.
    // Only the shell knows whether that `<<` is an operator or just text.
    let mut missed = here_document::missed_markers(read).into_iter().filter(|missed| !missed.is_last_chance);
    missed.find(|missed| shell.sees_here_document(read, missed) == Ok(true)).map(|missed| missed.to_string())
}
