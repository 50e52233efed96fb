//! How a command is started: in the site's folder, with a clean environment, perhaps under a wrapper.

use std::env;
use std::ffi::{OsStr, OsString};
use std::process::{Command, Stdio};

use crate::{Process, Site};

#[derive(Clone)]
pub struct Host {
    pub site: Site,
    wrapper: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
}

impl Host {
    pub(crate) fn new(site: &Site) -> Self {
        Self { site: site.clone(), wrapper: Vec::new(), environment: Vec::new() }
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("HOME", site.path("home"))
            .env("TMPDIR", site.path("tmp"))
            // Without it, root's agents would share the machine's /run/lastrites.
            .env("RUNTIME_DIRECTORY", site.path("run"))
    }

    /// Puts words such as `ip netns exec x` before each command, inside any wrapper so far.
    ///
    /// Signals go to the process that was started, so a wrapper should end in an `exec`.
    #[must_use]
    pub fn under(&self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut host = self.clone();
        host.wrapper.extend(wrapper.into_iter().map(|word| word.as_ref().to_owned()));
        host
    }

    #[must_use]
    pub fn env(&self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let mut host = self.clone();
        host.environment.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        host
    }

    /// Inherits nothing but `PATH`: no `LASTRITES_*`, no proxy, and not the user's own folders.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut words = self.wrapper.iter().map(OsString::as_os_str).chain([program.as_ref()]);
        let mut command = Command::new(words.next().expect("there is the program at least"));
        command.args(words).env_clear().envs(self.environment.iter().cloned());
        command.current_dir(self.site.folder()).stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, program: impl AsRef<OsStr>, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Process {
        Process::spawn(&self.site, self.command(program).args(arguments))
    }
}

/// Splits a command line as a shell would, and expands nothing.
pub(crate) fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| panic!("unbalanced quotes in {line}"))
}
