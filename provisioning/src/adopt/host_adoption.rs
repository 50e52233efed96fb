//! Adopts one host, from the login until its node is connected.

use std::time::Duration;

use lastrites_client::Client;
use lastrites_model::api::{Code, Node, NodeState, Problem, TokenRequest};
use lastrites_model::{NodeId, TokenId, format_duration, millis, printable, shell_word};
use tokio::time::{Instant, sleep};

use super::agent_binaries::AgentBinaries;
use super::event::{AdoptEvent, OnEvent, Phase};
use super::host_result::{HostChange, HostResult};
use super::hosts::Host;
use super::options::AdoptOptions;
use super::remote_script::{Cleanup, LOGIN_COMMAND, RemoteScript};
use super::ssh::Session;
use super::tokens::JoinTokens;

/// The shortest timeout for a person to answer a prompt of `ssh`, and for a host to receive or install the agent.
const MIN_RESPONSE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How much longer a token is valid than the wait for its node.
const TOKEN_MARGIN: Duration = Duration::from_secs(5 * 60);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const START_OVER: &str = "run `lastrites-agent uninstall` on the host, and adopt it again.";

/// The state that all hosts of one adoption share.
pub(super) struct SharedState<'a> {
    pub(super) client: &'a Client,
    pub(super) options: AdoptOptions,
    pub(super) is_interactive: bool,
    pub(super) binaries: AgentBinaries<'a>,
    pub(super) tokens: JoinTokens<'a>,
}

struct HostAdoption<'a> {
    shared: &'a SharedState<'a>,
    script: RemoteScript<'a>,
    on_event: OnEvent<'a>,
    /// The last known state of the host's node.
    node: Option<Node>,
    token: Option<TokenId>,
}

pub(super) async fn adopt_host(shared: &SharedState<'_>, host: &Host, on_event: OnEvent<'_>) -> HostResult {
    let options = &shared.options;
    on_event(AdoptEvent::Started(Phase::LoggingIn));
    let response_timeout = options.timeout.max(MIN_RESPONSE_TIMEOUT);
    let login_timeout = if shared.is_interactive { response_timeout } else { options.timeout };
    let connect = async {
        let session = Session::open(&options.ssh, host, LOGIN_COMMAND, shared.is_interactive.then_some(on_event))?;
        RemoteScript::connect(session, login_timeout, response_timeout).await
    };
    let mut adoption = match connect.await {
        Ok(script) => HostAdoption { shared, script, on_event, node: None, token: None },
        Err(problem) => return HostResult::failed(host, problem),
    };
    let mut result = adoption.install().await;
    let HostAdoption { script, node, token, .. } = adoption;

    // Revoke the token first, so that the agent cannot join while its install is being undone.
    let joined = match &token {
        Some(id) => shared.tokens.revoke_if_unused(id).await,
        None => None,
    };
    let cleanup = script.finish().await;
    if let (Err(problem), Some(_)) = (&mut result, token)
        && problem.code != Code::Conflict
    {
        problem.message = format!("{}\n{}", problem.message, describe_cleanup(&cleanup, joined));
    }
    let warnings = node.as_ref().map(|node| node_warnings(node, options)).unwrap_or_default();
    HostResult::new(host, result, node, warnings)
}

impl HostAdoption<'_> {
    async fn install(&mut self) -> Result<HostChange, Problem> {
        let Self { shared, on_event, .. } = *self;
        let (options, start) = (&shared.options, |phase| on_event(AdoptEvent::Started(phase)));
        let release_keys = options.release_keys.as_ref().map(ToString::to_string);
        let settings = [options.name.as_deref(), options.instance_id.as_deref(), release_keys.as_deref()];
        let facts = self.script.inspect(settings, || start(Phase::WaitingForLock)).await?;
        let request = match &facts.status.node_id {
            Some(id) => {
                check_identity(&self.look_up_node(id).await?, options)?;
                None
            }
            None => Some(token_request(options)?),
        };
        let binary = if facts.packaged { None } else { Some(shared.binaries.get(&facts.arch).await?) };
        let binary = binary.filter(|binary| facts.digest.as_ref() != Some(&binary.digest));
        let change = match (&request, &binary) {
            (Some(_), _) => HostChange::Adopted,
            (None, Some(_)) => HostChange::Upgraded,
            (None, None) if facts.packaged => HostChange::Packaged,
            (None, None) => HostChange::Unchanged,
        };
        if options.dry_run {
            return Ok(change);
        }

        if let Some(binary) = binary {
            start(Phase::SendingAgent);
            self.script.send_agent(&binary).await?;
        }
        start(Phase::Installing);
        let token = match request {
            Some(request) => Some(shared.tokens.create(&request).await?),
            None => None,
        };
        self.token = token.as_ref().map(|token| token.details.id.clone());
        let restarted = self.script.install(token.as_ref().map(|token| &token.token)).await?;
        start(Phase::WaitingForNode);
        self.wait_for_node(restarted).await.map(|()| change)
    }

    /// Waits until both the agent and the controller report the link. Neither is enough alone: the link that the
    /// controller sees may be from a copy of the host, and the agent may be connected to another controller.
    async fn wait_for_node(&mut self, restarted: bool) -> Result<(), Problem> {
        let (before, started) = (self.node.clone(), Instant::now());
        let old_link = before.as_ref().filter(|_| restarted).map(|node| node.link_changed_at);
        loop {
            let status = self.script.status().await?;
            if let Some(id) = &status.node_id {
                let node = self.look_up_node(id).await?;
                if let Some(before) = before.as_ref().filter(|before| before.id != node.id) {
                    let (old, new) = (before.node_ref(), node.node_ref());
                    return Err(Problem::new(
                        Code::Conflict,
                        format!("the host was {old}, and has come back as {new}"),
                    )
                    .hint("Its disk is a copy, or its instance id has changed. See `lastrites node list`."));
                }
                if status.connected && node.connected && Some(node.link_changed_at) != old_link {
                    return Ok(());
                }
            }
            if started.elapsed() >= self.shared.options.timeout {
                let cause = status.cause.map(|cause| format!(": {cause}")).unwrap_or_default();
                let waited = format_duration(self.shared.options.timeout);
                let message = format!("the agent has not reached the controller after {waited}{cause}");
                return Err(Problem::new(Code::NodeUnreachable, message)
                    .hint("The host must be able to connect to an address that the controller advertises."));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Fetches the node that the host's agent claims to be. Fails if that node is unknown, forgotten or in
    /// conflict.
    async fn look_up_node(&mut self, id: &NodeId) -> Result<Node, Problem> {
        let unknown = |message: String, hint: &str| Problem::new(Code::UnknownNode, message).hint(hint);
        let node = match self.shared.client.effective_node_with_retries(id).await {
            Ok(Some(node)) if node.id == *id => node,
            Ok(_) => {
                let hint = format!("To make it a new node, {START_OVER}");
                return Err(unknown(format!("the host's agent is {id}, which was forgotten"), &hint));
            }
            Err(problem) if problem.code == Code::UnknownNode => {
                let message =
                    format!("the host's agent is {id}, a node of another controller: this controller does not know it");
                return Err(unknown(message, &format!("To move it to this controller, {START_OVER}")));
            }
            Err(problem) => return Err(problem),
        };
        self.node = Some(node.clone());
        node.conflict().map_or(Ok(node), Err)
    }
}

fn token_request(options: &AdoptOptions) -> Result<TokenRequest, Problem> {
    let runbook = options.runbook.clone().ok_or_else(|| {
        Problem::invalid("the host is not a node yet, so it needs a runbook").hint("Give --runbook NAME.")
    })?;
    let ttl_ms = Some(millis(options.timeout.saturating_add(TOKEN_MARGIN)));
    Ok(TokenRequest { runbook, labels: options.labels.clone(), ttl_ms, uses: Some(1), name_pattern: None })
}

/// Fails if the options request another name or instance id than the one that the node joined with.
fn check_identity(node: &Node, options: &AdoptOptions) -> Result<(), Problem> {
    let pairs = [("--name", &options.name, &node.name), ("--instance-id", &options.instance_id, &node.instance_id)];
    let differs = pairs.into_iter().find(|(_, given, fixed)| given.as_ref().is_some_and(|given| given != *fixed));
    let Some((flag, _, fixed)) = differs else { return Ok(()) };
    let message = format!("the host is {}, whose {flag} was fixed at joining: {}", node.node_ref(), printable(fixed));
    Err(Problem::invalid(message)
        .hint(format!("Omit {flag}. Or run `lastrites node forget {}`, {START_OVER}", node.id)))
}

/// Warns if the node has another runbook or other labels than the options request, or is not in service.
fn node_warnings(node: &Node, options: &AdoptOptions) -> Vec<String> {
    let Node { id, state, .. } = node;
    let runbook = options.runbook.iter().filter(|runbook| **runbook != node.runbook);
    let runbook = runbook.map(|runbook| format!(" --runbook {runbook}"));
    let labels = options.labels.iter().filter(|(key, value)| node.labels.get(*key) != Some(value));
    let labels = labels.map(|(key, value)| format!(" --label {}", shell_word(&format!("{key}={value}"))));
    let flags: String = runbook.chain(labels).collect();
    let differs = (!flags.is_empty()).then(|| {
        format!("the node keeps its runbook and labels. To change them, run `lastrites node set {id}{flags}`.")
    });
    let out_of_service = match state {
        NodeState::TearingDown | NodeState::TornDown => {
            Some(format!("the node is {state}. `lastrites node revive {id}` returns it to service."))
        }
        NodeState::Unrecognized(_) => Some(format!("the node is {state}, a state that this release does not know.")),
        // A conflict is reported as an error.
        NodeState::InService | NodeState::Conflict => None,
    };
    differs.into_iter().chain(out_of_service).collect()
}

/// Describes what remains on a host whose adoption failed after it was sent a token.
fn describe_cleanup(cleanup: &Cleanup, joined: Option<bool>) -> String {
    match (cleanup, joined) {
        (Cleanup::Failed(why), _) => format!("The install could not be undone ({why}): {START_OVER}"),
        (Cleanup::Undone | Cleanup::Restored, Some(true)) => {
            "The install was undone just as it joined: find its node with `lastrites node list`, and forget it.".into()
        }
        (Cleanup::Undone, _) => "The install was undone.".into(),
        (Cleanup::Restored, _) => {
            "The new agent stays, with the earlier token and settings. `lastrites-agent uninstall` removes it.".into()
        }
        (Cleanup::NothingToUndo, _) | (Cleanup::Unknown, Some(true)) => {
            "The host has joined, so the agent stays.".into()
        }
        (Cleanup::Unknown, _) => "The host undoes the install by itself, unless it has joined.".into(),
    }
}
