//! Runs the stored runbook's node steps with no controller. They go into the journal as any others
//! do, so the next link reports them.

use std::path::Path;

use lastrites_protocol::message::{Report, StartRequest};
use lastrites_protocol::scheduler::{self, Next, Step};
use lastrites_protocol::{AttemptId, Outcome, RESULT_MAX_AGE, RunId, StepBody, StepContext, StepName};
use tracing::info;

use super::{await_all, history, report};
use crate::daemon::Daemon;
use crate::journal::{Answer, Journal};
use crate::state::assignment::{Stored, StoredStep};
use crate::steps;

/// `earlier` are the attempts from before this shutdown. Returns how it went, in words.
pub(super) async fn run(daemon: &mut Daemon, stored: Stored, earlier: &[AttemptId], shims: Option<&Path>) -> String {
    let identity = daemon.state.identity();
    let (Some(told), Some(node_id)) = (stored.on_shutdown, identity.node_id.clone()) else {
        return "this node is not to tear itself down".to_owned();
    };
    let Some(mut remaining) = stored.steps.iter().map(read).collect::<Option<Vec<_>>>() else {
        return "this agent cannot read the stored runbook, so nothing is run".to_owned();
    };
    remaining.retain(|(step, ..)| !told.completed.contains(&step.name));
    let steps: Vec<_> = remaining.iter().map(|(step, ..)| step.clone()).collect();
    let context = StepContext {
        secrets: Default::default(),
        node_id,
        node_name: told.node_name.clone(),
        instance_id: identity.instance.id.clone(),
        reason: "shutdown".to_owned(),
        successor: told.successor.clone(),
        vars: stored.vars,
    };
    let terms = steps::Terms { first_on_path: shims, trusted_signers: daemon.trusted_signers.as_deref() };
    let (journal, run) = (&mut daemon.journal, RunId::random());
    loop {
        await_all(journal).await;
        if !journal.is_whole() {
            return "the journal is damaged, so it cannot tell what is done, and nothing more is run".to_owned();
        }
        let report = report(journal);
        let (attempts, stale) = read_journal(journal, &report, earlier);
        let (index, delay) = match scheduler::schedule(&steps, &history::merge(attempts, &told)).next {
            Next::Start { index, delay } => (index, delay),
            Next::Done => return "the node's steps are done".to_owned(),
            Next::Failed(step, outcome) => return format!("step {step} {outcome}"),
            Next::Unknown(step) => return format!("the outcome of step {step} is unknown, so nothing more is run"),
        };
        if let Some(step) = stale {
            return format!("step {step} was done before a reboot or over a day ago, so nothing more is run");
        }
        tokio::time::sleep(delay).await;
        let (Step { name: step, .. }, body, timeout_ms) = &remaining[index];
        let before = report.entries.iter().filter(|entry| entry.attempt.run == run && entry.attempt.step == *step);
        let number = before.map(|entry| entry.attempt.number).max().unwrap_or(0) + 1;
        let attempt = AttemptId { run: run.clone(), step: step.clone(), number };
        let order = StartRequest {
            attempt: attempt.clone(),
            boot: report.boot,
            journal: report.journal,
            generation: Some(report.generation),
            body: body.clone(),
            rehearse: false,
            timeout_ms: *timeout_ms,
            expect_disconnect: false,
            context: context.clone(),
        };
        let outcome = match steps::start(journal, order, terms) {
            Answer::Follow(started) => steps::await_end(&started).await,
            Answer::Finished(outcome) => outcome,
        };
        info!("{attempt} {outcome}");
    }
}

fn read(stored: &StoredStep) -> Option<(Step, Vec<u8>, u64)> {
    let (StoredStep { retries, repeatable, may_fail, .. }, body) = (stored, stored.body()?);
    let name = StepBody::from_bytes(&body).ok()?.name;
    Some((Step { name, retries: *retries, repeatable: *repeatable, may_fail: *may_fail }, body, stored.timeout_ms))
}

/// The attempts of the current teardown, which must all have ended. Also a step whose success is too old to trust.
fn read_journal(
    journal: &Journal,
    report: &Report,
    earlier: &[AttemptId],
) -> (Vec<scheduler::Attempt>, Option<StepName>) {
    let (mut attempts, mut stale) = (Vec::new(), None);
    for entry in report.entries.iter().filter(|entry| entry.generation == Some(report.generation)) {
        let outcome = match journal.answer(&entry.attempt) {
            Answer::Follow(attempt) => attempt.outcome(),
            Answer::Finished(outcome) => outcome,
        };
        let (step, in_current_pass) = (entry.attempt.step.clone(), !earlier.contains(&entry.attempt));
        if outcome == Outcome::SUCCESS && (entry.boot != report.boot || entry.age_secs > RESULT_MAX_AGE.as_secs()) {
            stale.get_or_insert(step.clone());
        }
        attempts.push(scheduler::Attempt { step, outcome, in_current_pass, repeat_allowed: false });
    }
    (attempts, stale)
}
