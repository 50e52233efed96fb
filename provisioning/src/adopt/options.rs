//! The settings of an adoption, which are the same for every host.

use std::time::Duration;

use lastrites_model::api::Problem;
use lastrites_model::runbook::RunbookName;
use lastrites_model::{Labels, check_labels};
use lastrites_protocol::upgrade::ReleaseKeys;

use super::ssh::SshOptions;

pub struct AdoptOptions {
    /// The runbook of the hosts that are not nodes yet. Existing nodes keep their runbook.
    pub runbook: Option<RunbookName>,
    /// The labels of the hosts that are not nodes yet. Existing nodes keep their labels.
    pub labels: Labels,
    /// The name to join with. Only for a single host.
    pub name: Option<String>,
    /// The instance id to join with. Only for a single host.
    pub instance_id: Option<String>,
    /// For every host, also one that is a node already.
    pub release_keys: Option<ReleaseKeys>,
    /// How many hosts to adopt at a time.
    pub parallel: usize,
    /// How long to wait for each login, and then for each node to connect.
    pub timeout: Duration,
    /// Log in and inspect each host, but change nothing.
    pub dry_run: bool,
    /// Whether there is a terminal on which a person can answer the prompts of `ssh`.
    pub has_terminal: bool,
    pub ssh: SshOptions,
}

impl AdoptOptions {
    pub(super) fn check(&self, host_count: usize) -> Result<(), Problem> {
        if host_count > 1 && (self.name.is_some() || self.instance_id.is_some()) {
            let message = format!("--name and --instance-id take exactly one host, and there are {host_count}");
            return Err(Problem::invalid(message).hint("Adopt them one by one."));
        }
        check_labels(&self.labels).map_err(Problem::invalid)
    }
}
