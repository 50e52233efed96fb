//! Checks a script away from its host, whose shell may be newer than any here, or of another kind.

use std::env;

use super::mistake;
use super::shell::Shell;
use crate::interpreter::{on_path, shell_name};

/// What a bash before each version may refuse, though it is valid.
const SINCE: [((u32, u32), &[&str]); 5] = [
    ((4, 0), &[";&", "|&", "&>>", "coproc"]),
    ((4, 2), &["-v "]),
    ((4, 3), &["-R "]),
    // Until then it guessed where a command substitution ends, without parsing it.
    ((5, 2), &["$(", "<(", ">("]),
    ((5, 3), &["${ ", "${\t", "${\n", "${|"]),
];

/// Refuses only a script that no host would accept, as far as the shells on this process's `PATH` can tell.
/// It never starts the program that the `#!` line names.
pub fn check_syntax_for_any_host(script: &str) -> Result<(), String> {
    certain_mistake(script).map_or(Ok(()), Err)
}

fn certain_mistake(script: &str) -> Option<String> {
    let (name, path) = (shell_name(script)?, env::var_os("PATH")?);
    let local = |name| Some(Shell::new(vec![on_path(&path, name)?.into()], None));
    // On many hosts `sh` is bash, so dash's word alone is not enough.
    let bash = local("bash")?;
    let found = mistake(script, &bash)?;
    let version = version(&bash.ask(&["--version"], "").ok()?.text)?;
    let is_too_old = SINCE.iter().any(|(since, marks)| version < *since && marks.iter().any(|it| script.contains(it)));
    let suits_sh = || name != "bash" && local("sh").is_some_and(|sh| mistake(script, &sh).is_none());
    (!is_too_old && !suits_sh()).then_some(found)
}

/// From `GNU bash, version 5.2.15(1)-release`.
fn version(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once("version ")?.1.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
