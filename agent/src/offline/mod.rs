//! Runs the stored runbook's node steps while the controller is unreachable. The attempts are recorded in the
//! journal like any others, so the next link reports them.

mod next_step;

use lastrites_protocol::message::{HostDetails, Report, ShutdownAssignment, StartRequest};
use lastrites_protocol::scheduler::{Next, Step};
use lastrites_protocol::{AttemptId, RunId, StepBody, StepContext};
use tracing::{Instrument, info};

use self::next_step::{EndedAttempt, StaleStep};
use crate::journal::{AttemptDir, AttemptStatus, Journal};
use crate::state::Identity;
use crate::state::assignment::{StoredAssignment, StoredStep};
use crate::{host, steps};

/// Why the node runs its own steps.
pub(crate) struct Occasion<'a> {
    /// None if the runbook does not allow it.
    pub(crate) assigned: Option<ShutdownAssignment>,
    pub(crate) reason: &'a str,
    /// In seconds since the Unix epoch.
    pub(crate) deadline: Option<i64>,
    /// The attempts from before this occasion. They do not count against a step's retries.
    pub(crate) earlier: &'a [AttemptId],
}

/// Returns a summary of the result, for the log.
pub(crate) async fn run(
    identity: &Identity,
    journal: &mut Journal,
    settings: steps::StepSettings<'_>,
    stored: StoredAssignment,
    Occasion { assigned, reason, deadline, earlier }: Occasion<'_>,
) -> String {
    let (Some(assigned), Some(node_id)) = (assigned, identity.node_id.clone()) else {
        return "the runbook does not let this node start its own teardown".to_owned();
    };
    let Some(mut remaining) = stored.steps.iter().map(decode_step).collect::<Option<Vec<_>>>() else {
        return "this agent cannot read the stored runbook, so nothing is run".to_owned();
    };
    remaining.retain(|(step, ..)| !assigned.completed.contains(&step.name));
    let steps: Vec<_> = remaining.iter().map(|(step, ..)| step.clone()).collect();
    let context = StepContext {
        secrets: Default::default(),
        node_id,
        node_name: assigned.node_name.clone(),
        instance_id: identity.instance.id.clone(),
        reason: reason.to_owned(),
        deadline,
        successor: assigned.successor.clone(),
        vars: stored.vars,
    };
    let run = RunId::random();
    loop {
        wait_for_open_attempts(journal).await;
        if !journal.is_complete() {
            return "the journal is damaged and cannot show which steps are done, so nothing more is run".to_owned();
        }
        let report = journal_report(journal);
        let attempts = ended_attempts(journal, &report, earlier);
        let (index, delay) = match next_step::choose(&steps, &assigned, &attempts) {
            Ok(Next::Start { index, delay }) => (index, delay),
            Ok(Next::Done) => return "the node's steps are done".to_owned(),
            Ok(Next::Failed(step, outcome)) => return format!("step {step} {outcome}"),
            Ok(Next::Unknown(step)) => return format!("the outcome of step {step} is unknown, so nothing more is run"),
            Err(StaleStep(step)) => {
                return format!("step {step} was done before a reboot or over a day ago, so nothing more is run");
            }
        };
        tokio::time::sleep(delay).await;
        let (Step { name: step, .. }, body, timeout_ms) = &remaining[index];
        let before = report.entries.iter().filter(|entry| entry.attempt.run == run && entry.attempt.step == *step);
        let number = before.map(|entry| entry.attempt.number).max().unwrap_or(0) + 1;
        let request = StartRequest {
            attempt: AttemptId { run: run.clone(), step: step.clone(), number },
            boot: report.boot,
            journal: report.journal,
            generation: Some(report.generation),
            body: body.clone(),
            rehearse: false,
            timeout_ms: *timeout_ms,
            expect_disconnect: false,
            context: context.clone(),
        };
        let span = steps::span(&request.attempt);
        let outcome = match steps::start(journal, request, settings) {
            AttemptStatus::Open(started) => steps::wait_for_end(&started).instrument(span.clone()).await,
            AttemptStatus::Finished(outcome) => outcome,
        };
        span.in_scope(|| info!("the step {outcome}"));
    }
}

/// The step's scheduling settings, its body and its timeout in milliseconds.
fn decode_step(stored: &StoredStep) -> Option<(Step, Vec<u8>, u64)> {
    let (StoredStep { retries, repeatable, may_fail, .. }, body) = (stored, stored.body()?);
    let name = StepBody::from_bytes(&body).ok()?.name;
    Some((Step { name, retries: *retries, repeatable: *repeatable, may_fail: *may_fail }, body, stored.timeout_ms))
}

/// The attempts of the current teardown, oldest first. They must all have ended.
fn ended_attempts(journal: &Journal, report: &Report, earlier: &[AttemptId]) -> Vec<EndedAttempt> {
    let entries = report.entries.iter().filter(|entry| entry.generation == Some(report.generation));
    entries
        .map(|entry| EndedAttempt {
            step: entry.attempt.step.clone(),
            outcome: match journal.status(&entry.attempt) {
                AttemptStatus::Open(attempt) => attempt.outcome(),
                AttemptStatus::Finished(outcome) => outcome,
            },
            on_this_occasion: !earlier.contains(&entry.attempt),
            in_this_boot: entry.boot == report.boot,
            age_secs: entry.age_secs,
        })
        .collect()
}

pub(crate) fn journal_report(journal: &Journal) -> Report {
    journal.report(host::uptime(), HostDetails::default())
}

/// The attempts that may still be running: first those of the current generation's teardown, then all others.
pub(crate) fn open_attempts(journal: &Journal) -> (Vec<AttemptDir>, Vec<AttemptDir>) {
    let (Report { generation, entries, .. }, mut open) = (journal_report(journal), (Vec::new(), Vec::new()));
    for entry in entries {
        if let AttemptStatus::Open(attempt) = journal.status(&entry.attempt) {
            if entry.generation == Some(generation) { &mut open.0 } else { &mut open.1 }.push(attempt);
        }
    }
    open
}

pub(crate) async fn wait_for_open_attempts(journal: &Journal) {
    let (teardown, others) = open_attempts(journal);
    for attempt in teardown.iter().chain(&others) {
        steps::wait_for_end(attempt).await;
    }
}
