//! Brings a node's state up to date when it is older than what really happened, as after a restore from a
//! backup.
//!
//! The node's journal records the node steps. Nothing records the controller steps, so whenever a pass may be
//! missing from the store, every remaining controller step is marked as lost.

use std::time::Duration;

use lastrites_protocol::message::{Checkpoint, Entry};
use lastrites_protocol::{AttemptId, Outcome, StepName};

use super::attempt::{Executor, Phase};
use super::run::{Kind, State};
use super::{Attempt, Context, ControllerId, NodeRuntime, Run, RunbookVersion, StopReason, progress};
use crate::Time;
use crate::api::Reason;
use crate::runbook::{OnShutdown, Side};

/// The highest generation or pass count that is accepted from a node.
const COUNT_LIMIT: u32 = 1 << 30;
/// The most attempts that a run imports from a node's journal.
const IMPORT_LIMIT: usize = 1000;

/// What a node reports about its teardown.
pub(super) struct Journal {
    pub(super) generation: u32,
    pub(super) entries: Vec<Entry>,
    /// `None` if the agent does not support checkpoints.
    pub(super) checkpoint: Option<Checkpoint>,
}

/// Stops each open run, because the run may have continued after the backup was taken.
pub(super) fn restored(runtime: &mut NodeRuntime, now: Time) {
    runtime.restored = true;
    for run in runtime.runs.iter_mut().filter(|run| run.is_open()) {
        for attempt in run.attempts.iter_mut().filter(|attempt| attempt.in_flight() && !attempt.is_on_node()) {
            attempt.enter(Phase::Ended(Outcome::Lost), now);
        }
        // Never name a node step that was not dispatched, because an operator might then skip it.
        let lost = mark_controller_steps_lost(run, now);
        let step = lost.or_else(|| run.in_flight().next().map(|attempt| attempt.id.step.clone()));
        if run.is_active() {
            let stop = step.map_or(StopReason::Interrupted, |step| StopReason::Unknown { step, offline: false });
            run.set_state(State::Stopped(stop), now);
        }
    }
}

/// Counts each pass of the teardown in the node's checkpoint. A connected node stores the count before the
/// first step starts.
pub(super) fn count_pass(runtime: &mut NodeRuntime) {
    let is_linked = runtime.link.is_some();
    let is_uncounted = |run: &&mut Run| !run.pass.counted && (run.is_active() || run.pass.has_dispatched);
    if let Some(run) = runtime.teardown_mut().filter(|run| is_linked && is_uncounted(run)) {
        run.pass.counted = true;
        runtime.teardown_passes = runtime.teardown_passes.saturating_add(1);
    }
}

/// Adds what the node's journal and checkpoint show, and the store lacks.
pub(super) fn catch_up(runtime: &mut NodeRuntime, journal: Journal, definition: RunbookVersion, context: &Context<'_>) {
    let Journal { generation, entries: mut unrecorded, checkpoint } = journal;
    follow_generation(runtime, generation.max(checkpoint.as_ref().map_or(0, |it| it.generation)), context.now);
    let (generation, was_restored) = (runtime.generation, std::mem::take(&mut runtime.restored));
    unrecorded.retain(|entry| entry.generation == Some(generation) && runtime.attempt(&entry.attempt).is_none());

    let passes = checkpoint
        .as_ref()
        .filter(|it| it.generation == generation)
        .map_or(0, |it| it.teardown_passes.min(COUNT_LIMIT));
    let missed_a_pass = passes > runtime.teardown_passes;
    runtime.teardown_passes = runtime.teardown_passes.max(passes);
    // Without a checkpoint, nothing proves that a stopped teardown was not resumed after the backup.
    let cannot_tell = was_restored && checkpoint.is_none();
    let may_have_resumed = cannot_tell && runtime.teardown().is_some_and(|run| !run.attempts.is_empty());
    // A node that was powering off, or had a notice, may have run its steps without a controller, and so without
    // controller steps.
    let was_dispatched = |entry: &Entry| match entry.reason.parse() {
        Ok(Reason::Shutdown) => cannot_tell && definition.outline.on_shutdown == OnShutdown::All,
        Ok(Reason::ScaleIn | Reason::Preempt) => cannot_tell,
        _ => true,
    };
    let is_node_step =
        |entry: &&Entry| definition.outline.step(&entry.attempt.step).is_none_or(|it| it.on == Side::Node);
    let progress_was_lost =
        missed_a_pass || may_have_resumed || unrecorded.iter().filter(is_node_step).any(was_dispatched);
    let has_controller_steps = definition.outline.steps.iter().any(|step| step.on == Side::Controller);

    if runtime.teardown().is_none() && (!unrecorded.is_empty() || (progress_was_lost && has_controller_steps)) {
        // Do not use the run id that the node reported, because it could belong to another node's run.
        let (id, kind) = (context.facts.fresh_id.clone(), Kind::Teardown { generation });
        runtime.runs.push(Run::new(id, kind, definition, "the node".to_owned(), context.now));
    }
    let Some(run) = runtime.teardown_mut().filter(|_| progress_was_lost || !unrecorded.is_empty()) else { return };
    import_attempts(run, unrecorded, context.now);
    if progress_was_lost {
        mark_controller_steps_lost(run, context.now);
    }
    progress::correct_ended_run(run, context.now);
}

/// Moves to the node's generation, if the store has missed a revival.
fn follow_generation(runtime: &mut NodeRuntime, generation: u32, now: Time) {
    if generation <= runtime.generation || generation > COUNT_LIMIT {
        return;
    }
    match runtime.teardown_mut() {
        Some(run) if run.attempts.is_empty() && run.state != State::Succeeded => {
            (run.kind, run.pass.counted) = (Kind::Teardown { generation }, false);
        }
        Some(run) if run.is_active() || run.has_slot => {
            run.cancel_attempts();
            run.set_state(State::Stopped(StopReason::Superseded), now);
        }
        _ => {}
    }
    (runtime.generation, runtime.teardown_passes) = (generation, 0);
}

/// Adds attempts from the node's journal that the store has no record of dispatching.
fn import_attempts(run: &mut Run, mut unrecorded: Vec<Entry>, now: Time) {
    let capacity =
        IMPORT_LIMIT.saturating_sub(run.attempts.iter().filter(|a| a.executor == Executor::Imported).count());
    // Keep the newest entries, because a step's last attempt determines its state.
    for entry in unrecorded.drain(unrecorded.len().saturating_sub(capacity)..) {
        let dispatched_at = now.minus(Duration::from_secs(entry.age_secs));
        let timeout_ms = run.definition.outline.step(&entry.attempt.step).map_or(0, |step| step.timeout_ms);
        if !run.is_active() {
            run.reason = entry.reason.parse().unwrap_or(run.reason);
        }
        let mut attempt = Attempt::new(entry.attempt, run.pass.number, Executor::Imported, timeout_ms, dispatched_at);
        attempt.boot = Some(entry.boot);
        attempt.enter(entry.outcome.map_or(Phase::Journalled, Phase::Ended), now);
        run.attempts.push(attempt);
    }
}

/// Marks every remaining controller step as lost, and returns the first such step.
pub(super) fn mark_controller_steps_lost(run: &mut Run, now: Time) -> Option<StepName> {
    let steps: Vec<_> = run.remaining().filter(|step| step.on == Side::Controller).cloned().collect();
    for step in &steps {
        let latest = run.latest(&step.name);
        if latest.is_some_and(|attempt| attempt.is_lost() || attempt.in_flight()) {
            continue;
        }
        let number = latest.map_or(0, |attempt| attempt.id.number).saturating_add(1);
        let id = AttemptId { run: run.id.clone(), step: step.name.clone(), number };
        let mut attempt =
            Attempt::new(id, run.pass.number, Executor::Controller(ControllerId::unknown()), step.timeout_ms, now);
        attempt.enter(Phase::Ended(Outcome::Lost), now);
        run.attempts.push(attempt);
    }
    steps.into_iter().next().map(|step| step.name)
}
