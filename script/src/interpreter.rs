//! Reads a script's `#!` line as the kernel would, and checks that what it names is there.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const BLANK: [char; 2] = [' ', '\t'];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Interpreter {
    pub(crate) program: PathBuf,
    /// The rest of the line, which the kernel never splits.
    argument: Option<String>,
}

impl Interpreter {
    /// `search_path` is the `PATH` that the script will have.
    pub(crate) fn find(script: &str, search_path: &OsStr) -> Result<Self, String> {
        let interpreter = Self::parse(script)?;
        if let Some(fault) = fault(&interpreter.program) {
            return Err(format!("the interpreter {:?} {fault}", interpreter.program));
        }
        match interpreter.behind_env() {
            Some(name) if !is_on(search_path, name) => {
                let hint = if name.contains(BLANK) { "; to pass options, use `env -S`" } else { "" };
                Err(format!("the interpreter {name:?} is not on the PATH {search_path:?}{hint}"))
            }
            _ => Ok(interpreter),
        }
    }

    /// What comes before the script's path.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &str> {
        // Node resolves the path to a file before it reads it, and a script in memory has none.
        let is_node = self.behind_env().map_or(self.program.as_path(), Path::new).ends_with("node");
        self.argument.as_deref().into_iter().chain(is_node.then_some("--preserve-symlinks-main"))
    }

    fn parse(script: &str) -> Result<Self, String> {
        let first_line = script.split('\n').next().unwrap_or_default();
        let line = first_line.strip_prefix("#!").unwrap_or("/bin/sh -e").trim_matches(BLANK);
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

fn is_on(search_path: &OsStr, name: &str) -> bool {
    let root = Path::new("/");
    if name.contains('/') {
        return fault(&root.join(name)).is_none();
    }
    std::env::split_paths(search_path).any(|folder| fault(&root.join(folder).join(name)).is_none())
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
            ("echo", "/bin/sh", Some("-e")),
            ("\n#!/bin/bash", "/bin/sh", Some("-e")),
            ("#!/bin/bash\necho a b", "/bin/bash", None),
            ("#! \t/bin/bash \t-e  -u \n", "/bin/bash", Some("-e  -u")),
            ("#!bash", "/bash", None),
        ] {
            let expected = Interpreter { program: program.into(), argument: argument.map(Into::into) };
            assert_eq!(Interpreter::parse(script), Ok(expected), "{script:?}");
        }
        assert!(Interpreter::parse("#! \necho").is_err());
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
