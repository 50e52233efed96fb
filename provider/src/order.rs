//! Follows a teardown or a hook's task to its end, and words the result for someone who may be able to
//! run nothing but `terraform apply`.

use lastrites_client::{Batch, BatchRequest, Client, Event, Outcome};
use lastrites_model::api::{Code, Node, Output, Problem, Run, StepState};
use lastrites_model::{StepName, printable};

use crate::binding::skip_advice;
use crate::plugin::{Call, Diagnostic};

const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 4096;

pub(crate) struct Failure {
    problem: Problem,
    run: Option<Run>,
    tail: Tail,
}

/// The end of what the latest attempt wrote.
#[derive(Default)]
struct Tail {
    attempt: Option<(StepName, u32)>,
    bytes: Vec<u8>,
}

/// Ok only if the run has succeeded. What it passed over is a warning.
pub(crate) async fn run_batch(
    call: &mut Call,
    client: &Client,
    node: &Node,
    order: BatchRequest,
) -> Result<(), Box<Failure>> {
    call.if_stopped(format!(
        "If the run on {} has begun, it goes on: see `lastrites run list --node {}`. The next apply waits for that \
         same run, and repeats no step that is done.",
        printable(&node.name),
        node.id
    ));
    let mut tail = Tail::default();
    let mut tell = |_: usize, event: Event<'_>| {
        if let Event::Output(output) = event {
            tail.push(output);
        }
    };
    let mut batch = Batch::new(client, order, vec![node.id.clone()]);
    let stopped_by = batch.run(false, &mut tell).await.err();
    let Outcome { run, error } = batch.finish(stopped_by, &mut tell).remove(0);
    if let Some(problem) = error {
        return Err(Box::new(Failure { problem, run, tail }));
    }
    if let Some(warning) = run.as_ref().and_then(caveats) {
        call.warn(warning);
    }
    Ok(())
}

fn caveats(run: &Run) -> Option<Diagnostic> {
    let doubtful = run.steps.iter().filter(|step| step.state != StepState::Succeeded);
    let lines: Vec<_> = doubtful
        .map(|step| format!("  step {} {}", step.name, printable(step.detail.as_deref().unwrap_or_default())))
        .collect();
    let summary = format!("Not every step of runbook {} succeeded for {}", run.runbook, printable(&run.node_name));
    (!lines.is_empty()).then(|| Diagnostic::new(summary, lines.join("\n")))
}

impl Failure {
    pub(crate) fn code(&self) -> Code {
        self.problem.code
    }

    /// `skip` is what to put in `skip_nodes`.
    pub(crate) fn explain(self, summary: String, skip: &str) -> Diagnostic {
        let Self { problem, run, tail } = self;
        let output = run.as_ref().and_then(|run| tail.of_stopped_step(run));
        let remedy = match problem.code {
            // The controller's own hint names only flags, which an apply cannot pass.
            Code::NodeUnreachable => Some(format!(
                "{} With Terraform alone, add `provider \"lastrites\" {{ if_unreachable = \"skip\" }}`, where `wait` \
                 shortens the waiting. Take both out afterwards, since they hold for every node.",
                problem.hint.unwrap_or_default()
            )),
            _ => problem.hint,
        };
        let next = format!(
            "Other hosts of the same resource stay as long as this one does, even if they are torn down. The next apply \
             asks again, and a saved plan must be made anew for it. It first sets an edited `lastrites_runbook`, which \
             a destroy does not. No edit to this resource is applied before it has run. To give up, and go on with nothing more run, {}",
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

    /// None if the step that stopped the run wrote nothing: an earlier one's lines would mislead.
    fn of_stopped_step(&self, run: &Run) -> Option<String> {
        let (name, attempt) = self.attempt.as_ref()?;
        let step = run.steps.iter().find(|step| step.name == *name && step.attempts <= *attempt)?;
        matches!(step.state, StepState::Failed | StepState::Cancelled | StepState::Unknown).then(|| {
            format!("The last lines of step {name} (`lastrites run logs {}` has more):\n{}", run.id, self.lines())
        })
    }

    /// Indented, so that Terraform does not fold them.
    fn lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes).replace('\t', "    ");
        let lines: Vec<_> = text.lines().map(|line| format!("  | {}", printable(line))).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}
