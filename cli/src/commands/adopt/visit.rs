//! The adoption of one host, from the login until its node is connected.

use std::time::Duration;

use lastrites_client::Client;
use lastrites_model::api::{Code, Node, Problem, TokenRequest};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{Labels, NodeId, TokenId, format_duration, millis, printable};
use tokio::time::{Instant, sleep};

use super::far::{COMMAND, Far, Parting};
use super::hosts::Host;
use super::report::{Change, Outcome};
use super::ssh::{Flags, Session};
use super::supplies::Supplies;
use crate::screen::Screen;
use crate::words;

/// The least for a person to answer `ssh`, and for a host to take the agent or install it.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How much longer than the wait for its node a token lasts.
const TOKEN_MARGIN: Duration = Duration::from_secs(5 * 60);
const POLL: Duration = Duration::from_millis(250);
const START_OVER: &str = "run `lastrites-agent uninstall` there, and adopt it again.";

/// What is the same for every host.
pub(super) struct Plan<'a> {
    pub(super) client: &'a Client,
    pub(super) supplies: Supplies<'a>,
    pub(super) ssh: Flags,
    pub(super) asks_on: Option<&'a Screen>,
    pub(super) runbook: Option<RunbookName>,
    pub(super) labels: Labels,
    pub(super) name: Option<String>,
    pub(super) instance_id: Option<String>,
    pub(super) timeout: Duration,
    pub(super) dry_run: bool,
}

struct Visit<'a> {
    plan: &'a Plan<'a>,
    far: Far,
    tell: &'a dyn Fn(&str),
    /// As it was last seen.
    node: Option<Node>,
    token: Option<TokenId>,
}

/// `tell` is told what is going on.
pub(super) async fn adopt(plan: &Plan<'_>, host: &Host, tell: &dyn Fn(&str)) -> Outcome {
    tell("logging in");
    let patience = plan.timeout.max(TIMEOUT);
    let login_time = if plan.asks_on.is_some() { patience } else { plan.timeout };
    let greet =
        async { Far::greet(Session::open(&plan.ssh, host, COMMAND, plan.asks_on)?, login_time, patience).await };
    let mut visit = match greet.await {
        Ok(far) => Visit { plan, far, tell, node: None, token: None },
        Err(problem) => return Outcome::new(host, Err(problem), None, Vec::new()),
    };
    let mut result = visit.adopt_host().await;
    let Visit { far, node, token, .. } = visit;

    // First, so that nothing joins while it is being undone.
    let joined = match &token {
        Some(id) => plan.supplies.close(id).await,
        None => None,
    };
    let parting = far.part().await;
    if let (Err(problem), Some(_)) = (&mut result, token)
        && problem.code != Code::Conflict
    {
        problem.message = format!("{}\n{}", problem.message, what_is_left(&parting, joined));
    }
    let warnings = node.iter().flat_map(|node| super::report::doubts(node, plan.runbook.as_ref(), &plan.labels));
    Outcome::new(host, result, node.clone(), warnings.collect())
}

impl Visit<'_> {
    async fn adopt_host(&mut self) -> Result<Change, Problem> {
        let Self { plan, tell, .. } = *self;
        let join_as = [plan.name.as_deref(), plan.instance_id.as_deref()];
        let found = self.far.look(join_as, || tell("waiting for another adoption of this machine")).await?;
        let request = match &found.status.node_id {
            Some(id) => self.recognise(id).await.and_then(|node| plan.check_identity(&node)).map(|()| None)?,
            None => Some(plan.token_request()?),
        };
        let binary = if found.packaged { None } else { Some(plan.supplies.binary(&found.arch).await?) };
        let binary = binary.filter(|binary| found.digest.as_ref() != Some(&binary.digest));
        let change = match (&request, &binary) {
            (Some(_), _) => Change::Adopted,
            (None, Some(_)) => Change::Upgraded,
            (None, None) if found.packaged => Change::Packaged,
            (None, None) => Change::Unchanged,
        };
        if plan.dry_run {
            return Ok(change);
        }

        if let Some(binary) = binary {
            tell("sending the agent");
            self.far.send(&binary).await?;
        }
        tell("installing");
        let token = match request {
            Some(request) => Some(plan.supplies.token(&request).await?),
            None => None,
        };
        self.token = token.as_ref().map(|token| token.details.id.clone());
        let restarted = self.far.install(token.as_ref().map(|token| &token.token)).await?;
        tell("waiting for the node to connect");
        self.await_node(restarted).await.map(|()| change)
    }

    /// Nothing short of both ends counts: the controller's node may be a copy's, and the agent's
    /// link may be to another controller.
    async fn await_node(&mut self, restarted: bool) -> Result<(), Problem> {
        let (before, began) = (self.node.clone(), Instant::now());
        let old_link = before.as_ref().filter(|_| restarted).map(|node| node.link_changed_at);
        loop {
            let status = self.far.status().await?;
            if let Some(id) = &status.node_id {
                let node = self.recognise(id).await?;
                if let Some(before) = before.as_ref().filter(|before| before.id != node.id) {
                    let (was, is) = (words::node(before), words::node(&node));
                    return Err(Problem::new(Code::Conflict, format!("the host was {was}, and has come back as {is}"))
                        .hint("It is a copy of that node's disk, or its instance id has changed."));
                }
                if status.connected && node.connected && Some(node.link_changed_at) != old_link {
                    return Ok(());
                }
            }
            if began.elapsed() >= self.plan.timeout {
                let cause = status.cause.map(|cause| format!(": {cause}")).unwrap_or_default();
                let waited = format_duration(self.plan.timeout);
                let message = format!("the agent has not reached the controller after {waited}{cause}");
                return Err(Problem::new(Code::NodeUnreachable, message)
                    .hint("The host must be able to dial an address that the controller advertises."));
            }
            sleep(POLL).await;
        }
    }

    /// The node that the host's agent says it is, if anything can run on it.
    async fn recognise(&mut self, id: &NodeId) -> Result<Node, Problem> {
        let unknown = |message: String, hint: &str| Problem::new(Code::UnknownNode, message).hint(hint);
        let node = match self.plan.client.effective_node_with_retries(id).await {
            Ok(Some(node)) if node.id == *id => node,
            Ok(_) => {
                let hint = format!("To make it a new node, {START_OVER}");
                return Err(unknown(format!("the host's agent is {id}, which was forgotten"), &hint));
            }
            Err(problem) if problem.code == Code::UnknownNode => {
                let message = format!("the host's agent is {id}, of another controller: this one has no such node");
                return Err(unknown(message, &format!("To move it to this controller, {START_OVER}")));
            }
            Err(problem) => return Err(problem),
        };
        self.node = Some(node.clone());
        node.conflict().map_or(Ok(node), Err)
    }
}

impl Plan<'_> {
    fn token_request(&self) -> Result<TokenRequest, Problem> {
        let runbook = self.runbook.clone().ok_or_else(|| {
            Problem::invalid("the host is no node yet, and so needs a runbook").hint("Give --runbook NAME.")
        })?;
        let ttl_ms = Some(millis(self.timeout.saturating_add(TOKEN_MARGIN)));
        Ok(TokenRequest { runbook, labels: self.labels.clone(), ttl_ms, uses: Some(1), name_pattern: None })
    }

    fn check_identity(&self, node: &Node) -> Result<(), Problem> {
        let pairs = [("--name", &self.name, &node.name), ("--instance-id", &self.instance_id, &node.instance_id)];
        let differs = pairs.into_iter().find(|(_, given, fixed)| given.as_ref().is_some_and(|given| given != *fixed));
        let Some((flag, _, fixed)) = differs else { return Ok(()) };
        let message =
            format!("the host is {}, whose {flag} was fixed at joining: {}", words::node(node), printable(fixed));
        Err(Problem::invalid(message)
            .hint(format!("Leave {flag} out. Or run `lastrites node forget {}`, {START_OVER}", node.id)))
    }
}

/// For a host that was sent a token, and failed.
fn what_is_left(parting: &Parting, joined: Option<bool>) -> String {
    match (parting, joined) {
        (Parting::Stuck(why), _) => format!("The install could not be undone ({why}): {START_OVER}"),
        (Parting::Undone | Parting::Restored, Some(true)) => {
            "The install was undone just as it joined: find its node with `lastrites node list`, and forget it.".into()
        }
        (Parting::Undone, _) => "The install was undone.".into(),
        (Parting::Restored, _) => {
            "The new agent stays, with the earlier token and settings. `lastrites-agent uninstall` removes it.".into()
        }
        (Parting::LeftAsItIs, _) | (Parting::Unknown, Some(true)) => "It has joined, so the agent stays.".into(),
        (Parting::Unknown, _) => "The host undoes the install by itself, unless it has joined.".into(),
    }
}
