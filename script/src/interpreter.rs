//! Chooses a script's interpreter from its `#!` line, or a default shell, and checks that the interpreter exists.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const BLANK: [char; 2] = [' ', '\t'];
/// The shells whose `-n` option is known to run nothing, and to accept every valid script.
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
/// Unlike `sh -e`, bash by default continues after a failure inside `$( )`, and does not expand aliases.
const STRICT_BASH: &str = "set -e -o pipefail; shopt -s expand_aliases; shopt -s inherit_errexit 2>/dev/null || :;";
const STRICT_SH: &str = "set -e; if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi;";
/// `grep -q` exits at its first match, and the command that writes to it then dies of SIGPIPE. With pipefail, a
/// successful match would make the pipeline fail. So this trap turns pipefail off for a pipeline that ends in such a
/// grep. Bash runs the trap before each command of a pipeline. `$_` is passed only to preserve its value.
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
        if let Some(problem) = why_not_executable(&interpreter.program) {
            return Err(format!(
                "the interpreter {:?} {problem}: install it, or change the #! line",
                interpreter.program
            ));
        }
        match interpreter.env_program() {
            Some(name) if on_path(search_path, name).is_none() => {
                let hint = if name.contains(BLANK) {
                    "to pass options, use `env -S`"
                } else {
                    "install it, or change the #! line"
                };
                Err(format!("the interpreter {name:?} is not on the PATH {search_path:?}: {hint}"))
            }
            _ => Ok(interpreter),
        }
    }

    /// The text of the script's file. The file behaves the same way if the script executes itself again, and every
    /// line of code keeps its line number.
    pub(crate) fn file_text<'a>(&self, script: &'a str) -> Cow<'a, str> {
        match shebang(script) {
            Some(Range { start: 0, .. }) => script.into(),
            Some(line) => {
                let before = script[..line.start].rsplit_once('\n').map(|(lines, _)| format!("\n{lines}"));
                [&script[line.clone()], &before.unwrap_or_default(), &script[line.end..]].concat().into()
            }
            None if self.program.ends_with("bash") => {
                // `sudo` and similar commands run a file without a `#!` line with `sh`.
                let bash = self.program.to_string_lossy().replace('\'', r"'\''");
                // `set -T` makes functions inherit the DEBUG trap, but it would do the same for a script's RETURN
                // trap.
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

    /// The arguments that come before the script's path.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &str> {
        // Node.js resolves symlinks in the path before it reads the script, which fails for a memory file.
        let is_node = self.name() == Some("node");
        self.argument.as_deref().into_iter().chain(is_node.then_some("--preserve-symlinks-main"))
    }

    /// The command that starts the interpreter without options, if it is a shell that can check syntax.
    pub(crate) fn shell(&self, search_path: &OsStr) -> Option<Vec<OsString>> {
        let name = self.name().filter(|name| SHELLS.contains(name))?;
        let program = self.env_program().map_or(Some(self.program.clone()), |name| on_path(search_path, name))?;
        let applet = self.program.ends_with("busybox").then(|| name.into());
        Some([program.into()].into_iter().chain(applet).collect())
    }

    /// The name of the program that finally reads the script, after `env` or BusyBox.
    fn name(&self) -> Option<&str> {
        let applet = self.argument.as_deref().filter(|_| self.program.ends_with("busybox"));
        self.env_program().or(applet).map_or(self.program.as_path(), Path::new).file_name()?.to_str()
    }

    /// Splits a `#!` line as the kernel would.
    fn parse(line: &str) -> Result<Self, String> {
        let line = line.strip_prefix("#!").unwrap_or(line).trim_matches(BLANK);
        let (program, argument) = match line.split_once(BLANK) {
            Some((program, rest)) => (program, Some(rest.trim_start_matches(BLANK).to_owned())),
            None => (line, None),
        };
        if program.is_empty() {
            return Err("the script's #! line names no interpreter: add one, or remove the line".into());
        }
        // Like the kernel, resolve a relative name against the script's working directory, and not on the `PATH`.
        Ok(Self { program: Path::new("/").join(program), argument })
    }

    /// The program that `env` will search for. `None` if the line is too complex to be sure.
    fn env_program(&self) -> Option<&str> {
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

/// Always false for a script that mentions pipefail, because its author has chosen the setting.
fn pipes_into_quiet_grep(script: &str) -> bool {
    let is_quiet = |word: &str| word.starts_with('-') && (word.contains(['q', 'm']) || word == "--silent");
    let mut readers = script.split('|').skip(1).filter_map(|rest| rest.split_once("grep")?.1.lines().next());
    !script.contains("pipefail") && readers.any(|arguments| arguments.split_whitespace().any(is_quiet))
}

/// The position of the `#!` line, if only whitespace and comments come before it.
fn shebang(script: &str) -> Option<Range<usize>> {
    let (mut start, mut follows_comment) = (0, false);
    for line in script.split('\n') {
        let text = line.trim_start();
        // After another comment, lines such as `#!!!` and `#! important` are ordinary comments.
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

/// The shell that a script requests, independent of the host. Without a `#!` line, this may be any `sh`.
pub(crate) fn shell_name(script: &str) -> Option<&'static str> {
    let Some(line) = shebang(script) else { return Some("sh") };
    let interpreter = Interpreter::parse(&script[line]).ok()?;
    SHELLS.into_iter().find(|shell| interpreter.name() == Some(shell))
}

pub(crate) fn on_path(search_path: &OsStr, name: &str) -> Option<PathBuf> {
    let root = Path::new("/");
    if name.contains('/') {
        return Some(root.join(name)).filter(|program| why_not_executable(program).is_none());
    }
    std::env::split_paths(search_path).map(|dir| root.join(dir).join(name)).find(|it| why_not_executable(it).is_none())
}

/// Why the program cannot be executed, or `None` if it can.
fn why_not_executable(program: &Path) -> Option<String> {
    match program.metadata() {
        Ok(metadata) if metadata.is_file() && metadata.permissions().mode() & 0o111 != 0 => None,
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
    fn only_node_gets_the_option_not_to_resolve_the_scripts_path() {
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
            assert_eq!(Interpreter::parse(line).unwrap().env_program(), name, "{line}");
        }
    }
}
