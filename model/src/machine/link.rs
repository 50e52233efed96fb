//! Handles a node connecting and disconnecting, and decides what a disconnect proves about a running step.

use std::time::Duration;

use lastrites_protocol::message::{Checkpoint, Report};
use lastrites_protocol::{JournalId, Outcome};

use super::attempt::{Executor, Phase};
use super::{Attempt, Context, ControllerId, Facts, Link, LinkId, NodeRuntime, Run, RunbookVersion, progress, restore};
use crate::{Monotonic, Time};

/// During a poweroff, the agent stops and another agent process starts to tear the node down. Wait this long
/// for that process, because it may know more about the running step.
const RETURN_GRACE: Duration = Duration::from_secs(3);
const JOURNALS_KEPT: usize = 8;

/// What the controller knows about a link when the handshake is complete.
#[derive(Debug, Clone)]
pub struct NewLink {
    pub link: LinkId,
    pub controller: ControllerId,
    /// The controller's [`Listening::since`](super::Listening) when the node connected.
    pub listening_since: Monotonic,
    pub report: Report,
    pub checkpoint: Option<Checkpoint>,
    pub checks_syntax: bool,
    /// The node's runbook, in case the node reports a teardown that the store has no record of.
    pub definition: RunbookVersion,
}

/// How a link ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkEnd {
    /// The agent, or something on the network path, closed the connection.
    Closed,
    /// The keepalive timed out: nothing arrived, not even a close.
    Silent,
    /// The controller closed the connection because of its own error.
    Dropped,
}

pub(super) fn connected(runtime: &mut NodeRuntime, new_link: NewLink, context: &Context<'_>) {
    let NewLink { link: id, controller, listening_since, report, checkpoint, checks_syntax, definition } = new_link;
    progress::apply_report(runtime, &report, context.now);
    let Report { boot, journal, generation, entries, .. } = report;
    restore::catch_up(runtime, restore::Journal { generation, entries, checkpoint }, definition, context);
    record_journal(runtime, journal);
    runtime.link = Some(Link { id, controller, since: context.now });
    (runtime.reconnect_by, runtime.listening_since_at_link) = (None, Some(listening_since));
    (runtime.boot, runtime.checks_syntax) = (Some(boot), checks_syntax);
}

fn record_journal(runtime: &mut NodeRuntime, journal: JournalId) {
    let earlier = &mut runtime.earlier_journals;
    earlier.extend(runtime.journal.take());
    earlier.retain(|known| *known != journal);
    earlier.drain(..earlier.len().saturating_sub(JOURNALS_KEPT));
    runtime.journal = Some(journal);
}

/// A node that is connecting is alive, so silence on its old link is not evidence. The old link may take a full
/// keepalive timeout to end, and the node then has to connect once more.
pub(super) fn connecting(runtime: &mut NodeRuntime, facts: &Facts) {
    runtime.reconnect_by = Some(facts.clocks.monotonic + facts.listening.reconnect_period * 2);
}

pub(super) fn lost(runtime: &mut NodeRuntime, end: LinkEnd, Context { facts, now }: &Context<'_>) {
    let in_reconnect_period = runtime.reconnect_period_until(facts).is_some_and(|until| facts.clocks.monotonic < until);
    let caused_by_controller = in_reconnect_period || end == LinkEnd::Dropped;
    if caused_by_controller {
        runtime.reconnect_by = Some(facts.clocks.monotonic + facts.listening.reconnect_period);
    }
    unlink(runtime, |_| *now + RETURN_GRACE);
    if end == LinkEnd::Silent && !caused_by_controller {
        let assumable = runtime.runs.iter().flat_map(Run::in_flight).filter(|attempt| attempt.may_be_assumed());
        for id in assumable.map(|attempt| attempt.id.clone()).collect::<Vec<_>>() {
            progress::update(runtime, &id, *now, |attempt| attempt.enter(Phase::Assumed, *now));
        }
    }
}

pub(super) fn controller_died(
    runtime: &mut NodeRuntime,
    controller: &ControllerId,
    Context { facts, now }: &Context<'_>,
) {
    let period = facts.listening.reconnect_period;
    // Restart the waits: while no controller was running, even a healthy node could not reconnect.
    let new_deadline = |run: &Run| *now + period.max(Duration::from_millis(run.pass.wait_ms));
    if !runtime.is_linked_elsewhere(controller) {
        if runtime.link.is_some() || runtime.reconnect_by.is_some() {
            runtime.reconnect_by = Some(facts.clocks.monotonic + period);
        }
        unlink(runtime, new_deadline);
        for run in runtime.runs.iter_mut().filter(|run| run.is_active()) {
            run.pass.deadline = Some(new_deadline(run));
        }
    }
    let ran_there =
        |attempt: &&mut Attempt| attempt.in_flight() && attempt.executor == Executor::Controller(controller.clone());
    for attempt in runtime.runs.iter_mut().flat_map(|run| &mut run.attempts).filter(ran_there) {
        attempt.enter(Phase::Ended(Outcome::Lost), *now);
    }
}

/// A node that has not connected during a full reconnect period with no outage is really offline.
pub(super) fn end_reconnect_period(runtime: &mut NodeRuntime, facts: &Facts) {
    if runtime.reconnect_period_until(facts).is_some_and(|until| until <= facts.clocks.monotonic) {
        runtime.reconnect_by = None;
    }
}

/// Clears the link. An attempt during which the node reported a system shutdown is assumed done at `assume_at`.
fn unlink(runtime: &mut NodeRuntime, assume_at: impl Fn(&Run) -> Time) {
    runtime.link = None;
    for run in &mut runtime.runs {
        let at = assume_at(run);
        for attempt in run.attempts.iter_mut().filter(|attempt| attempt.in_flight()) {
            attempt.assume_at = (attempt.going_down && attempt.may_be_assumed()).then_some(at);
        }
    }
}
