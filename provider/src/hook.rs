//! `lastrites_hook`: destroying it runs a runbook on its node, which stays in service.

use lastrites_client::{BatchRequest, Client};
use lastrites_model::api::{Code, Node, NodeState, Run, RunState, TaskRequest};
use lastrites_model::{printable, random_id};
use lastrites_terraform_core::records;

use crate::binding::{self, describe_node};
use crate::deletion::{self, Decision};
use crate::order;
use crate::oversight::is_under_gate;
use crate::plugin::{Attribute, Call, Diagnostic, Object, Plan, Resource, Schema, Type, Value};
use crate::provider::FLEET;

pub(crate) struct Hook;

impl Resource for Hook {
    const NAME: &str = records::HOOK;
    const SCHEMA: Schema = Schema {
        version: 0,
        description: "Destroying it runs a runbook on the node, which stays in service.",
        attributes: &[
            binding::NODE,
            Attribute::required("before", Type::String, "The `id` of the resource that must wait for the runbook.")
                .replaces(),
            binding::HOST_RESOURCE_ID,
            binding::CLOUD,
            Attribute::required("runbook", Type::String, "The runbook to run."),
            Attribute::optional("vars", Type::Map, "Vars for this run alone, over the node's and the runbook's."),
            binding::WAIT_FOR_AGENT,
            binding::WAIT,
            Attribute::computed("id", Type::String, "The hook's own id, which is the key of its run."),
            FLEET,
            binding::NODE_ID,
            binding::NODE_NAME,
            binding::INSTANCE_ID,
        ],
    };

    fn validate(config: &Object) -> Vec<Diagnostic> {
        binding::validate(config)
    }

    fn plan_update(call: &mut Call, plan: &mut Plan<'_>) -> Result<(), Diagnostic> {
        binding::plan(call, plan);
        if plan.changes("runbook") || plan.changes("vars") {
            plan.planned.set("id", Value::Unknown);
        }
        Ok(())
    }

    fn plan_destroy(call: &mut Call, state: &Object) -> Result<(), Diagnostic> {
        deletion::foretell(call, state, &work(state))
    }

    async fn create(call: &mut Call, mut planned: Object) -> Result<Object, Diagnostic> {
        require_runbook(call.provider().client()?, &planned).await?;
        binding::bind(call, &mut planned).await?;
        planned.set("id", random_id("hook"));
        Ok(planned)
    }

    async fn read(call: &mut Call, mut state: Object) -> Result<Option<Object>, Diagnostic> {
        let Some(node) = binding::refresh(call, &mut state).await? else { return Ok(Some(state)) };
        let run = its_run(call.provider().client()?, &node, &state).await?;
        if let Some(run) = run.filter(|run| run.state == RunState::Succeeded) {
            let detail = format!(
                "That was {}. Destroying the hook will repeat no step. If it is to stay, `terraform apply -replace` \
                 on it makes it ready to run again.",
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
        // A key stands for one runbook with one set of vars, so the old one would be refused for ever.
        if other_work && let Some(run) = its_run(client, &node, prior).await? {
            planned.set("id", random_id("hook"));
            let detail = format!("What {} did was for another runbook or other vars, and no longer counts.", run.id);
            call.warn(Diagnostic::new(format!("The hook on {} will begin from the top", describe_node(prior)), detail));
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
                call.warn(Diagnostic::new(summary, "What it comes before stays, and so does its host."));
            }
            return Ok(());
        };
        let (runbook, key) = (state.require("runbook", str::parse)?, state.require("id", str::parse)?);
        let order = BatchRequest::Task(TaskRequest { runbook, key, vars: state.map("vars"), options });
        let Err(failure) = order::run_batch(call, client, &node, order).await else { return Ok(()) };
        // Its link may have been dead already, or cut by a teardown that was ahead in its queue.
        if failure.code() == Code::NodeUnreachable
            && client.effective_node_with_retries(&node.id).await?.as_ref().is_some_and(is_torn_down)
        {
            return Ok(());
        }
        let summary = format!("The hook's {} {} did not succeed", work(state), describe_node(state));
        // The node's id would skip its teardown too.
        Err(failure.explain(summary, state.text("id").unwrap_or_default()))
    }
}

fn is_torn_down(node: &Node) -> bool {
    node.state == NodeState::TornDown
}

/// The node's name follows.
fn work(state: &Object) -> String {
    format!("runbook {} on", printable(state.text("runbook").unwrap_or_default()))
}

async fn require_runbook(client: &Client, planned: &Object) -> Result<(), Diagnostic> {
    let found = client.runbook(&planned.require("runbook", str::parse)?).await;
    found.map(drop).map_err(|problem| Diagnostic::from(problem).at("runbook"))
}

/// The run that an earlier attempt to destroy the hook has begun.
async fn its_run(client: &Client, node: &Node, state: &Object) -> Result<Option<Run>, Diagnostic> {
    let key = Some(state.require("id", str::parse)?);
    Ok(client.runs(Some(&node.id), usize::MAX).await?.into_iter().find(|run| run.key == key))
}
