//! Runs the `lastrites` command. A `line` is split into arguments as a shell would split it.

use std::ffi::OsStr;

use serde_json::Value;

use crate::host::split_args;
use crate::{Finished, Host, Process, cli_binary, until};

#[derive(Clone)]
pub struct Cli {
    pub host: Host,
}

impl Cli {
    /// No controller is configured, unless the host's environment names one.
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone() }
    }

    #[must_use]
    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        Self::new(&self.host.env(name, value))
    }

    pub fn spawn(&self, line: &str) -> Process {
        self.host.spawn(cli_binary(), split_args(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.spawn(line).wait()
    }

    /// Takes separate arguments, for values that are awkward to quote.
    #[track_caller]
    pub fn run_args(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
        self.host.spawn(cli_binary(), args).wait()
    }

    /// Runs a script with `sh -e`, with the built binaries on its `PATH`.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Finished {
        let host = self.host.env("PROGRAMS", cli_binary().with_file_name(""));
        host.spawn("sh", ["-ec", &format!("PATH=$PROGRAMS:$PATH\n{script}")]).wait()
    }

    /// Runs the command and asserts exit code 0.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Finished {
        self.run(line).exits(0)
    }

    /// Runs the command with `--json`, asserts exit code 0, and returns the document.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.ok(&format!("{line} --json")).json()
    }

    /// Runs the command with `--json`, and asserts its exit code and the `code` of its error.
    #[track_caller]
    pub fn fails(&self, line: &str, exit_code: i32, code: &str) -> Finished {
        self.run(&format!("--json {line}")).exits(exit_code).fails_with(code)
    }

    /// The items of `node list`, `run list` or another list command.
    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        self.json(&format!("{what} list")).as_array().expect("a list is an array").clone()
    }

    #[track_caller]
    pub fn node(&self, node: &str) -> Value {
        self.json(&format!("node show {node}"))
    }

    /// Waits until the controller reports this value for the node's `field`.
    #[track_caller]
    pub fn wait_for_node(&self, node: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("{node} has {field} = {value}"), || self.node(node)[field] == value);
    }

    /// Creates a join token with these flags.
    #[track_caller]
    pub fn token(&self, flags: &str) -> String {
        self.ok(&format!("token create {flags}")).stdout.trim_end().to_owned()
    }
}

/// The text of a JSON string. Panics for any other value.
#[track_caller]
pub fn text(value: &Value) -> String {
    assert!(value.is_string(), "{value} is not a string");
    value.as_str().unwrap_or_default().to_owned()
}
