//! Binds a guard or a hook to its node: finds the node once, and then follows it through promotions.

use std::time::Duration;

use lastrites_client::{Client, NodeIdentifier};
use lastrites_model::api::{BindRequest, Code, Node, NodeState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, check_vars, parse_duration, printable};
use lastrites_terraform_core::fleet::may_be_in_service;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::parent_plan::Review;
use crate::plugin::{Attribute, Diagnostic, Object, PlannedChange, Type, Value};
use crate::provider::{Call, Provider};

const WAIT_FOR_AGENT_DEFAULT: Duration = Duration::from_secs(10 * 60);
const REBUILD_POLL: Duration = Duration::from_millis(500);
/// The state's attributes that each identify the node.
const NAMES: [&str; 3] = ["node_id", "instance_id", "node_name"];

pub(super) const NODE: Attribute = Attribute::required(
    "node",
    Type::String,
    "The node's instance id, node id or name. Prefer the instance id, because names can be reused. A change replaces \
     the resource, unless the new value identifies the same node. A value that is unknown during the plan also \
     replaces it.",
);
pub(super) const HOST_RESOURCE_ID: Attribute = Attribute::optional(
    "host_resource_id",
    Type::String,
    "The `id` of the host's Terraform resource. Set it if that `id` is not the instance id, and always if `node` is a \
     name. Nodes of the same name that are bound to another host are then ignored, but a node of the same name with \
     no guard cannot be told apart, so keep such names unique. Changing one value to another, or to an unknown value, \
     replaces the resource. Adding or removing the attribute does not.",
);
pub(super) const CLOUD: Attribute = Attribute::optional(
    "cloud",
    Type::String,
    "cloud-init's name for the host's cloud, such as `hetzner`. Set it if instance ids are numbers, which different \
     clouds may share. Default: any cloud. It is used only when the resource is created, and a change does not \
     replace the resource.",
);
pub(super) const WAIT_FOR_AGENT: Attribute = Attribute::optional(
    "wait_for_agent",
    Type::String,
    "How long creating the resource waits for the node to join and connect, such as `30m`. Default: `10m`. A change \
     does not replace the resource.",
);
pub(super) const WAIT: Attribute = Attribute::optional(
    "wait",
    Type::String,
    "How long destroying the resource waits for a node that is offline, such as `30s`. Default: `2m`. The provider's \
     `wait` and the gate's `--wait` override it. A change does not replace the resource.",
);
pub(super) const NODE_ID: Attribute = Attribute::computed(
    "node_id",
    Type::String,
    "The id of the node. It changes if a candidate is promoted in the node's place.",
);
pub(super) const NODE_NAME: Attribute = Attribute::computed("node_name", Type::String, "The name of the node.");
pub(super) const INSTANCE_ID: Attribute =
    Attribute::computed("instance_id", Type::String, "The instance id that the node reports.");

/// The resource's private data, which Terraform stores in the state. This is a released format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PrivateData {
    /// The state's vars came from an import, and the configuration has not set `vars` yet.
    pub(super) imported_vars: bool,
    /// The identifiers of earlier nodes that a promoted candidate has replaced. The configuration may still use them.
    former_names: Vec<String>,
}

impl PrivateData {
    pub(super) fn of(call: &Call) -> Self {
        serde_json::from_slice(&call.private).unwrap_or_default()
    }

    pub(super) fn edit(call: &mut Call, edit: impl FnOnce(&mut Self)) {
        let mut data = Self::of(call);
        edit(&mut data);
        call.private = serde_json::to_vec(&data).expect("private data contains no map");
    }
}

pub(super) fn validate(config: &Object) -> Vec<Diagnostic> {
    let filled = |text: &str| {
        if text.trim().is_empty() { Err("The value is empty. Omit the attribute instead.") } else { Ok(()) }
    };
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

/// Plans a replacement if the resource may now refer to another host.
pub(super) fn plan(call: &Call, plan: &mut PlannedChange<'_>) {
    let former_names = PrivateData::of(call).former_names;
    let is_its_node = |identifier: &str| {
        NAMES.into_iter().any(|name| plan.prior.text(name) == Some(identifier))
            || former_names.iter().any(|it| it == identifier)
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
    // The host is rebuilt or stopped in place. The resource can act before that only by being destroyed.
    let is_named = |review: &Review| plan.prior.text("id").is_some_and(|id| review.replaced.contains(id));
    if call.provider().planned().is_some_and(|review| review.is_ok_and(is_named)) {
        plan.planned.set("id", Value::Unknown);
        plan.replace("id");
    }
}

/// Waits for the agent, and records the node and the fleet in `planned`.
pub(super) async fn bind(call: &mut Call, planned: &mut Object) -> Result<Node, Diagnostic> {
    let provider = call.provider();
    provider.before_binding()?;
    provider.record_location(planned).await?;
    let identifier = planned.require("node", str::parse::<NodeIdentifier>)?.to_string();
    let cloud = planned.text("cloud").map(str::to_owned);
    await_rebuild(&provider, planned, &identifier).await?;
    let node = wait_for(provider.client()?, planned, identifier.clone(), cloud).await?;
    if identifier != node.id.as_str() && identifier != node.instance_id && planned.get("host_resource_id").is_null() {
        let detail = "Names can be reused. If the host is replaced, this resource does not notice, and a new resource \
                      may bind to the old host instead of its successor. Set `host_resource_id` to the `id` of the \
                      host's resource.";
        let summary = format!("{} was matched by its name alone", printable(&node.name));
        call.warn(Diagnostic::new(summary, detail).at("node"));
    }
    record(planned, &node);
    Ok(node)
}

/// A rebuilt host keeps its instance id, which refers to the torn-down node until the new node has joined.
async fn await_rebuild(provider: &Provider, planned: &Object, identifier: &str) -> Result<(), Diagnostic> {
    let (client, started) = (provider.client()?, Instant::now());
    let Ok(own) = identifier.parse() else { return Ok(()) };
    let is_torn_down = async || client.resolve(&own).await.is_ok_and(|found| found.node.state == NodeState::TornDown);
    if is_torn_down().await
        && provider.with_verdicts(|verdicts| verdicts.rebuilt.contains(identifier)).await == Some(true)
    {
        let limit = planned.parse("wait_for_agent", parse_duration)?.unwrap_or(WAIT_FOR_AGENT_DEFAULT);
        while started.elapsed() < limit && is_torn_down().await {
            sleep(REBUILD_POLL).await;
        }
    }
    Ok(())
}

/// Records on the node a `host_resource_id` that was added to the configuration.
pub(super) async fn rebind(client: &Client, prior: &Object, planned: &Object, node: &Node) -> Result<(), Diagnostic> {
    let wanted = planned.text("host_resource_id");
    let is_new = wanted.is_some() && wanted != prior.text("host_resource_id");
    // A node whose teardown has started is no longer matched by name, so it does not need the id.
    if is_new && wanted != node.host_resource_id.as_deref() && may_be_in_service(node) {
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

pub(super) fn record(state: &mut Object, node: &Node) {
    state.set("node_id", node.id.as_str());
    state.set("node_name", node.name.as_str());
    state.set("instance_id", node.instance_id.as_str());
}

/// Returns the state's effective node. None only if an operator has forgotten the node, on the controller that the
/// resource was created on.
pub(super) async fn find<'a>(provider: &'a Provider, state: &Object) -> Result<(&'a Client, Option<Node>), Diagnostic> {
    let id = state.require("node_id", str::parse::<NodeId>)?;
    let remedy = format!("To continue without this node, {}", skip_advice(id.as_str()));
    let client = provider.client_of(state).await.map_err(|error| error.and(&remedy))?;
    match client.effective_node_with_retries(&id).await {
        Ok(node) => Ok((client, node)),
        Err(problem) if problem.code == Code::UnknownNode => Err(Diagnostic::new(
            format!("The controller has no record of {}", describe_node(state)),
            "Its database may have been restored from a backup that was taken before the node joined. The host then \
             joins as a new node. Run `terraform state rm` on this resource, and the next apply binds to the new \
             node.",
        )
        .and(remedy)),
        Err(problem) => Err(Diagnostic::from(problem).and(remedy)),
    }
}

/// Updates the state after a promotion. Returns None if there is no node to refresh the other attributes from.
pub(super) async fn refresh(call: &mut Call, state: &mut Object) -> Result<Option<Node>, Diagnostic> {
    let provider = call.provider();
    if provider.settings.skips(state) {
        return Ok(None);
    }
    let (_, Some(node)) = find(&provider, state).await? else {
        // Removing the resource from the state would plan a new one, which would wait for an agent that cannot connect.
        call.warn(forgotten(state));
        return Ok(None);
    };
    if state.text("node_id") != Some(node.id.as_str()) {
        let names = NAMES.into_iter().filter_map(|name| state.text(name)).map(str::to_owned);
        PrivateData::edit(call, |data| data.former_names.extend(names));
        record(state, &node);
    }
    Ok(Some(node))
}

pub(super) fn forgotten(state: &Object) -> Diagnostic {
    Diagnostic::new(
        format!("{} has been forgotten", describe_node(state)),
        "Nothing will run on the node when this resource is destroyed. If its host has joined again, `terraform apply \
         -replace` on this resource binds to the new node.",
    )
}

/// The name and id of the state's node, for messages.
pub(super) fn describe_node(state: &Object) -> String {
    let text = |name| printable(state.text(name).unwrap_or_default());
    format!("{} ({})", text("node_name"), text("node_id"))
}

/// Returns the end of a sentence. The setting is indented, so that Terraform does not wrap it.
pub(super) fn skip_advice(id: &str) -> String {
    format!("add to the provider block:\n  skip_nodes = [\"{id}\"]")
}
