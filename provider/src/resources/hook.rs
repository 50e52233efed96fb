//! `lastrites_hook`: destroying a hook runs a runbook on its node, which stays in service.

use lastrites_client::{BatchRequest, Client};
use lastrites_model::api::{Code, Node, NodeState, Run, RunState, TaskRequest};
use lastrites_model::{printable, random_id};
use lastrites_terraform_core::provider_contract::records;

use super::binding::{self, describe_node};
use super::deletion::{self, Decision};
use super::run;
use crate::plugin::{Attribute, Diagnostic, Object, PlannedChange, Resource, Schema, Type, Value};
use crate::provider::{Call, FLEET, NAMESPACE, Provider, is_under_gate};

pub(super) struct Hook;

impl Resource<Provider> for Hook {
    const NAME: &str = records::HOOK;
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "Runs a runbook on a node before Terraform destroys another resource, such as a volume \
                      attachment. The node stays in service. Destroying the hook runs the runbook only if the plan \
                      also removes the `before` resource or the node's host, and requires the `maintainer` role. A hook \
                      runs once: replace it to let it run again. On a torn-down node it runs if the node is still \
                      connected, and is otherwise skipped. It cannot be imported.",
        attributes: &[
            binding::NODE,
            Attribute::required(
                "before",
                Type::String,
                "The `id` of the resource that must not be destroyed until the runbook has run. A change replaces the \
                 hook.",
            )
            .replaces(),
            binding::HOST_RESOURCE_ID,
            binding::CLOUD,
            Attribute::required(
                "runbook",
                Type::String,
                "The name of the runbook to run, which must exist. A change is applied in place, and makes a run that \
                 has already started begin again from the first step.",
            ),
            Attribute::optional(
                "vars",
                Type::Map,
                "Vars for this run only. They override the vars of the node and of the runbook. A change is applied \
                 in place, and makes a run that has already started begin again from the first step.",
            ),
            binding::WAIT_FOR_AGENT,
            binding::WAIT,
            Attribute::computed(
                "id",
                Type::String,
                "The id of the hook itself. It is the key of the hook's run, so a second apply resumes the same run. \
                 Use it in the provider's `skip_nodes` to skip only this hook.",
            ),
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

    fn plan_update(call: &mut Call, plan: &mut PlannedChange<'_>) -> Result<(), Diagnostic> {
        binding::plan(call, plan);
        if plan.changes("runbook") || plan.changes("vars") {
            plan.planned.set("id", Value::Unknown);
        }
        Ok(())
    }

    fn plan_destroy(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        deletion::preview(call, state, &work(state))
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        require_runbook(call.provider().client()?, &planned).await?;
        binding::bind(call, &mut planned).await?;
        planned.set("id", random_id("hook"));
        Ok(planned)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let Some(node) = binding::refresh(call, &mut state).await? else { return Ok(Some(state)) };
        let run = previous_run(call.provider().client()?, &node, &state).await?;
        if let Some(run) = run.filter(|run| run.state == RunState::Succeeded) {
            let detail = format!(
                "The run was {}. Destroying the hook will not repeat any step. To keep the hook and let it run again, \
                 use `terraform apply -replace` on it.",
                run.id
            );
            call.warn(Diagnostic::new(
                format!("The hook has already run {} {}", work(&state), describe_node(&state)),
                detail,
            ));
        }
        Ok(Some(state))
    }

    async fn update(call: &mut Call, prior: &Object, mut planned: Object) -> Result<Object, Diagnostic> {
        let provider = call.provider();
        let (client, node) = binding::find(&provider, prior).await?;
        if planned.get("runbook") != prior.get("runbook") {
            require_runbook(client, &planned).await?;
        }
        let other_work = planned.get("runbook") != prior.get("runbook") || planned.map("vars") != prior.map("vars");
        planned.set("id", prior.get("id").clone());
        let Some(node) = node else {
            call.warn(binding::forgotten(prior));
            return Ok(planned);
        };
        binding::rebind(client, prior, &planned, &node).await?;
        // A key belongs to one runbook and one set of vars, so the controller would refuse the old key forever.
        if other_work && let Some(run) = previous_run(client, &node, prior).await? {
            planned.set("id", random_id("hook"));
            let detail =
                format!("The progress of {} was for another runbook or other vars, and no longer counts.", run.id);
            call.warn(Diagnostic::new(
                format!("The hook on {} will restart from the first step", describe_node(prior)),
                detail,
            ));
        }
        Ok(planned)
    }

    async fn delete(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        if deletion::is_skipped(call, state, &work(state)) {
            return Ok(());
        }
        let provider = call.provider();
        let (client, Some(node)) = binding::find(&provider, state).await? else { return Ok(()) };
        if is_torn_down(&node) && !node.connected {
            return Ok(());
        }
        let Decision::Run(options) = deletion::decide(call, state, &node, &work(state)).await? else {
            let summary = format!("The hook did not run {} {}", work(state), describe_node(state));
            if !is_under_gate() {
                call.warn(Diagnostic::new(summary, "The plan keeps both its `before` resource and its host."));
            }
            return Ok(());
        };
        let (runbook, key) = (state.require("runbook", str::parse)?, state.require("id", str::parse)?);
        let request = BatchRequest::Task(TaskRequest { runbook, key, vars: state.map("vars"), options });
        let Err(failure) = run::run_batch(call, client, &node, request).await else { return Ok(()) };
        // The node's link may already have been dead, or a teardown that was queued earlier may have closed it.
        if failure.code() == Code::NodeUnreachable
            && client.effective_node_with_retries(&node.id).await?.as_ref().is_some_and(is_torn_down)
        {
            return Ok(());
        }
        let summary = format!("The hook's {} {} did not succeed", work(state), describe_node(state));
        // Suggest the hook's id for `skip_nodes`, because the node's id would also skip the teardown.
        Err(failure.explain(summary, state.text("id").unwrap_or_default()))
    }
}

fn is_torn_down(node: &Node) -> bool {
    node.state == NodeState::TornDown
}

/// Describes the hook's run for a message. The node's name follows this text.
fn work(state: &Object) -> String {
    format!("runbook {} on", printable(state.text("runbook").unwrap_or_default()))
}

async fn require_runbook(client: &Client, planned: &Object) -> Result<(), Diagnostic> {
    let found = client.runbook(&planned.require("runbook", str::parse)?).await;
    found.map(drop).map_err(|problem| Diagnostic::from(problem).at("runbook"))
}

/// The run that an earlier attempt to destroy the hook has started.
async fn previous_run(client: &Client, node: &Node, state: &Object) -> Result<Option<Run>, Diagnostic> {
    let key = Some(state.require("id", str::parse)?);
    Ok(client.runs(Some(&node.id), usize::MAX).await?.into_iter().find(|run| run.key == key))
}
