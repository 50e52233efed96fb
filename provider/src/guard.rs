//! `lastrites_guard`: destroying it with its host tears its node down.

use std::collections::BTreeSet;
use std::time::Duration;

use lastrites_client::{BatchRequest, Client, NodeIdentifier};
use lastrites_model::api::{BindRequest, Node, NodeChange, NodeState, TeardownRequest};
use lastrites_model::{NodeId, Vars, random_id};
use lastrites_terraform_core::records;
use tokio::sync::Mutex;

use crate::binding::{self, Notes, describe_node};
use crate::deletion::{self, Decision};
use crate::order;
use crate::oversight::is_under_gate;
use crate::plugin::{Attribute, Call, Diagnostic, Object, Plan, Resource, Schema, Type, Value};
use crate::provider::FLEET;

const WORK: &str = "the teardown of";

/// The nodes that this apply has told to expect a stop.
static TOLD: Mutex<BTreeSet<NodeId>> = Mutex::const_new(BTreeSet::new());

pub(crate) struct Guard;

impl Resource for Guard {
    const NAME: &str = records::GUARD;
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "If its host goes too, destroying it tears the node down. What it depends on is destroyed only \
                      after that has succeeded.",
        attributes: &[
            binding::NODE,
            binding::HOST_RESOURCE_ID,
            binding::CLOUD,
            Attribute::optional_or_computed("runbook", Type::String, "The node's runbook. By default its token's."),
            Attribute::optional_or_computed("vars", Type::Map, "Vars to set on the node. Its others stay as they are."),
            binding::WAIT_FOR_AGENT,
            binding::WAIT,
            Attribute::computed("id", Type::String, "The guard's own id."),
            FLEET,
            binding::NODE_ID,
            binding::NODE_NAME,
            binding::INSTANCE_ID,
        ],
    };

    fn validate(config: &Object) -> Vec<Diagnostic> {
        binding::validate(config)
    }

    fn plan_create(_: &mut Call, config: &Object, planned: &mut Object) -> Result<(), Diagnostic> {
        planned.set("vars", config.get("vars").clone());
        Ok(())
    }

    fn plan_update(call: &mut Call, plan: &mut Plan<'_>) -> Result<(), Diagnostic> {
        binding::plan(call, plan);
        match (plan.config.get("vars").is_null(), Notes::of(call).imported_vars) {
            (true, false) if !plan.prior.map("vars").is_empty() => plan.planned.set("vars", Value::Null),
            (false, true) => Notes::edit(call, |notes| notes.imported_vars = false),
            _ => {}
        }
        Ok(())
    }

    fn plan_destroy(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        deletion::foretell(call, state, WORK)
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        let node = binding::bind(call, &mut planned).await?;
        let node = configure(call.provider().client()?, node, None, &planned).await?;
        // It comes after the update of its host, as the guard before it went ahead of that.
        if TOLD.lock().await.remove(&node.id) {
            call.provider().client()?.expect_stop(&node.id, false).await?;
        }
        planned.set("runbook", node.runbook.as_str());
        planned.set("id", random_id("guard"));
        Ok(planned)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let Some(node) = binding::refresh(call, &mut state).await? else { return Ok(Some(state)) };
        state.set("runbook", node.runbook.as_str());
        if let Value::Map(mut own) = state.get("vars").clone() {
            // A var that the configuration sets to null is not the guard's.
            for (name, value) in own.iter_mut().filter(|(_, value)| !value.is_null()) {
                *value = node.vars.get(name).cloned().into();
            }
            state.set("vars", Value::Map(own));
        }
        if node.state == NodeState::TornDown {
            let detail = format!(
                "Destroying its guard will repeat no step. If the host still exists and is to stay, start its services and run \
                 `lastrites node revive {}`. If it has joined again as a new node, `terraform apply -replace` on the \
                 guard binds to that one.",
                node.id
            );
            call.warn(Diagnostic::new(format!("{} is already torn down", describe_node(&state)), detail));
        }
        if node.state == NodeState::TearingDown {
            let detail = format!(
                "Destroying its guard goes on with it, as does `lastrites teardown {0}`. If the host is to stay, start \
                 its services and run `lastrites node revive {0}`.",
                node.id
            );
            call.warn(Diagnostic::new(
                format!("The teardown of {} has begun, and not finished", describe_node(&state)),
                detail,
            ));
        }
        Ok(Some(state))
    }

    async fn update(call: &mut Call, prior: &Object, planned: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        match binding::find(&provider, prior).await? {
            (client, Some(node)) => {
                binding::rebind(client, prior, &planned, &node).await?;
                configure(client, node, Some(prior), &planned).await?;
            }
            (_, None) => call.warn(binding::forgotten(prior)),
        }
        Ok(planned)
    }

    async fn delete(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        if deletion::is_skipped(call, state, WORK) {
            return Ok(());
        }
        let provider = call.provider();
        let (client, Some(node)) = binding::find(&provider, state).await? else { return Ok(()) };
        let options = match deletion::decide(call, state, &node, WORK).await? {
            Decision::Run(options) => options,
            Decision::Spare { is_unguarded, is_stopped } => {
                if is_stopped {
                    client.expect_stop(&node.id, true).await?;
                    TOLD.lock().await.insert(node.id.clone());
                }
                if !is_under_gate() {
                    call.warn(spared(state, is_unguarded));
                }
                return Ok(());
            }
        };
        let order = BatchRequest::Teardown(TeardownRequest { options, ..TeardownRequest::default() });
        order::run_batch(call, client, &node, order).await.map_err(|failure| {
            let summary = format!("The teardown of {} did not succeed", describe_node(state));
            failure.explain(summary, state.text("node_id").unwrap_or_default())
        })
    }

    async fn import(call: &mut Call, id: &str, mut state: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let word: NodeIdentifier = id.parse().map_err(|why| Diagnostic::new("Invalid node to import", why))?;
        state.set("fleet_id", provider.fleet().await?);
        let node = provider.client()?.resolve(&word).await?.node;
        binding::record(&mut state, &node);
        if matches!(node.state, NodeState::TornDown | NodeState::Conflict) {
            let detail = format!("Its state is {}, so a guard on it would run nothing.", node.state);
            return Err(Diagnostic::new(format!("{} is not in service", describe_node(&state)), detail)
                .and(format!("See `lastrites node show {}`.", node.id)));
        }
        if node.state == NodeState::InService {
            // So that no other guard takes it for a namesake that has just joined.
            let request = BindRequest { node: node.id.to_string(), ..BindRequest::default() };
            provider.client()?.bind(&request, Duration::ZERO).await?;
        }
        state.set("id", random_id("guard"));
        state.set("node", id);
        state.set("host_resource_id", node.host_resource_id);
        state.set("vars", node.vars);
        Notes::edit(call, |notes| notes.imported_vars = true);
        Ok(state)
    }
}

fn spared(state: &Object, is_unguarded: bool) -> Diagnostic {
    let node = describe_node(state);
    match is_unguarded {
        true => Diagnostic::new(
            format!("{node} was not torn down, and now has no guard"),
            "Its host stays. Unless it gets another guard, a plain apply will not tear it down when it goes.",
        ),
        false => Diagnostic::new(format!("{node} was not torn down"), "Its host stays, and still has a guard."),
    }
}

/// Sends the node what differs between the two states, and nothing else.
async fn configure(client: &Client, node: Node, prior: Option<&Object>, planned: &Object) -> Result<Node, Diagnostic> {
    let (before, after): (Vars, Vars) = (prior.map(|prior| prior.map("vars")).unwrap_or_default(), planned.map("vars"));
    let names = before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
    let vars = names.map(|name| (name.clone(), after.get(name).cloned())).collect();
    let runbook_changes = prior.is_none_or(|prior| prior.get("runbook") != planned.get("runbook"));
    let runbook = planned.parse("runbook", str::parse)?.filter(|_| runbook_changes);
    let change = NodeChange { runbook, vars, ..NodeChange::default() };
    if change == NodeChange::default() { Ok(node) } else { Ok(client.change_node(&node.id, &change).await?) }
}
