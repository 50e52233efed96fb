//! What ties a guard or a hook to its node: finding the node once, and following it ever after.

use std::time::Duration;

use lastrites_client::{Client, NodeIdentifier};
use lastrites_model::api::{BindRequest, Code, Node, NodeState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, check_vars, parse_duration, printable};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::plugin::{Attribute, Call, Diagnostic, Object, Plan, Type, Value};
use crate::provider::Provider;
use crate::review::Review;

const WAIT_FOR_AGENT_DEFAULT: Duration = Duration::from_secs(10 * 60);
const REBUILD_POLL: Duration = Duration::from_millis(500);
/// The attributes of the state that each name its node.
const NAMES: [&str; 3] = ["node_id", "instance_id", "node_name"];

pub(crate) const NODE: Attribute = Attribute::required(
    "node",
    Type::String,
    "The node's instance id, name or node id. A word for another node, or an unknown one, replaces the resource.",
);
pub(crate) const HOST_RESOURCE_ID: Attribute = Attribute::optional(
    "host_resource_id",
    Type::String,
    "The `id` of the host's resource, where `node` is not that. Another value replaces the resource.",
);
pub(crate) const CLOUD: Attribute = Attribute::optional(
    "cloud",
    Type::String,
    "cloud-init's name for the host's cloud, such as `hetzner`. It tells equal instance ids apart.",
);
pub(crate) const WAIT_FOR_AGENT: Attribute =
    Attribute::optional("wait_for_agent", Type::String, "How long creating it waits for the agent. By default `10m`.");
pub(crate) const WAIT: Attribute = Attribute::optional(
    "wait",
    Type::String,
    "How long destroying it waits for a node that is not connected. By default `2m`.",
);
pub(crate) const NODE_ID: Attribute = Attribute::computed("node_id", Type::String, "The id of the node.");
pub(crate) const NODE_NAME: Attribute = Attribute::computed("node_name", Type::String, "The name of the node.");
pub(crate) const INSTANCE_ID: Attribute =
    Attribute::computed("instance_id", Type::String, "The instance id that the node reports.");

/// The private part of the state.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Notes {
    /// The state's vars came from an import, and no configuration has claimed them yet.
    pub(crate) imported_vars: bool,
    /// What nodes were called whose place a claimant has taken. The configuration may still say so.
    former_names: Vec<String>,
}

impl Notes {
    pub(crate) fn of(call: &Call) -> Self {
        serde_json::from_slice(&call.private).unwrap_or_default()
    }

    pub(crate) fn edit(call: &mut Call, edit: impl FnOnce(&mut Self)) {
        let mut notes = Self::of(call);
        edit(&mut notes);
        call.private = serde_json::to_vec(&notes).expect("it holds no map");
    }
}

pub(crate) fn validate(config: &Object) -> Vec<Diagnostic> {
    let filled = |text: &str| if text.trim().is_empty() { Err("it is empty: leave it out instead") } else { Ok(()) };
    let findings = [
        config.parse("node", str::parse::<NodeIdentifier>).err(),
        config.parse("host_resource_id", filled).err(),
        config.parse("cloud", filled).err(),
        config.parse("runbook", str::parse::<RunbookName>).err(),
        check_vars(&config.map("vars")).err().map(|why| Diagnostic::new("Invalid `vars`", why).at("vars")),
        config.parse("wait_for_agent", parse_duration).err(),
        config.parse("wait", parse_duration).err(),
    ];
    findings.into_iter().flatten().collect()
}

/// Replaces the resource if its host may be another.
pub(crate) fn plan(call: &Call, plan: &mut Plan<'_>) {
    let former_names = Notes::of(call).former_names;
    let is_its_node = |word: &str| {
        NAMES.into_iter().any(|name| plan.prior.text(name) == Some(word)) || former_names.iter().any(|it| it == word)
    };
    if plan.config.text("node").is_some_and(is_its_node) {
        plan.keep("node");
    } else if plan.changes("node") {
        plan.replace("node");
    }
    let (before, after) = (plan.prior.get("host_resource_id"), plan.config.get("host_resource_id"));
    if !after.is_known() || (before != after && !before.is_null() && !after.is_null()) {
        plan.replace("host_resource_id");
    }
    // Its host is rebuilt or stopped in place. Only as something that is destroyed does it act before that.
    let is_named = |review: &Review| plan.prior.text("id").is_some_and(|id| review.replaced.contains(id));
    if call.provider().planned().is_some_and(|review| review.is_ok_and(is_named)) {
        plan.planned.set("id", Value::Unknown);
        plan.replace("id");
    }
}

/// Waits for the agent, and fills in which node and fleet it is.
pub(crate) async fn bind(call: &mut Call, planned: &mut Object) -> Result<Node, Diagnostic> {
    let provider = call.provider();
    provider.before_binding()?;
    planned.set("fleet_id", provider.fleet().await?);
    let word = planned.require("node", str::parse::<NodeIdentifier>)?.to_string();
    let cloud = planned.text("cloud").map(str::to_owned);
    await_rebuild(&provider, planned, &word).await?;
    let node = wait_for(provider.client()?, planned, word.clone(), cloud).await?;
    if word != node.id.as_str() && word != node.instance_id && planned.get("host_resource_id").is_null() {
        let detail = "Names come round again. If the host is replaced, nothing tells this resource so, and a new one \
                      may take the old host for its successor. Set `host_resource_id` to the `id` of the host's \
                      resource.";
        let summary = format!("{} was matched by its name alone", printable(&node.name));
        call.warn(Diagnostic::new(summary, detail).at("node"));
    }
    record(planned, &node);
    Ok(node)
}

/// A host that is rebuilt keeps its instance id, which means the torn-down node until the new one has joined.
async fn await_rebuild(provider: &Provider, planned: &Object, word: &str) -> Result<(), Diagnostic> {
    let (client, began) = (provider.client()?, Instant::now());
    let Ok(own) = word.parse() else { return Ok(()) };
    let is_torn_down = async || client.resolve(&own).await.is_ok_and(|found| found.node.state == NodeState::TornDown);
    if is_torn_down().await && provider.verdicts().await.is_some_and(|verdicts| verdicts.rebuilt.contains(word)) {
        let limit = planned.parse("wait_for_agent", parse_duration)?.unwrap_or(WAIT_FOR_AGENT_DEFAULT);
        while began.elapsed() < limit && is_torn_down().await {
            sleep(REBUILD_POLL).await;
        }
    }
    Ok(())
}

/// Marks the node with a `host_resource_id` that the configuration has gained.
pub(crate) async fn rebind(client: &Client, prior: &Object, planned: &Object, node: &Node) -> Result<(), Diagnostic> {
    let wanted = planned.text("host_resource_id");
    let is_new = wanted.is_some() && wanted != prior.text("host_resource_id");
    // A node on its way out is no longer taken for a namesake, and so needs no mark.
    if is_new && wanted != node.host_resource_id.as_deref() && node.state == NodeState::InService {
        wait_for(client, planned, node.id.to_string(), None).await?;
    }
    Ok(())
}

async fn wait_for(client: &Client, planned: &Object, node: String, cloud: Option<String>) -> Result<Node, Diagnostic> {
    let limit = planned.parse("wait_for_agent", parse_duration)?.unwrap_or(WAIT_FOR_AGENT_DEFAULT);
    let host_resource_id = planned.text("host_resource_id").map(str::to_owned);
    let request = BindRequest { node, cloud, host_resource_id, wait_ms: None };
    client.bind(&request, limit).await.map_err(|problem| {
        let summary = format!("Cannot bind to the node {}", printable(&request.node));
        Diagnostic::new(summary, problem.to_string()).at("node")
    })
}

pub(crate) fn record(state: &mut Object, node: &Node) {
    state.set("node_id", node.id.as_str());
    state.set("node_name", node.name.as_str());
    state.set("instance_id", node.instance_id.as_str());
}

/// The state's node, or the claimant that was promoted in its place. None only if an operator has
/// forgotten it, on the controller that the state was made on.
pub(crate) async fn find<'a>(provider: &'a Provider, state: &Object) -> Result<(&'a Client, Option<Node>), Diagnostic> {
    let id = state.require("node_id", str::parse::<NodeId>)?;
    let way_out = format!("To go on without this node, {}", skip_advice(id.as_str()));
    let client = provider.client_of(state).await.map_err(|error| error.and(&way_out))?;
    match client.effective_node_with_retries(&id).await {
        Ok(node) => Ok((client, node)),
        Err(problem) if problem.code == Code::UnknownNode => Err(Diagnostic::new(
            format!("The controller has never known {}", describe_node(state)),
            "Its database may have been restored from before the node joined. The host then joins as a new node: \
             `terraform state rm` this resource, and the next apply binds to that one.",
        )
        .and(way_out)),
        Err(problem) => Err(Diagnostic::from(problem).and(way_out)),
    }
}

/// Brings the state up to date with a promotion. None if there is no node to compare the rest with.
pub(crate) async fn refresh(call: &mut Call, state: &mut Object) -> Result<Option<Node>, Diagnostic> {
    let provider = call.provider();
    if provider.settings.skips(state) {
        return Ok(None);
    }
    let (_, Some(node)) = find(&provider, state).await? else {
        // Dropping it would plan a new one, which would wait for an agent that is shut out.
        call.warn(forgotten(state));
        return Ok(None);
    };
    if state.text("node_id") != Some(node.id.as_str()) {
        let names = NAMES.into_iter().filter_map(|name| state.text(name)).map(str::to_owned);
        Notes::edit(call, |notes| notes.former_names.extend(names));
        record(state, &node);
    }
    Ok(Some(node))
}

pub(crate) fn forgotten(state: &Object) -> Diagnostic {
    Diagnostic::new(
        format!("{} has been forgotten", describe_node(state)),
        "Nothing reaches it, and nothing will run on it when this resource is destroyed. If its host has joined \
         again, `terraform apply -replace` on this resource binds to the new node.",
    )
}

/// The state's node, as messages name it.
pub(crate) fn describe_node(state: &Object) -> String {
    let text = |name| printable(state.text(name).unwrap_or_default());
    format!("{} ({})", text("node_name"), text("node_id"))
}

/// The end of a sentence. The setting is indented, so that Terraform does not fold it.
pub(crate) fn skip_advice(id: &str) -> String {
    format!("add to the provider block:\n  skip_nodes = [\"{id}\"]")
}
