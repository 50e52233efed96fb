//! The `lastrites` command line. A `line` is split into words as a shell would split it.

use std::ffi::OsStr;

use serde_json::Value;

use crate::host::words;
use crate::{Finished, Host, Process, cli_binary, until};

#[derive(Clone)]
pub struct Cli {
    pub host: Host,
}

impl Cli {
    /// It knows of no controller, unless the host's environment names one.
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone() }
    }

    #[must_use]
    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        Self::new(&self.host.env(name, value))
    }

    pub fn spawn(&self, line: &str) -> Process {
        self.host.spawn(cli_binary(), words(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.spawn(line).wait()
    }

    /// For words that are awkward to quote.
    #[track_caller]
    pub fn run_words(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
        self.host.spawn(cli_binary(), words).wait()
    }

    /// Runs a script that stops at its first failure, with the programs on its `PATH`.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Finished {
        let host = self.host.env("PROGRAMS", cli_binary().with_file_name(""));
        host.spawn("sh", ["-ec", &format!("PATH=$PROGRAMS:$PATH\n{script}")]).wait()
    }

    /// It must exit 0.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Finished {
        self.run(line).exits(0)
    }

    /// Adds `--json`. It must exit 0.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.ok(&format!("{line} --json")).json()
    }

    /// The items of `node list`, `run list` and the like.
    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        self.json(&format!("{what} list")).as_array().expect("a list is an array").clone()
    }

    #[track_caller]
    pub fn node(&self, node: &str) -> Value {
        self.json(&format!("node show {node}"))
    }

    /// Waits until the controller says that the node's `field` has this value.
    #[track_caller]
    pub fn wait_for_node(&self, node: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("{node} has {field} = {value}"), || self.node(node)[field] == value);
    }

    /// Creates a token with these flags.
    #[track_caller]
    pub fn token(&self, flags: &str) -> String {
        self.ok(&format!("token create {flags}")).stdout.trim_end().to_owned()
    }
}

/// A JSON string's text.
#[track_caller]
pub fn text(value: &Value) -> String {
    assert!(value.is_string(), "{value} is no string");
    value.as_str().unwrap_or_default().to_owned()
}
