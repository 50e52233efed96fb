//! Checks a script's syntax with a shell, without running any of the script.
//!
//! A shell parses a script while running it, so it finds a syntax error only when part of the work is done. If the
//! result of the check is uncertain, the script passes: the check must never block a valid teardown.

mod here_document;
mod portable;
mod runtime_effects;
mod shell;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

pub use self::portable::check_syntax_for_any_host;
use self::shell::Shell;
use crate::account::Account;
use crate::interpreter::{Interpreter, on_path};

/// The timeout for the whole check of one script, which takes milliseconds on a healthy host.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Checks `script` with the shell that would run it on this host as `user`. Blocks for at most 10 s.
///
/// A script passes without a check if it is not a shell script, or if its user or its shell is missing, because an
/// earlier step may provide them. The `#!` line chooses the program that is started, so verify any signature first.
pub fn check_syntax(script: &str, user: Option<&str>) -> Result<(), String> {
    let (script, user) = (script.to_owned(), user.map(str::to_owned));
    let (sender, receiver) = mpsc::channel();
    // Use a thread, because a lookup cannot be interrupted if the user directory is down or a mount hangs.
    let _ = thread::Builder::new().spawn(move || {
        let Ok(account) = Account::find(user.as_deref()) else { return };
        let Ok(interpreter) = Interpreter::find(&script, account.search_path()) else { return };
        let _ = sender.send(check(&script, &interpreter, &account));
    });
    receiver.recv_timeout(TIMEOUT).unwrap_or(Ok(()))
}

pub(crate) fn check(script: &str, interpreter: &Interpreter, account: &Account) -> Result<(), String> {
    let Some(mut command) = interpreter.shell(account.search_path()) else { return Ok(()) };
    if runtime_effects::reexecs_with_bash(script) {
        let Some(bash) = on_path(account.search_path(), "bash") else { return Ok(()) };
        command = vec![bash.into()];
    }
    // Run the shell as the step's user, because that user may own the shell's binary.
    find_error(script, &Shell::new(command, account.switch_to.clone())).map_or(Ok(()), Err)
}

fn find_error(script: &str, shell: &Shell) -> Option<String> {
    if runtime_effects::changes_the_grammar(script) {
        return None;
    }
    let mut parsed = script;
    if let Some(error) = shell.syntax_error(script).ok()? {
        match runtime_effects::possible_ends(script).find(|part| shell.syntax_error(part) == Ok(None)) {
            Some(part) => parsed = part,
            None => {
                let marker = here_document::missed_markers(script).into_iter().find(|missed| missed.is_unterminated);
                return Some(marker.map_or(error, |missed| missed.to_string()));
            }
        }
    }
    // The end marker of a later here-document can end an earlier one. That is valid syntax, but the code between them
    // becomes text. Only the shell knows whether the `<<` is an operator or just text.
    let mut missed = here_document::missed_markers(parsed).into_iter().filter(|missed| !missed.is_unterminated);
    missed.find(|missed| shell.sees_here_document(parsed, missed) == Ok(true)).map(|missed| missed.to_string())
}
