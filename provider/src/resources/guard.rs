//! `lastrites_guard`: destroying a guard together with its host tears the node down.

use std::collections::BTreeSet;
use std::time::Duration;

use lastrites_client::{BatchRequest, Client, NodeIdentifier};
use lastrites_model::api::{BindRequest, Code, Node, NodeChange, NodeState, TeardownRequest};
use lastrites_model::{NodeId, Vars, random_id};
use lastrites_terraform_core::fleet::{may_be_in_service, may_be_tearing_down};
use lastrites_terraform_core::provider_contract::records;
use tokio::sync::Mutex;

use super::binding::{self, PrivateData, describe_node};
use super::deletion::{self, Decision};
use super::run;
use crate::plugin::{Attribute, Diagnostic, Object, PlannedChange, Resource, Schema, Type, Value};
use crate::provider::{Call, FLEET, NAMESPACE, Provider, is_under_gate};

const WORK: &str = "the teardown of";

/// The nodes that this apply has notified to expect a stop.
static NOTIFIED: Mutex<BTreeSet<NodeId>> = Mutex::const_new(BTreeSet::new());

pub(super) struct Guard;

impl Resource<Provider> for Guard {
    const NAME: &str = records::GUARD;
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "Tears down a host's node before Terraform destroys the host. Creating the guard waits for the \
                      node to join, and fails if the node is torn down. Destroying the guard runs the teardown only \
                      if the plan also removes the host, so deleting only the guard's block tears nothing down. If \
                      the node was forgotten, nothing runs. Terraform destroys the guard's dependencies only after \
                      the teardown has succeeded, so list everything that the teardown needs in `depends_on`. Import \
                      id: the node's instance id, node id or name, as in `terraform import lastrites_guard.web \
                      i-0abc`.",
        attributes: &[
            binding::NODE,
            binding::HOST_RESOURCE_ID,
            binding::CLOUD,
            Attribute::optional_or_computed(
                "runbook",
                Type::String,
                "The name of the runbook that tears the node down. Default: the runbook that the node got from its \
                 join token. Setting it requires the `maintainer` role. A change updates the node in place.",
            ),
            Attribute::optional_or_computed(
                "vars",
                Type::Map,
                "Vars to set on the node. The guard manages only these, and leaves the node's other vars unchanged. \
                 Setting them requires the `maintainer` role. A change updates the node in place.",
            ),
            binding::WAIT_FOR_AGENT,
            binding::WAIT,
            Attribute::computed("id", Type::String, "The id of the guard itself, which is random."),
            FLEET,
            NAMESPACE,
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

    fn plan_update(call: &mut Call, plan: &mut PlannedChange<'_>) -> Result<(), Diagnostic> {
        binding::plan(call, plan);
        match (plan.config.get("vars").is_null(), PrivateData::of(call).imported_vars) {
            (true, false) if !plan.prior.map("vars").is_empty() => plan.planned.set("vars", Value::Null),
            (false, true) => PrivateData::edit(call, |data| data.imported_vars = false),
            _ => {}
        }
        Ok(())
    }

    fn plan_destroy(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        deletion::preview(call, state, WORK)
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        let node = binding::bind(call, &mut planned).await?;
        let node = configure(call.provider().client()?, node, None, &planned).await?;
        // The old guard was destroyed before the host's update and this one is created after it, so the stop has ended.
        if NOTIFIED.lock().await.remove(&node.id) {
            call.provider().client()?.expect_stop(&node.id, false).await?;
        }
        await_readiness(&call.provider(), &node).await?;
        planned.set("runbook", node.runbook.as_str());
        planned.set("id", random_id("guard"));
        Ok(planned)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let Some(node) = binding::refresh(call, &mut state).await? else { return Ok(Some(state)) };
        state.set("runbook", node.runbook.as_str());
        if let Value::Map(mut own) = state.get("vars").clone() {
            // The guard does not manage a var that the configuration sets to null.
            for (name, value) in own.iter_mut().filter(|(_, value)| !value.is_null()) {
                *value = node.vars.get(name).cloned().into();
            }
            state.set("vars", Value::Map(own));
        }
        if node.state == NodeState::TornDown {
            let detail = format!(
                "Destroying its guard will not repeat any step. To keep a host that still exists, start its services \
                 and run `lastrites node revive {}`. If the host has joined again as a new node, `terraform apply \
                 -replace` on the guard binds to that node.",
                node.id
            );
            call.warn(Diagnostic::new(format!("{} is already torn down", describe_node(&state)), detail));
        }
        if may_be_tearing_down(&node) {
            let detail = format!(
                "Destroying its guard resumes the teardown, and so does `lastrites teardown {0}`. To keep the host, \
                 start its services and run `lastrites node revive {0}`.",
                node.id
            );
            call.warn(Diagnostic::new(
                format!("The teardown of {} has started, but has not finished", describe_node(&state)),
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
                    NOTIFIED.lock().await.insert(node.id.clone());
                }
                if !is_under_gate() {
                    call.warn(spared(state, is_unguarded));
                }
                return Ok(());
            }
        };
        let request = BatchRequest::Teardown(TeardownRequest { options, ..TeardownRequest::default() });
        run::run_batch(call, client, &node, request).await.map_err(|failure| {
            let summary = format!("The teardown of {} did not succeed", describe_node(state));
            failure.explain(summary, state.text("node_id").unwrap_or_default())
        })
    }

    async fn import(call: &mut Call, id: &str, mut state: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let identifier: NodeIdentifier = id.parse().map_err(|why| Diagnostic::new("Invalid node to import", why))?;
        provider.record_location(&mut state).await?;
        let node = provider.client()?.resolve(&identifier).await?.node;
        binding::record(&mut state, &node);
        if matches!(node.state, NodeState::TornDown | NodeState::Conflict) {
            let detail = format!("Its state is {}, so a guard on it would run nothing.", node.state);
            return Err(Diagnostic::new(format!("{} is not in service", describe_node(&state)), detail)
                .and(format!("See `lastrites node show {}`.", node.id)));
        }
        if may_be_in_service(&node) {
            // Mark the node as bound, so that no other guard mistakes it for a new node with the same name.
            let request = BindRequest { node: node.id.to_string(), ..BindRequest::default() };
            let bound = provider.client()?.bind(&request, Duration::ZERO).await;
            // An import can be part of a plan, which an unrecognized state must not fail.
            if node.state == NodeState::InService {
                bound?;
            }
        }
        state.set("id", random_id("guard"));
        state.set("node", id);
        state.set("host_resource_id", node.host_resource_id);
        state.set("vars", node.vars);
        PrivateData::edit(call, |data| data.imported_vars = true);
        Ok(state)
    }
}

/// Under `create_before_destroy`, Terraform destroys the old guard as soon as this one exists.
async fn await_readiness(provider: &Provider, node: &Node) -> Result<(), Diagnostic> {
    let client = provider.client()?;
    let outline = match client.runbook(&node.runbook).await {
        Ok(runbook) if !runbook.summary.outline.ready_steps.is_empty() => runbook.summary.outline,
        Err(problem) if problem.code != Code::NotFound => return Err(problem.into()),
        _ => return Ok(()),
    };
    if provider.with_verdicts(|verdicts| verdicts.awaits_readiness.contains(&node.runbook)).await != Some(true) {
        return Ok(());
    }
    match client.await_readiness(&node.id, outline.ready_timeout()).await? {
        None => Ok(()),
        Some(why) => Err(Diagnostic::new(format!("{} did not become ready", node.node_ref()), why.to_string())
            .and("The host that it replaces was not torn down. Fix the new host, and apply again.")),
    }
}

fn spared(state: &Object, is_unguarded: bool) -> Diagnostic {
    let node = describe_node(state);
    match is_unguarded {
        true => Diagnostic::new(
            format!("{node} was not torn down, and now has no guard"),
            "Its host stays. Without another guard, a plain apply will not tear the node down when it destroys the \
             host.",
        ),
        false => Diagnostic::new(format!("{node} was not torn down"), "Its host stays, and still has a guard."),
    }
}

/// Sends only the differences between the two states to the controller.
async fn configure(client: &Client, node: Node, prior: Option<&Object>, planned: &Object) -> Result<Node, Diagnostic> {
    let (before, after): (Vars, Vars) = (prior.map(|prior| prior.map("vars")).unwrap_or_default(), planned.map("vars"));
    let names = before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
    let vars = names.map(|name| (name.clone(), after.get(name).cloned())).collect();
    let runbook_changes = prior.is_none_or(|prior| prior.get("runbook") != planned.get("runbook"));
    let runbook = planned.parse("runbook", str::parse)?.filter(|_| runbook_changes);
    let change = NodeChange { runbook, vars, ..NodeChange::default() };
    if change == NodeChange::default() { Ok(node) } else { Ok(client.change_node(&node.id, &change).await?) }
}
