//! A node's link coming and going, and what that does and does not prove.

use std::time::Duration;

use lastrites_protocol::message::{Checkpoint, Report};
use lastrites_protocol::{JournalId, Outcome};

use super::attempt::{Phase, Site};
use super::{Attempt, ControllerId, Facts, Link, LinkId, NodeRuntime, Run, RunbookVersion, Scene, news, restore};
use crate::{Monotonic, Time};

/// How long an agent that was stopped by a poweroff has to be replaced by the one that tears the
/// node down, which may know more of the step.
const RETURN_GRACE: Duration = Duration::from_secs(3);
const JOURNALS_KEPT: usize = 8;

#[derive(Debug, Clone)]
pub struct NewLink {
    pub link: LinkId,
    pub controller: ControllerId,
    /// The controller's [`Listening::since`](super::Listening) when the node dialled.
    pub listening_since: Monotonic,
    pub report: Report,
    pub checkpoint: Option<Checkpoint>,
    pub checks_syntax: bool,
    /// The node's runbook, for a teardown that only the node knows of.
    pub definition: RunbookVersion,
}

/// How a link ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkEnd {
    /// By the agent, or by something on the way.
    Closed,
    /// Nothing came for a full keepalive period, not even its end.
    Silent,
    /// By the controller, for trouble of its own.
    Dropped,
}

pub(super) fn came_up(runtime: &mut NodeRuntime, arrival: NewLink, scene: &Scene<'_>) {
    let NewLink { link: id, controller, listening_since, report, checkpoint, checks_syntax, definition } = arrival;
    news::reported(runtime, &report, scene.now);
    let Report { boot, journal, generation, entries, .. } = report;
    restore::catch_up(runtime, restore::Journal { generation, entries, checkpoint }, definition, scene);
    note_journal(runtime, journal);
    runtime.link = Some(Link { id, controller, since: scene.now });
    (runtime.reconnect_by, runtime.linked_while) = (None, Some(listening_since));
    (runtime.boot, runtime.checks_syntax) = (Some(boot), checks_syntax);
}

fn note_journal(runtime: &mut NodeRuntime, journal: JournalId) {
    let earlier = &mut runtime.earlier_journals;
    earlier.extend(runtime.journal.take());
    earlier.retain(|known| *known != journal);
    earlier.drain(..earlier.len().saturating_sub(JOURNALS_KEPT));
    runtime.journal = Some(journal);
}

/// Whoever dials is alive, so the silence of the link on record is no evidence. That link may take a
/// keepalive period to time out, and then the node has to dial once more.
pub(super) fn dialled(runtime: &mut NodeRuntime, facts: &Facts) {
    runtime.reconnect_by = Some(facts.clocks.monotonic + facts.listening.reconnect_period * 2);
}

pub(super) fn lost(runtime: &mut NodeRuntime, end: LinkEnd, Scene { facts, now }: &Scene<'_>) {
    let is_excused = runtime.excused_until(facts).is_some_and(|until| facts.clocks.monotonic < until);
    let is_the_controllers = is_excused || end == LinkEnd::Dropped;
    if is_the_controllers {
        runtime.reconnect_by = Some(facts.clocks.monotonic + facts.listening.reconnect_period);
    }
    unlink(runtime, |_| *now + RETURN_GRACE);
    if end == LinkEnd::Silent && !is_the_controllers {
        let cut = runtime.runs.iter().flat_map(Run::in_flight).filter(|attempt| attempt.may_be_assumed());
        for id in cut.map(|attempt| attempt.id.clone()).collect::<Vec<_>>() {
            news::update(runtime, &id, *now, |attempt| attempt.enter(Phase::Assumed, *now));
        }
    }
}

pub(super) fn controller_gone(runtime: &mut NodeRuntime, controller: &ControllerId, Scene { facts, now }: &Scene<'_>) {
    let period = facts.listening.reconnect_period;
    // While no controller answered, the node could not have come back however well it was.
    let patience = |run: &Run| *now + period.max(Duration::from_millis(run.pass.wait_ms));
    if !runtime.is_linked_elsewhere(controller) {
        if runtime.link.is_some() || runtime.reconnect_by.is_some() {
            runtime.reconnect_by = Some(facts.clocks.monotonic + period);
        }
        unlink(runtime, patience);
        for run in runtime.runs.iter_mut().filter(|run| run.is_active()) {
            run.pass.deadline = Some(patience(run));
        }
    }
    let ran_there =
        |attempt: &&mut Attempt| attempt.in_flight() && attempt.site == Site::Controller(controller.clone());
    for attempt in runtime.runs.iter_mut().flat_map(|run| &mut run.attempts).filter(ran_there) {
        attempt.enter(Phase::Ended(Outcome::Lost), *now);
    }
}

/// A node that has not dialled a controller which was listening all the while is away of itself.
pub(super) fn end_reconnect_period(runtime: &mut NodeRuntime, facts: &Facts) {
    if runtime.excused_until(facts).is_some_and(|until| until <= facts.clocks.monotonic) {
        runtime.reconnect_by = None;
    }
}

/// A step that its node said was taking the system down is assumed done at `assume_at`.
fn unlink(runtime: &mut NodeRuntime, assume_at: impl Fn(&Run) -> Time) {
    runtime.link = None;
    for run in &mut runtime.runs {
        let at = assume_at(run);
        for attempt in run.attempts.iter_mut().filter(|attempt| attempt.in_flight()) {
            attempt.assume_at = (attempt.going_down && attempt.may_be_assumed()).then_some(at);
        }
    }
}
