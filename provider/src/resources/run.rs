//! Runs a teardown or a hook's task to its end, and explains the result to a user who may only be able to run
//! `terraform apply`.

use lastrites_client::{Batch, BatchRequest, Client, Event, Outcome};
use lastrites_model::api::{Code, Node, Output, Problem, Run, StepState};
use lastrites_model::{StepName, printable};

use super::binding::skip_advice;
use crate::plugin::Diagnostic;
use crate::provider::Call;

const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 4096;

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
    let mut tail = Tail::default();
    let mut on_event = |_: usize, event: Event<'_>| {
        if let Event::Output(output) = event {
            tail.push(output);
        }
    };
    let mut batch = Batch::new(client, request, vec![node.id.clone()]);
    let stopped_by = batch.run(false, &mut on_event).await.err();
    let Outcome { run, error } = batch.finish(stopped_by, &mut on_event).remove(0);
    if let Some(problem) = error {
        return Err(Box::new(RunFailure { problem, run, tail }));
    }
    if let Some(warning) = run.as_ref().and_then(unsuccessful_steps) {
        call.warn(warning);
    }
    Ok(())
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
        let output = run.as_ref().and_then(|run| tail.of_stopped_step(run));
        let remedy = match problem.code {
            // The controller's hint names only command-line flags, which an apply cannot pass.
            Code::NodeUnreachable => Some(format!(
                "{} With Terraform alone, add `provider \"lastrites\" {{ if_unreachable = \"skip\" }}`, and set \
                 `wait` there to wait less. Remove both afterwards, because they apply to every node.",
                problem.hint.unwrap_or_default()
            )),
            _ => problem.hint,
        };
        let next = format!(
            "Terraform keeps the other hosts of the same resource as long as it keeps this one, even if they are torn \
             down. The next apply tries again, and needs a new plan if you use saved plans. That apply first sets an \
             edited `lastrites_runbook`, which a destroy does not. Edits to this resource are not applied until the \
             run has succeeded. To give up and continue without running anything more, {}",
            skip_advice(skip)
        );
        let paragraphs = [output, remedy, Some(next)];
        paragraphs.into_iter().flatten().fold(Diagnostic::new(summary, problem.message), Diagnostic::and)
    }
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
