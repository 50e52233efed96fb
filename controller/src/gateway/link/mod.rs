//! One node's link: turns what the node says into events, and what the store says into frames.
//!
//! Everything is looked up in this node's own ledger, so no frame can touch another node's runs.

mod pending_actions;
mod poweroff;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use lastrites_model::machine::{self, Event, IdentityStatus, LinkEnd, LinkId, NodeEvent};
use lastrites_model::{NodeId, RunId, Time, excerpt};
use lastrites_protocol::message::{Finished, Output, SyntaxChecked, ToAgent, ToController};
use lastrites_protocol::{AttemptId, Outcome};
use tokio::time::{Sleep, sleep};

use self::pending_actions::Sent;
use super::End;
use super::greeting::Arrival;
use super::wire::Wire;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::fleet::engine::{self, Applied};
use crate::fleet::orders::{self, Launch};
use crate::store::node_runtime::{self, Stored};
use crate::store::{Actor, Tx, nodes, output, runbooks};
use crate::wake::{Subscription, Topic};

const REASON_CHARS: usize = 1000;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

struct Link<'a> {
    context: &'a Context,
    node: NodeId,
    id: LinkId,
    from: IpAddr,
    /// For its checkpoints. None if it keeps none.
    joined_at: Option<Time>,
    sent: Sent,
    /// The run that the node is waiting for before it powers off.
    last_run: Option<(RunId, Subscription)>,
    /// Ends when a stop is no longer expected, which changes the assignment.
    expected_stop: Option<Pin<Box<Sleep>>>,
}

pub(super) async fn serve(context: &Context, arrival: Box<Arrival>, mut wire: Box<Wire>, peer: SocketAddr) {
    let (node, id) = (arrival.node.clone(), LinkId::random());
    let (from, sent) = (peer.ip(), Sent::default());
    let mut link = Link { context, node, id, from, joined_at: None, sent, last_run: None, expected_stop: None };
    let Err(end) = link.run(arrival, &mut wire, peer).await;
    let how = match end {
        End::Store(_) => LinkEnd::Dropped,
        _ if wire.is_silent() => LinkEnd::Silent,
        _ => LinkEnd::Closed,
    };
    drop(wire);
    match end {
        End::Store(error) => context.report_turning_away(&error),
        end => tracing::info!(node = %link.node, %peer, "disconnected: {end}"),
    }
    // A link that stays on record would make every teardown wait for it.
    while let Err(error) = Box::pin(link.record_loss(how)).await {
        context.report_turning_away(&error);
        sleep(RETRY_PAUSE).await;
    }
}

impl<'a> Link<'a> {
    async fn run(&mut self, arrival: Box<Arrival>, wire: &mut Wire, peer: SocketAddr) -> Result<Infallible, End> {
        let mut pending_actions = self.context.store.subscribe([Topic::PendingActions(self.node.clone())]);
        let mut assignment = Box::pin(self.arrive(arrival, wire, peer)).await?;
        loop {
            tokio::select! {
                message = wire.receive() => Box::pin(self.hear(message?, wire)).await?,
                _ = pending_actions.next() => Box::pin(self.run_pending_actions(wire)).await?,
                Some(_) = OptionFuture::from(self.last_run.as_mut().map(|(_, changes)| changes.next())) => {
                    Box::pin(self.see_off(wire)).await?;
                }
                _ = assignment.next() => assignment = Box::pin(self.assign(wire)).await?,
                Some(()) = OptionFuture::from(self.expected_stop.as_mut()) => {
                    assignment = Box::pin(self.assign(wire)).await?;
                }
            }
        }
    }

    /// Returns a subscription to changes of the node's assignment.
    async fn arrive(&mut self, arrival: Box<Arrival>, wire: &mut Wire, peer: SocketAddr) -> Result<Subscription, End> {
        let applied = self.record_arrival(*arrival).await?;
        self.context.metrics.links_opened.inc();
        tracing::info!(node = %self.node, %peer, "connected");
        if self.joined_at.is_some() && self.sent.checkpoint.is_none() {
            self.run_pending_actions(wire).await?;
        }
        let assignment = self.assign(wire).await?;
        launch(wire, applied).await.map(|()| assignment)
    }

    async fn record_arrival(&mut self, arrival: Arrival) -> Result<Applied, End> {
        let Arrival { replaces, release, mut report, history, checks_syntax, listening_since, .. } = arrival;
        let mut tx = self.context.store.begin(Actor::Node(self.node.clone(), self.from)).await?;
        let stored = node_runtime::load(&mut tx, &self.node).await?;
        let known = nodes::get(&mut tx, &self.node).await?.filter(|known| !known.forgotten);
        // A link that has come since the challenge has not been shown to be dead.
        let unchallenged = stored.link().is_some_and(|link| Some(link) != replaces.as_ref());
        let (Some(known), false) = (known, unchallenged) else { return Err(End::Replaced) };

        nodes::describe(&mut tx, &self.node, &release, &report.host).await?;
        if stored.identity != IdentityStatus::Unique {
            nodes::end_doubt(&mut tx, &self.node).await?;
        }
        report.entries.iter_mut().filter_map(|entry| entry.outcome.as_mut()).for_each(trim);
        self.joined_at = history.is_some().then_some(known.node.joined_at);
        self.sent.checkpoint = history.and_then(|history| history.checkpoint);
        let arrival = machine::NewLink {
            link: self.id.clone(),
            controller: self.context.id.clone(),
            listening_since,
            report,
            checkpoint: self.sent.checkpoint.clone(),
            checks_syntax,
            definition: runbooks::definition(&mut tx, &known.node.runbook).await?,
        };
        let applied = engine::apply_to(&mut tx, stored, Event::Linked(Box::new(arrival))).await?;
        tx.commit().await?;
        Ok(applied)
    }

    async fn record_loss(&self, how: LinkEnd) -> Result<()> {
        let mut tx = self.context.store.begin(Actor::Node(self.node.clone(), self.from)).await?;
        let stored = node_runtime::load(&mut tx, &self.node).await?;
        if stored.link() == Some(&self.id) {
            self.commit(tx, stored, NodeEvent::LinkLost(how)).await.map(drop)
        } else {
            tx.undo().await
        }
    }

    /// Sends the node its assignment, and returns a subscription to changes of it.
    async fn assign(&mut self, wire: &mut Wire) -> Result<Subscription, End> {
        let store = &self.context.store;
        loop {
            let known = nodes::get(&mut store.read().await?, &self.node).await?.ok_or(End::Replaced)?;
            let runbook = known.node.runbook.clone();
            let changes = store.subscribe([Topic::Assignment(self.node.clone()), Topic::Runbook(runbook.clone())]);
            let left = known.node.stop_expected_for(store.now());
            let (assignment, node) = orders::assignment(&mut store.read().await?, self.context, &self.node).await?;
            if assignment.runbook == runbook.as_str() && node.stop_expected_until == known.node.stop_expected_until {
                self.expected_stop = left.map(|left| Box::pin(sleep(left)));
                wire.send(&ToAgent::Assignment(assignment)).await?;
                return Ok(changes);
            }
        }
    }

    async fn hear(&mut self, message: ToController, wire: &mut Wire) -> Result<(), End> {
        match message {
            ToController::Pong(number) => {
                let Some((_, challenge)) = self.sent.ping.take_if(|(sent, _)| *sent == number) else { return Ok(()) };
                let (mut tx, stored) = self.begin(None).await?;
                if let Some(challenge) = challenge {
                    node_runtime::answer(&mut tx, &self.node, &self.id, challenge).await?;
                }
                launch(wire, self.commit(tx, stored, NodeEvent::Answered).await?).await
            }
            ToController::SyntaxChecked(SyntaxChecked { number, errors }) => {
                let asked = self.sent.syntax_checks.iter().find(|(sent, _)| *sent == number);
                let Some((_, pass)) = asked.cloned() else { return Ok(()) };
                let errors = errors.into_iter().map(|(step, why)| (step, excerpt(&why, REASON_CHARS))).collect();
                let (tx, stored) = self.begin(None).await?;
                launch(wire, self.commit(tx, stored, NodeEvent::SyntaxChecked(pass, errors)).await?).await
            }
            ToController::Started(id) => self.acknowledge(NodeEvent::Started(id.clone()), id, wire).await,
            ToController::GoingDown(id) => self.acknowledge(NodeEvent::GoingDown(id.clone()), id, wire).await,
            ToController::Output(output) => self.keep(&output).await,
            ToController::Finished(Finished { attempt, mut outcome }) => {
                trim(&mut outcome);
                let (tx, stored) = self.begin(Some(&attempt)).await?;
                launch(wire, self.commit(tx, stored, NodeEvent::Finished(attempt.clone(), outcome)).await?).await?;
                wire.send(&ToAgent::Recorded(attempt)).await
            }
            ToController::ShuttingDown(()) => self.begin_shutdown(wire).await,
            ToController::Unsupported(kind) => {
                tracing::warn!(node = %self.node, "the agent does not know frames of kind {kind}");
                Ok(())
            }
            ToController::Hello(_)
            | ToController::Introduce(_)
            | ToController::History(_)
            | ToController::Join(_)
            | ToController::Report(_) => Err(End::Misbehaved("greeted twice")),
        }
    }

    /// The node holds back what may cut the link until it knows that the news is in the store.
    async fn acknowledge(&self, news: NodeEvent, id: AttemptId, wire: &mut Wire) -> Result<(), End> {
        let (tx, stored) = self.begin(None).await?;
        let held = stored.runtime.attempt(&id).is_some_and(|(_, attempt)| attempt.expects_disconnect());
        let applied = self.commit(tx, stored, news).await?;
        if held {
            wire.send(&ToAgent::Proceed(id)).await?;
        }
        launch(wire, applied).await
    }

    async fn keep(&self, output: &Output) -> Result<(), End> {
        let (mut tx, stored) = self.begin(Some(&output.attempt)).await?;
        let own = stored
            .runtime
            .attempt(&output.attempt)
            .filter(|(_, attempt)| attempt.is_on_node() && attempt.is_unresolved());
        if let Some((run, _)) = own {
            output::append(&mut tx, run.id(), output).await?;
        }
        Ok(tx.commit().await?)
    }

    /// A change on the node's behalf, if this is still its link.
    async fn begin(&self, about: Option<&AttemptId>) -> Result<(Tx<'a>, Stored), End> {
        let mut tx = self.context.store.begin(Actor::Node(self.node.clone(), self.from)).await?;
        let stored = engine::load(&mut tx, &self.node, about.map(|attempt| &attempt.run), None).await?;
        if stored.link() == Some(&self.id) { Ok((tx, stored)) } else { Err(End::Replaced) }
    }

    async fn commit(&self, mut tx: Tx<'_>, stored: Stored, news: NodeEvent) -> Result<Applied> {
        let applied = engine::apply_to(&mut tx, stored, Event::FromNode(self.id.clone(), news)).await?;
        tx.commit().await?;
        Ok(applied)
    }
}

/// If this fails the link ends, and the next link's report shows whether the order arrived.
async fn launch(wire: &mut Wire, applied: Applied) -> Result<(), End> {
    match applied.launch {
        Some(Launch::Node(order)) => wire.send(&ToAgent::Start(*order)).await,
        Some(Launch::Controller(step)) => Err(Error::Corrupt(format!("{} was ordered on a link", step.attempt)).into()),
        None => Ok(()),
    }
}

/// A node's own words go into messages and the store.
fn trim(outcome: &mut Outcome) {
    if let Outcome::NotStarted(why) | Outcome::Failed(why) = outcome {
        *why = excerpt(why, REASON_CHARS);
    }
}
