//! Checks a script on a machine other than its host. The host's shell may be newer than the local one, or a different
//! shell.

use std::env;

use super::find_error;
use super::shell::Shell;
use crate::interpreter::{on_path, shell_name};

/// Valid syntax that bash may reject before each of these versions.
const SYNTAX_SINCE: [((u32, u32), &[&str]); 5] = [
    ((4, 0), &[";&", "|&", "&>>", "coproc"]),
    ((4, 2), &["-v "]),
    ((4, 3), &["-R "]),
    // Before 5.2, bash guessed where a command substitution ends, without parsing it.
    ((5, 2), &["$(", "<(", ">("]),
    ((5, 3), &["${ ", "${\t", "${\n", "${|"]),
];

/// Rejects a script only if the shells on this process's `PATH` show that no host would accept it. It never starts
/// the program that the `#!` line names.
pub fn check_syntax_for_any_host(script: &str) -> Result<(), String> {
    find_portable_error(script).map_or(Ok(()), Err)
}

fn find_portable_error(script: &str) -> Option<String> {
    let (name, path) = (shell_name(script)?, env::var_os("PATH")?);
    let local = |name| Some(Shell::new(vec![on_path(&path, name)?.into()], None));
    // On many hosts `sh` is bash, so an error from dash alone is not enough.
    let bash = local("bash")?;
    let error = find_error(script, &bash)?;
    let version = version(&bash.run(&["--version"], "").ok()?.text)?;
    let is_too_old =
        SYNTAX_SINCE.iter().any(|(since, patterns)| version < *since && patterns.iter().any(|it| script.contains(it)));
    let sh_accepts = || name != "bash" && local("sh").is_some_and(|sh| find_error(script, &sh).is_none());
    (!is_too_old && !sh_accepts()).then_some(error)
}

/// Parses a banner such as `GNU bash, version 5.2.15(1)-release`.
fn version(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once("version ")?.1.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
