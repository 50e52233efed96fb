//! A ledger that is behind what really happened, as after a restore, and how it catches up.
//!
//! The node's journal tells of the node's steps. Nothing can tell of the controller's, so wherever a
//! pass may have gone unrecorded, each that was still to come is taken for lost.

use std::time::Duration;

use lastrites_protocol::message::{Checkpoint, Entry};
use lastrites_protocol::{AttemptId, Outcome, StepName};

use super::attempt::{Phase, Site};
use super::run::{Kind, State};
use super::{Attempt, ControllerId, NodeRuntime, Run, RunbookVersion, Scene, StopReason, news};
use crate::Time;
use crate::api::Reason;
use crate::runbook::{OnShutdown, Side};

/// Bounds on what a node's word can add to its ledger.
const COUNT_LIMIT: u32 = 1 << 30;
const ADOPTION_LIMIT: usize = 1000;

/// What a node knows of its teardown.
pub(super) struct Journal {
    pub(super) generation: u32,
    pub(super) entries: Vec<Entry>,
    /// None from an agent that keeps none.
    pub(super) checkpoint: Option<Checkpoint>,
}

/// A run that was open may have gone on since the backup.
pub(super) fn restored(runtime: &mut NodeRuntime, controller: &ControllerId, now: Time) {
    runtime.restored = true;
    for run in runtime.runs.iter_mut().filter(|run| run.is_open()) {
        for attempt in run.attempts.iter_mut().filter(|attempt| attempt.in_flight() && !attempt.is_on_node()) {
            attempt.enter(Phase::Ended(Outcome::Lost), now);
        }
        // Never a step that was not ordered, which somebody might then pass over.
        let lost = lose_controller_steps(run, controller, now);
        let step = lost.or_else(|| run.in_flight().next().map(|attempt| attempt.id.step.clone()));
        if run.is_active() {
            let stop = step.map_or(StopReason::Interrupted, |step| StopReason::Unknown { step, absent: false });
            run.set_state(State::Stopped(stop), now);
        }
    }
}

/// The node is told of each pass of its teardown: before the first step, if it is there.
pub(super) fn count_pass(runtime: &mut NodeRuntime) {
    let is_linked = runtime.link.is_some();
    let is_news = |run: &&mut Run| !run.pass.counted && (run.is_active() || run.pass.begun);
    if let Some(run) = runtime.teardown_mut().filter(|run| is_linked && is_news(run)) {
        run.pass.counted = true;
        runtime.teardown_passes = runtime.teardown_passes.saturating_add(1);
    }
}

pub(super) fn catch_up(runtime: &mut NodeRuntime, journal: Journal, definition: RunbookVersion, scene: &Scene<'_>) {
    let Journal { generation, entries: mut strays, checkpoint } = journal;
    follow_generation(runtime, generation.max(checkpoint.as_ref().map_or(0, |it| it.generation)), scene.now);
    let (generation, was_restored) = (runtime.generation, std::mem::take(&mut runtime.restored));
    strays.retain(|entry| entry.generation == Some(generation) && runtime.attempt(&entry.attempt).is_none());

    let passes = checkpoint
        .as_ref()
        .filter(|it| it.generation == generation)
        .map_or(0, |it| it.teardown_passes.min(COUNT_LIMIT));
    let missed_a_pass = passes > runtime.teardown_passes;
    runtime.teardown_passes = runtime.teardown_passes.max(passes);
    // With no checkpoint, nothing shows that a teardown which had stopped was not resumed.
    let cannot_tell = was_restored && checkpoint.is_none();
    let may_have_resumed = cannot_tell && runtime.teardown().is_some_and(|run| !run.attempts.is_empty());
    // A node that was powering off may have run its steps alone, with no controller to run any.
    let was_ordered = |entry: &Entry| {
        entry.reason != Reason::Shutdown.as_str() || (cannot_tell && definition.outline.on_shutdown == OnShutdown::All)
    };
    let is_the_nodes =
        |entry: &&Entry| definition.outline.step(&entry.attempt.step).is_none_or(|it| it.on == Side::Node);
    let went_further = missed_a_pass || may_have_resumed || strays.iter().filter(is_the_nodes).any(was_ordered);
    let has_controller_steps = definition.outline.steps.iter().any(|step| step.on == Side::Controller);

    if runtime.teardown().is_none() && (!strays.is_empty() || (went_further && has_controller_steps)) {
        // Never under the id that the node gave, which could be another node's run.
        let (id, kind) = (scene.facts.fresh_id.clone(), Kind::Teardown { generation });
        runtime.runs.push(Run::new(id, kind, definition, "the node".to_owned(), scene.now));
    }
    let Some(run) = runtime.teardown_mut().filter(|_| went_further || !strays.is_empty()) else { return };
    adopt(run, strays, scene.now);
    if went_further {
        lose_controller_steps(run, &ControllerId::unknown(), scene.now);
    }
    news::review(run, scene.now);
}

/// The ledger may have missed a revival.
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

/// Takes in steps that there is no record of ordering.
fn adopt(run: &mut Run, mut strays: Vec<Entry>, now: Time) {
    let room = ADOPTION_LIMIT.saturating_sub(run.attempts.iter().filter(|a| a.site == Site::Adopted).count());
    // The newest count most, since a step's last attempt decides.
    for entry in strays.drain(strays.len().saturating_sub(room)..) {
        let ordered_at = now.minus(Duration::from_secs(entry.age_secs));
        let timeout_ms = run.definition.outline.step(&entry.attempt.step).map_or(0, |step| step.timeout_ms);
        if !run.is_active() {
            run.reason = entry.reason.parse().unwrap_or(run.reason);
        }
        let mut attempt = Attempt::new(entry.attempt, run.pass.number, Site::Adopted, timeout_ms, ordered_at);
        attempt.boot = Some(entry.boot);
        attempt.enter(entry.outcome.map_or(Phase::Journalled, Phase::Ended), now);
        run.attempts.push(attempt);
    }
}

/// Returns the first of them.
pub(super) fn lose_controller_steps(run: &mut Run, controller: &ControllerId, now: Time) -> Option<StepName> {
    let steps: Vec<_> = run.remaining().filter(|step| step.on == Side::Controller).cloned().collect();
    for step in &steps {
        let latest = run.latest(&step.name);
        if latest.is_some_and(|attempt| attempt.is_lost() || attempt.in_flight()) {
            continue;
        }
        let number = latest.map_or(0, |attempt| attempt.id.number).saturating_add(1);
        let id = AttemptId { run: run.id.clone(), step: step.name.clone(), number };
        let mut attempt = Attempt::new(id, run.pass.number, Site::Controller(controller.clone()), step.timeout_ms, now);
        attempt.enter(Phase::Ended(Outcome::Lost), now);
        run.attempts.push(attempt);
    }
    steps.into_iter().next().map(|step| step.name)
}
