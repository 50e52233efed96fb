//! Chooses a script's interpreter, by its `#!` line or for want of one, and checks that it is there.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const BLANK: [char; 2] = [' ', '\t'];
/// Those whose `-n` is known to run nothing, and to accept what is valid.
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
/// Unlike `sh -e`, bash by itself goes on after a failure inside `$( )`, and expands no alias.
const STRICT_BASH: &str = "set -e -o pipefail; shopt -s expand_aliases; shopt -s inherit_errexit 2>/dev/null || :;";
const STRICT_SH: &str = "set -e; if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi;";
/// `grep -q` ends at its first match, and what writes to it then dies of SIGPIPE. Under pipefail that would make
/// a condition false because it is true, so a pipeline that ends in one goes by its status alone. Bash runs this
/// trap before each command of a pipeline, and `$_` is passed only to keep its value.
const QUIET_GREP: &str = concat!(
    r#"lastrites_pipefail() { case $BASH_COMMAND in *grep*" -"[qm]* | *grep*" -"[a-zA-Z][qm]* "#,
    r#"| *grep*" -"[a-zA-Z][a-zA-Z][qm]* | *grep*" --"[qsm]*) set +o pipefail;; *) set -o pipefail;; esac; }; "#,
    r#"trap '{ lastrites_pipefail "$_"; } 2>/dev/null' DEBUG;"#,
);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Interpreter {
    pub(crate) program: PathBuf,
    /// The rest of the line, which the kernel never splits.
    argument: Option<String>,
}

impl Interpreter {
    /// `search_path` is the `PATH` that the script will have.
    pub(crate) fn find(script: &str, search_path: &OsStr) -> Result<Self, String> {
        let interpreter = match shebang(script) {
            Some(line) => Self::parse(&script[line])?,
            None => {
                let bash = on_path("/bin:/usr/bin".as_ref(), "bash").or_else(|| on_path(search_path, "bash"));
                Self { program: bash.unwrap_or_else(|| "/bin/sh".into()), argument: None }
            }
        };
        if let Some(fault) = fault(&interpreter.program) {
            return Err(format!("the interpreter {:?} {fault}", interpreter.program));
        }
        match interpreter.behind_env() {
            Some(name) if on_path(search_path, name).is_none() => {
                let hint = if name.contains(BLANK) { "; to pass options, use `env -S`" } else { "" };
                Err(format!("the interpreter {name:?} is not on the PATH {search_path:?}{hint}"))
            }
            _ => Ok(interpreter),
        }
    }

    /// The script as a file that runs the same way when it starts itself again. No line of code moves.
    pub(crate) fn file_text<'a>(&self, script: &'a str) -> Cow<'a, str> {
        match shebang(script) {
            Some(Range { start: 0, .. }) => script.into(),
            Some(line) => {
                let before = script[..line.start].rsplit_once('\n').map(|(lines, _)| format!("\n{lines}"));
                [&script[line.clone()], &before.unwrap_or_default(), &script[line.end..]].concat().into()
            }
            None if self.program.ends_with("bash") => {
                // `sudo` and its like hand a file with no `#!` line to `sh`.
                let bash = self.program.to_string_lossy().replace('\'', r"'\''");
                // The option that takes the trap into functions would do so for a script's RETURN trap too.
                let inherit = if script.contains("RETURN") { "" } else { " set -T;" };
                let trap =
                    if pipes_into_quiet_grep(script) { format!("{inherit} {QUIET_GREP}") } else { String::new() };
                format!(r#"[ -n "${{BASH_VERSION-}}" ] || exec '{bash}' "$0" "$@"; {STRICT_BASH}{trap} {script}"#)
                    .into()
            }
            None if pipes_into_quiet_grep(script) => format!("set -e; {script}").into(),
            None => format!("{STRICT_SH} {script}").into(),
        }
    }

    /// What comes before the script's path.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &str> {
        // Node resolves the path to a file before it reads it, and a script in memory has none.
        let is_node = self.name() == Some("node");
        self.argument.as_deref().into_iter().chain(is_node.then_some("--preserve-symlinks-main"))
    }

    /// The words that start it with no options, if it is a shell that can check a script.
    pub(crate) fn shell(&self, search_path: &OsStr) -> Option<Vec<OsString>> {
        let name = self.name().filter(|name| SHELLS.contains(name))?;
        let program = self.behind_env().map_or(Some(self.program.clone()), |name| on_path(search_path, name))?;
        let applet = self.program.ends_with("busybox").then(|| name.into());
        Some([program.into()].into_iter().chain(applet).collect())
    }

    /// Of the program that reads the script in the end.
    fn name(&self) -> Option<&str> {
        let applet = self.argument.as_deref().filter(|_| self.program.ends_with("busybox"));
        self.behind_env().or(applet).map_or(self.program.as_path(), Path::new).file_name()?.to_str()
    }

    /// Splits a `#!` line as the kernel would.
    fn parse(line: &str) -> Result<Self, String> {
        let line = line.strip_prefix("#!").unwrap_or(line).trim_matches(BLANK);
        let (program, argument) = match line.split_once(BLANK) {
            Some((program, rest)) => (program, Some(rest.trim_start_matches(BLANK).to_owned())),
            None => (line, None),
        };
        if program.is_empty() {
            return Err("the script's #! line names no interpreter".into());
        }
        // A bare name is relative to where the script starts. It is never searched for.
        Ok(Self { program: Path::new("/").join(program), argument })
    }

    /// The program that `env` will look for, unless the line is too clever to be sure.
    fn behind_env(&self) -> Option<&str> {
        let argument = self.argument.as_deref().filter(|_| self.program.ends_with("env"))?;
        let name = match argument.strip_prefix("-S") {
            Some(words) => {
                words.split_ascii_whitespace().find(|word| !word.contains('=') || word.starts_with("PATH="))?
            }
            None => argument,
        };
        (!name.starts_with('-') && !name.contains(['=', '$', '"', '\'', '\\'])).then_some(name)
    }
}

/// A script that speaks of pipefail has made its own choice.
fn pipes_into_quiet_grep(script: &str) -> bool {
    let is_quiet = |word: &str| word.starts_with('-') && (word.contains(['q', 'm']) || word == "--silent");
    let mut readers = script.split('|').skip(1).filter_map(|rest| rest.split_once("grep")?.1.lines().next());
    !script.contains("pipefail") && readers.any(|arguments| arguments.split_whitespace().any(is_quiet))
}

/// Where the `#!` line is, if only blank space and comments come before it.
fn shebang(script: &str) -> Option<Range<usize>> {
    let (mut start, mut follows_comment) = (0, false);
    for line in script.split('\n') {
        let text = line.trim_start();
        // Further down, `#!!!` and `#! mind this` are comments like any other.
        let names_a_path = |rest: &str| rest.split_whitespace().next().is_some_and(|word| word.contains('/'));
        if text.strip_prefix("#!").is_some_and(|rest| !follows_comment || names_a_path(rest)) {
            return Some(start + line.len() - text.len()..start + line.len());
        }
        if !text.is_empty() && !text.starts_with('#') {
            break;
        }
        follows_comment |= !text.is_empty();
        start += line.len() + 1;
    }
    None
}

/// The shell that a script asks for, on whatever host. With no `#!` line, that may be any `sh`.
pub(crate) fn shell_name(script: &str) -> Option<&'static str> {
    let Some(line) = shebang(script) else { return Some("sh") };
    let interpreter = Interpreter::parse(&script[line]).ok()?;
    SHELLS.into_iter().find(|shell| interpreter.name() == Some(shell))
}

pub(crate) fn on_path(search_path: &OsStr, name: &str) -> Option<PathBuf> {
    let root = Path::new("/");
    if name.contains('/') {
        return Some(root.join(name)).filter(|program| fault(program).is_none());
    }
    std::env::split_paths(search_path).map(|folder| root.join(folder).join(name)).find(|it| fault(it).is_none())
}

fn fault(program: &Path) -> Option<String> {
    match program.metadata() {
        Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => None,
        Ok(_) => Some("is not an executable file".into()),
        Err(error) => Some(format!("cannot be run: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_is_split_once_as_the_kernel_does() {
        for (script, program, argument) in [
            ("#!/bin/bash", "/bin/bash", None),
            ("#! \t/bin/bash \t-e  -u ", "/bin/bash", Some("-e  -u")),
            ("#!bash", "/bash", None),
        ] {
            let expected = Interpreter { program: program.into(), argument: argument.map(Into::into) };
            assert_eq!(Interpreter::parse(script), Ok(expected), "{script:?}");
        }
        assert!(Interpreter::parse("#! ").is_err());
    }

    #[test]
    fn node_alone_is_told_not_to_resolve_the_scripts_path() {
        let arguments = |line| Interpreter::parse(line).unwrap().arguments().collect::<Vec<_>>().join(" ");
        assert_eq!(arguments("#!/usr/bin/env node"), "node --preserve-symlinks-main");
        assert_eq!(arguments("#!/opt/bin/node"), "--preserve-symlinks-main");
        assert_eq!(arguments("#!/usr/bin/env python3"), "python3");
    }

    #[test]
    fn the_program_behind_env_is_named_only_when_it_is_certain() {
        for (line, name) in [
            ("#!/usr/bin/env python3", Some("python3")),
            ("#!/usr/bin/env bash -e", Some("bash -e")),
            ("#!/usr/bin/env -S bash -e", Some("bash")),
            ("#!/usr/bin/env -S LANG=C perl -w", Some("perl")),
            ("#!/usr/bin/env -S PATH=/opt/bin ruby", None),
            ("#!/usr/bin/env -S -u HOME ruby", None),
            ("#!/bin/bash -e", None),
        ] {
            assert_eq!(Interpreter::parse(line).unwrap().behind_env(), name, "{line}");
        }
    }
}
