//! Adoption installs or upgrades the agent on running hosts over the operator's own `ssh`, and waits until each
//! host is a connected node.

mod agent_binaries;
mod event;
mod host_adoption;
mod host_result;
mod hosts;
mod options;
mod remote_script;
mod ssh;
mod tokens;

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use lastrites_client::Client;
use lastrites_model::TokenId;
use lastrites_model::api::{Code, Problem};

use self::agent_binaries::AgentBinaries;
pub use self::event::{AdoptEvent, Phase};
use self::host_adoption::{SharedState, adopt_host};
pub use self::host_result::{HostChange, HostResult};
pub use self::hosts::{Host, read_hosts_file};
pub use self::options::AdoptOptions;
pub use self::ssh::SshOptions;
use self::tokens::JoinTokens;
use crate::user_data::InstallScript;

/// How long to spend at the end on revoking the tokens that are still active, as after Ctrl-C.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The adoption of several hosts.
///
/// It keeps all results, so that the future of [`Self::run`] can be dropped at any point. Dropping that future
/// ends every `ssh`. Always call [`Self::finish`] afterwards, to revoke unused tokens.
pub struct Adoption<'a> {
    shared: SharedState<'a>,
    hosts: Vec<Host>,
    results: Vec<Option<HostResult>>,
}

pub struct AdoptionSummary {
    /// One result for each host, in order.
    pub results: Vec<HostResult>,
    /// Join tokens that may be unused, and could not be revoked. They expire soon.
    pub unrevoked_tokens: Vec<TokenId>,
}

impl<'a> Adoption<'a> {
    /// Checks the options and the controller, without logging in to any host. A repeated host counts once.
    pub async fn prepare(client: &'a Client, mut hosts: Vec<Host>, options: AdoptOptions) -> Result<Self, Problem> {
        let mut seen = HashSet::new();
        hosts.retain(|host| seen.insert(host.clone()));
        options.check(hosts.len())?;
        InstallScript::check_reachable(&client.controller().await?)?;
        if let Some(runbook) = &options.runbook {
            client.runbook(runbook).await?;
        }
        // The prompts of two sessions would be mixed up on one terminal.
        let is_interactive = options.has_terminal && hosts.len().min(options.parallel) == 1;
        let (binaries, tokens) = (AgentBinaries::new(client), JoinTokens::new(client));
        let results = hosts.iter().map(|_| None).collect();
        Ok(Self { shared: SharedState { client, options, is_interactive, binaries, tokens }, hosts, results })
    }

    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    /// Whether `ssh` may prompt on the terminal. If so, the caller must not draw over the prompts.
    pub fn is_interactive(&self) -> bool {
        self.shared.is_interactive
    }

    /// Adopts every host. `on_event` receives the index of a host, the host, and what happened to it.
    pub async fn run(&mut self, on_event: &impl Fn(usize, &Host, AdoptEvent<'_>)) {
        let (shared, hosts) = (&self.shared, &self.hosts);
        let adopt = |index: usize| async move {
            let host = &hosts[index];
            (index, adopt_host(shared, host, &|event| on_event(index, host, event)).await)
        };
        let mut finished = stream::iter(0..hosts.len()).map(adopt).buffer_unordered(shared.options.parallel.max(1));
        while let Some((index, result)) = finished.next().await {
            on_event(index, &hosts[index], AdoptEvent::Finished(&result));
            self.results[index] = Some(result);
        }
    }

    /// Revokes unused tokens, and returns the results. A host that has no result yet fails with `stopped_by`.
    pub async fn finish(self, stopped_by: Option<Problem>) -> AdoptionSummary {
        let tokens = &self.shared.tokens;
        let _ = tokio::time::timeout(REVOKE_TIMEOUT, tokens.revoke_all_unused()).await;
        let stopped_by = stopped_by.unwrap_or_else(|| Problem::new(Code::Interrupted, "interrupted"));
        let interrupted = |host| HostResult::failed(host, stopped_by.clone());
        let results = self.results.into_iter().zip(&self.hosts);
        AdoptionSummary {
            results: results.map(|(result, host)| result.unwrap_or_else(|| interrupted(host))).collect(),
            unrevoked_tokens: tokens.outstanding(),
        }
    }
}
