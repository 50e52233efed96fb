//! Runs the stored runbook's node steps with no controller. They go into the journal as any others
//! do, so the next link reports them.

use std::path::Path;
use std::time::Duration;

use lastrites_protocol::message::{Order, Report};
use lastrites_protocol::{AttemptId, RunId, StepBody, StepContext, TRUSTED_FOR};
use tracing::info;

use super::next::{Next, Past, Step, next};
use super::{await_all, report};
use crate::daemon::Daemon;
use crate::journal::{Answer, Journal};
use crate::state::assignment::{Stored, StoredStep};
use crate::steps;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// `earlier` are the attempts from before this shutdown. Returns how it went, in words.
pub(super) async fn run(daemon: &mut Daemon, stored: Stored, earlier: &[AttemptId], shims: Option<&Path>) -> String {
    let identity = daemon.state.identity();
    let (Some(told), Some(node_id)) = (stored.on_shutdown, identity.node_id.clone()) else {
        return "this node is not to tear itself down".to_owned();
    };
    let Some((steps, bodies)) = stored.steps.iter().map(read).collect::<Option<(Vec<_>, Vec<_>)>>() else {
        return "this agent cannot read the stored runbook, so nothing is run".to_owned();
    };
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
        let index = match next(&steps, &told, &history(journal, &report, earlier)) {
            Next::Stop(why) => return why,
            Next::Run(index, failures) => {
                tokio::time::sleep(if failures > 0 { RETRY_PAUSE } else { Duration::ZERO }).await;
                index
            }
        };
        let step = steps[index].name.clone();
        let before = report.entries.iter().filter(|entry| entry.attempt.run == run && entry.attempt.step == step);
        let number = before.map(|entry| entry.attempt.number).max().unwrap_or(0) + 1;
        let attempt = AttemptId { run: run.clone(), step, number };
        let order = Order {
            attempt: attempt.clone(),
            boot: report.boot,
            journal: report.journal,
            round: Some(report.round),
            body: bodies[index].clone(),
            rehearse: false,
            timeout_ms: stored.steps[index].timeout_ms,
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

fn read(stored: &StoredStep) -> Option<(Step, Vec<u8>)> {
    let (StoredStep { retries, repeatable, may_fail, .. }, body) = (stored, stored.body()?);
    let name = StepBody::from_bytes(&body).ok()?.name;
    Some((Step { name, retries: *retries, repeatable: *repeatable, may_fail: *may_fail }, body))
}

/// Every attempt must be over.
fn history(journal: &Journal, report: &Report, earlier: &[AttemptId]) -> Vec<Past> {
    let this_round = report.entries.iter().filter(|entry| entry.round == Some(report.round));
    this_round
        .map(|entry| Past {
            step: entry.attempt.step.clone(),
            outcome: match journal.answer(&entry.attempt) {
                Answer::Follow(attempt) => attempt.outcome(),
                Answer::Finished(outcome) => outcome,
            },
            stale: entry.boot != report.boot || entry.age_secs > TRUSTED_FOR.as_secs(),
            just_now: !earlier.contains(&entry.attempt),
        })
        .collect()
}
