//! Starts commands in the site's directory, with a clean environment and an optional wrapper.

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
            // Nothing that a test starts may fall back to the machine's instance role.
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("HOME", site.path("home"))
            .env("TMPDIR", site.path("tmp"))
            // Without this variable, agents that run as root would share the machine's /run/lastrites.
            .env("RUNTIME_DIRECTORY", site.path("run"))
    }

    /// Prefixes each command with a wrapper such as `ip netns exec x`, inside any earlier wrapper.
    ///
    /// Signals are sent to the process that was started, so a wrapper should end with an `exec`.
    #[must_use]
    pub fn under(&self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut host = self.clone();
        host.wrapper.extend(wrapper.into_iter().map(|arg| arg.as_ref().to_owned()));
        host
    }

    #[must_use]
    pub fn with_open_files(&self, limit: usize) -> Self {
        self.under(["sh", "-c", &format!(r#"ulimit -n {limit} && exec "$@""#), "sh"])
    }

    #[must_use]
    pub fn env(&self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let mut host = self.clone();
        host.environment.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        host
    }

    /// The command inherits only `PATH`: no `LASTRITES_*` variable, no proxy, and not the user's home directory.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut args = self.wrapper.iter().map(OsString::as_os_str).chain([program.as_ref()]);
        let mut command = Command::new(args.next().expect("the program is always present"));
        command.args(args).env_clear().envs(self.environment.iter().cloned());
        command.current_dir(self.site.dir()).stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, program: impl AsRef<OsStr>, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Process {
        Process::spawn(&self.site, self.command(program).args(arguments))
    }
}

/// Splits a command line as a shell would, without any expansion.
pub(crate) fn split_args(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| panic!("unbalanced quotes in {line}"))
}
