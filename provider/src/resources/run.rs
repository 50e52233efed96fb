//! Runs a teardown or a hook's task to its end, and explains the result to a user who may only be able to run
//! `terraform apply`.

use std::sync::atomic::{AtomicBool, Ordering};

use lastrites_client::{Batch, BatchRequest, Client, Event, Outcome};
use lastrites_model::api::{Code, Node, Output, Problem, Run, RunKind, StepState};
use lastrites_model::{StepName, printable, shell_word};
use lastrites_terraform_core::provider_contract::run_file;
use lastrites_terraform_core::provider_contract::verdict_file::Verdicts;

use super::binding::skip_advice;
use crate::plugin::Diagnostic;
use crate::provider::Call;

const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 4096;

/// Terraform prints every error in full, so each piece of general advice is given only with the first.
static HAS_ADVISED: AtomicBool = AtomicBool::new(false);
static HAS_EXPLAINED_SLOT: AtomicBool = AtomicBool::new(false);

pub(super) struct RunFailure {
    problem: Problem,
    run: Option<Run>,
    tail: Tail,
}

/// The last part of the latest attempt's output.
#[derive(Default)]
struct Tail {
    attempt: Option<(StepName, u32)>,
    bytes: Vec<u8>,
}

/// Returns `Ok` only if the run has succeeded. Steps that were skipped, assumed or allowed to fail produce a warning.
pub(super) async fn run_batch(
    call: &mut Call,
    client: &Client,
    node: &Node,
    request: BatchRequest,
) -> Result<(), Box<RunFailure>> {
    call.if_stopped(format!(
        "If the run on {} has started, it continues: see `lastrites run list --node {}`. The next apply waits for the \
         same run, and does not repeat completed steps.",
        printable(&node.name),
        node.id
    ));
    run_on_each(call, client, &[node], request).await.remove(0)
}

/// Like [`run_batch`], with one result for each node.
pub(super) async fn run_on_each(
    call: &mut Call,
    client: &Client,
    nodes: &[&Node],
    request: BatchRequest,
) -> Vec<Result<(), Box<RunFailure>>> {
    let mut tails: Vec<_> = nodes.iter().map(|_| Tail::default()).collect();
    let gate_file = Verdicts::from_environment().ok().flatten().and_then(|gate| gate.run_file);
    let mut on_event = |index: usize, event: Event<'_>| match (event, &gate_file) {
        (Event::Output(output), _) => tails[index].push(output),
        // If this fails, the gate only does not show the run.
        (Event::Accepted(accepted), Some(path)) => drop(run_file::append(path, accepted)),
        _ => {}
    };
    let mut batch = Batch::for_nodes(client, request, nodes);
    let stopped_by = batch.run(false, &mut on_event).await.err();
    let outcomes = batch.finish(stopped_by, &mut on_event);
    let result = |(Outcome { run, error }, tail): (Outcome, Tail)| match error {
        Some(problem) => Err(Box::new(RunFailure { problem, run, tail })),
        None => {
            run.as_ref().and_then(unsuccessful_steps).into_iter().for_each(|warning| call.warn(warning));
            Ok(())
        }
    };
    outcomes.into_iter().zip(tails).map(result).collect()
}

fn unsuccessful_steps(run: &Run) -> Option<Diagnostic> {
    let unsuccessful = run.steps.iter().filter(|step| step.state != StepState::Succeeded);
    let lines: Vec<_> = unsuccessful
        .map(|step| format!("  step {} {}", step.name, printable(step.detail.as_deref().unwrap_or_default())))
        .collect();
    let summary = format!("Not every step of runbook {} succeeded for {}", run.runbook, printable(&run.node_name));
    (!lines.is_empty()).then(|| Diagnostic::new(summary, lines.join("\n")))
}

impl RunFailure {
    pub(super) fn code(&self) -> Code {
        self.problem.code
    }

    /// `skip` is the id to suggest for `skip_nodes`.
    pub(super) fn explain(self, summary: String, skip: &str) -> Diagnostic {
        let Self { problem, run, tail } = self;
        let error = Diagnostic::new(summary, problem.message);
        let url = run.as_ref().and_then(|run| run.url.as_ref());
        let error = error.and(url.map(|url| format!("In the console:\n  {}", printable(url))).unwrap_or_default());
        let is_first = |flag: &AtomicBool| !flag.swap(true, Ordering::Relaxed);
        // The controller's hints name commands and flags, which a user who only runs Terraform cannot use.
        let remedy = match problem.code {
            Code::Blocked if is_first(&HAS_EXPLAINED_SLOT) => {
                return error.and("It runs once that teardown has succeeded, or `lastrites run cancel` has ended it.");
            }
            Code::Blocked => return error,
            Code::StepFailed | Code::Cancelled => String::new(),
            Code::NodeUnreachable => "If the host is up, run `lastrites-agent status` on it. If it is dead, run only \
                                      the controller's steps: add this to the provider block, and remove it \
                                      afterwards, because it applies to every node:\n  if_unreachable = \"skip\"\n  \
                                      wait = \"0\""
                .to_owned(),
            _ => problem.hint.unwrap_or_default(),
        };
        let error = error.and(run.as_ref().and_then(|run| tail.of_stopped_step(run)).unwrap_or_default());
        if !is_first(&HAS_ADVISED) {
            let own = Some(remedy).filter(|_| problem.code != Code::NodeUnreachable).unwrap_or_default();
            return error.and(own).and(format!("To give it up, its id for the provider block is {skip}."));
        }
        let error = error.and(remedy).and(format!(
            "Fix the cause, and run Terraform again, with a new plan if you use saved plans. The run continues from \
             the step that stopped. An apply first sets an edited `lastrites_runbook`. A destroy does not, so use \
             `lastrites runbook set`. Until the run has succeeded, Terraform keeps the other hosts of the same \
             resource, even if they are torn down, and applies no edit to this resource. To give up and continue \
             without running anything more, {}",
            skip_advice(skip)
        ));
        error.and(run.as_ref().and_then(skip_step_advice).unwrap_or_default())
    }
}

/// The provider has no setting for this.
fn skip_step_advice(run: &Run) -> Option<String> {
    let step = run.steps.iter().rfind(|step| step.state == StepState::Failed)?;
    let is_stopped = run.kind == RunKind::Teardown && run.error.as_ref()?.code == Code::StepFailed;
    let (node, name) = (&run.node_id, shell_word(step.name.as_str()));
    is_stopped.then(|| format!("To skip only this step, first run `lastrites teardown {node} --skip {name}`."))
}

impl Tail {
    fn push(&mut self, output: &Output) {
        let attempt = Some((output.step.clone(), output.attempt));
        if self.attempt != attempt {
            *self = Self { attempt, bytes: Vec::new() };
        }
        self.bytes.extend(&output.data);
        self.bytes.drain(..self.bytes.len().saturating_sub(TAIL_BYTES));
    }

    /// None if the step that stopped the run wrote nothing, because an earlier step's output would be misleading.
    fn of_stopped_step(&self, run: &Run) -> Option<String> {
        let (name, attempt) = self.attempt.as_ref()?;
        let step = run.steps.iter().find(|step| step.name == *name && step.attempts <= *attempt)?;
        matches!(step.state, StepState::Failed | StepState::Cancelled | StepState::Unknown).then(|| {
            format!("The last lines of step {name} (`lastrites run logs {}` has more):\n{}", run.id, self.lines())
        })
    }

    /// The lines are indented, so that Terraform does not wrap them.
    fn lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes).replace('\t', "    ");
        let lines: Vec<_> = text.lines().map(|line| format!("  | {}", printable(line))).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_step_in_an_unrecognized_state_does_not_count_as_succeeded() {
        let warns = |state: &str| {
            let run = json!({
                "id": "run-0000000000000001", "kind": "teardown", "node_id": "node-0000000000000001",
                "node_name": "web", "runbook": "web", "runbook_version": 1, "reason": "destroy",
                "state": "succeeded", "exit_code": 0,
                "steps": [{ "name": "drain", "on": "node", "state": state, "attempts": 1 }],
                "requested_by": "", "created_at": "2030-01-01T00:00:00Z",
            });
            unsuccessful_steps(&serde_json::from_value(run).unwrap()).is_some()
        };
        assert_eq!(["succeeded", "deferred"].map(warns), [false, true]);
    }
}
