//! One node's link. It turns the node's messages into events for the engine, and changes in the store into
//! messages for the node.
//!
//! Every lookup uses this node's own runtime state, so no message can affect another node's runs.

mod notices;
mod pending_actions;
mod poweroff;
mod upgrades;

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use lastrites_model::api::Node;
use lastrites_model::machine::{self, Event, IdentityStatus, LinkEnd, LinkId, NodeEvent, UpgradePhase};
use lastrites_model::{NodeId, RunId, Time, excerpt};
use lastrites_protocol::message::{Assignment, Finished, Output, SyntaxChecked, ToAgent, ToController};
use lastrites_protocol::{AttemptId, Outcome};
use tokio::time::{Sleep, sleep};

use self::notices::AwaitedNotice;
use self::pending_actions::Sent;
use super::backpressure::Backpressure;
use super::handshake::{Capabilities, Handshake};
use super::wire::Wire;
use super::{Disconnect, Gateway};
use crate::context::Context;
use crate::engine::dispatch::{self, Launch};
use crate::engine::{self, Applied};
use crate::error::{Error, Result};
use crate::store::node_runtime::{self, StoredRuntime};
use crate::store::wakeup::{Subscription, Topic};
use crate::store::{Actor, Lock, Tx, nodes, output, runbooks};

const REASON_CHARS: usize = 1000;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

struct Link<'a> {
    context: &'a Context,
    backpressure: &'a Backpressure,
    node: NodeId,
    id: LinkId,
    from: IpAddr,
    can: Capabilities,
    /// Goes into the node's checkpoints. `None` if the agent does not store checkpoints.
    joined_at: Option<Time>,
    sent: Sent,
    /// The run that must end before the node powers off.
    poweroff_run: Option<(RunId, Subscription)>,
    notice: Option<Box<AwaitedNotice>>,
    /// Fires when an expected stop expires, which changes the assignment.
    expected_stop: Option<Pin<Box<Sleep>>>,
}

/// Serves the link until it ends, and then records that it has ended.
pub(super) async fn serve(gateway: &Gateway, handshake: Box<Handshake>, mut wire: Box<Wire>, from: IpAddr) {
    let Gateway { context, backpressure, .. } = gateway;
    let (node, id, sent) = (handshake.node.clone(), LinkId::random(), Sent::default());
    let mut link = Link {
        context,
        backpressure,
        node,
        id,
        from,
        can: handshake.can,
        joined_at: None,
        sent,
        poweroff_run: None,
        notice: None,
        expected_stop: None,
    };
    let Err(end) = link.run(handshake, &mut wire).await;
    let how = match end {
        Disconnect::Store(_) => LinkEnd::Dropped,
        _ if wire.is_silent() => LinkEnd::Silent,
        _ => LinkEnd::Closed,
    };
    match &end {
        Disconnect::Upgrading => Box::pin(wire.close()).await,
        _ => drop(wire),
    }
    match end {
        Disconnect::Store(error) => context.report_link_error(&error),
        end => tracing::info!("disconnected: {end}"),
    }
    // Retry forever: if the store still showed this link, every teardown of the node would wait for it.
    while let Err(error) = Box::pin(link.record_close(how)).await {
        context.report_link_error(&error);
        sleep(RETRY_PAUSE).await;
    }
}

impl<'a> Link<'a> {
    /// The inner futures are boxed. Otherwise each idle link would use as much memory as the largest of them.
    async fn run(&mut self, handshake: Box<Handshake>, wire: &mut Wire) -> Result<Infallible, Disconnect> {
        let mut pending_actions = self.context.store.subscribe([Topic::PendingActions(self.node.clone())]);
        let mut assignment = Box::pin(self.open(handshake, wire)).await?;
        loop {
            tokio::select! {
                message = wire.receive() => Box::pin(self.handle_message(message?, wire)).await?,
                _ = pending_actions.next() => Box::pin(self.run_pending_actions(wire)).await?,
                Some(_) = OptionFuture::from(self.poweroff_run.as_mut().map(|(_, changes)| changes.next())) => {
                    Box::pin(self.release_poweroff(wire)).await?;
                }
                Some(_) = OptionFuture::from(self.notice.as_mut().map(|notice| notice.changes.next())) => {
                    Box::pin(self.report_notice_end(wire)).await?;
                }
                _ = assignment.next() => assignment = Box::pin(self.assign(wire)).await?,
                Some(()) = OptionFuture::from(self.expected_stop.as_mut()) => {
                    assignment = Box::pin(self.assign(wire)).await?;
                }
            }
        }
    }

    /// Records the new link and sends the first messages. Returns a subscription to changes of the node's
    /// assignment.
    async fn open(&mut self, handshake: Box<Handshake>, wire: &mut Wire) -> Result<Subscription, Disconnect> {
        let (applied, is_installing) = self.backpressure.in_store(self.record_open(*handshake)).await?;
        self.context.metrics.links_opened.inc();
        tracing::info!("connected");
        if is_installing || (self.joined_at.is_some() && self.sent.checkpoint.is_none()) {
            self.run_pending_actions(wire).await?;
        }
        let assignment = self.assign(wire).await?;
        launch(wire, applied).await.map(|()| assignment)
    }

    /// Also returns whether the node has yet to report the result of an upgrade.
    async fn record_open(&mut self, handshake: Handshake) -> Result<(Applied, bool), Disconnect> {
        let Handshake { replaces, release, mut report, history, listening_since, .. } = handshake;
        let (mut tx, mut stored) = self.load(Lock::on(&self.node), None).await?;
        // This link settles whether other nodes are this host.
        if stored.identity != IdentityStatus::Unique {
            drop(tx);
            (tx, stored) = self.load(Lock::Fleet, None).await?;
        }
        let known = Some(stored.record()?).filter(|known| !known.forgotten);
        // Do not replace a link that was established after the challenge, because it may be alive.
        let unchallenged = stored.link().is_some_and(|link| Some(link) != replaces.as_ref());
        let (Some(known), false) = (known, unchallenged) else { return Err(Disconnect::Replaced) };

        nodes::describe(&mut tx, &known.node, &release, &report.host)?;
        if stored.identity != IdentityStatus::Unique {
            nodes::clear_possible_rejoin(&mut tx, &self.node).await?;
        }
        report.entries.iter_mut().filter_map(|entry| entry.outcome.as_mut()).for_each(trim);
        self.joined_at = history.is_some().then_some(known.node.joined_at);
        self.sent.checkpoint = history.and_then(|history| history.checkpoint);
        let new_link = machine::NewLink {
            link: self.id.clone(),
            controller: self.context.id.clone(),
            listening_since,
            report,
            checkpoint: self.sent.checkpoint.clone(),
            checks_syntax: self.can.check_syntax,
            definition: runbooks::definition(&mut tx, &known.node.namespace, &known.node.runbook).await?,
        };
        let is_installing = stored.runtime.upgrade().is_some_and(|it| matches!(it.phase, UpgradePhase::Installing(_)));
        let applied = engine::apply_to(&mut tx, stored, Event::Linked(Box::new(new_link))).await?;
        tx.commit().await?;
        Ok((applied, is_installing))
    }

    async fn record_close(&self, how: LinkEnd) -> Result<()> {
        let (tx, stored) = self.load(Lock::on(&self.node), None).await?;
        if stored.link() == Some(&self.id) {
            self.commit(tx, stored, NodeEvent::LinkLost(how)).await.map(drop)
        } else {
            tx.rollback().await
        }
    }

    /// Sends the node its assignment. Returns a subscription to changes of the assignment.
    async fn assign(&mut self, wire: &mut Wire) -> Result<Subscription, Disconnect> {
        let store = &self.context.store;
        loop {
            let known = nodes::get(&mut store.look_up().await?, &self.node).await?.ok_or(Disconnect::Replaced)?;
            let runbook = known.node.runbook.clone();
            let edits = Topic::Runbook(known.node.namespace.clone(), runbook.clone());
            let changes = store.subscribe([Topic::Assignment(self.node.clone()), edits]);
            let left = known.node.stop_expected_for(store.now());
            let (assignment, node) = assignment(self.context, &self.node, self.can).await?;
            if assignment.runbook == runbook.as_str() && node.stop_expected_until == known.node.stop_expected_until {
                self.expected_stop = left.map(|left| Box::pin(sleep(left)));
                wire.send(&ToAgent::Assignment(assignment)).await?;
                return Ok(changes);
            }
        }
    }

    async fn handle_message(&mut self, message: ToController, wire: &mut Wire) -> Result<(), Disconnect> {
        match message {
            ToController::Pong(number) => {
                let Some((_, challenge)) = self.sent.ping.take_if(|(sent, _)| *sent == number) else { return Ok(()) };
                let (mut tx, stored) = self.begin(None).await?;
                if let Some(challenge) = challenge {
                    node_runtime::answer_challenge(&mut tx, &self.node, &self.id, challenge).await?;
                }
                launch(wire, self.commit(tx, stored, NodeEvent::Pong).await?).await
            }
            ToController::SyntaxChecked(SyntaxChecked { number, errors }) => {
                let requested = self.sent.syntax_checks.iter().find(|(sent, _)| *sent == number);
                let Some((_, pass)) = requested.cloned() else { return Ok(()) };
                let errors = errors.into_iter().map(|(step, why)| (step, excerpt(&why, REASON_CHARS))).collect();
                let (tx, stored) = self.begin(None).await?;
                launch(wire, self.commit(tx, stored, NodeEvent::SyntaxChecked(pass, errors)).await?).await
            }
            ToController::Started(id) => self.acknowledge(NodeEvent::Started(id.clone()), id, wire).await,
            ToController::GoingDown(id) => self.acknowledge(NodeEvent::GoingDown(id.clone()), id, wire).await,
            ToController::Output(output) => self.save_output(output).await,
            ToController::Finished(Finished { attempt, mut outcome }) => {
                trim(&mut outcome);
                let (tx, stored) = self.begin(Some(&attempt)).await?;
                launch(wire, self.commit(tx, stored, NodeEvent::Finished(attempt.clone(), outcome)).await?).await?;
                wire.send(&ToAgent::Recorded(attempt)).await
            }
            ToController::ShuttingDown(()) => self.begin_shutdown(wire).await,
            ToController::Notice(notice) => self.record_notice(notice, wire).await,
            ToController::CloudGroup(group) => self.record_cloud_group(group).await,
            ToController::FetchAgent(request) => self.send_agent_chunk(request, wire).await,
            ToController::UpgradeReady(staged) => self.decide_upgrade(staged, wire).await,
            ToController::UpgradeEnded((id, outcome)) => self.end_upgrade(id, outcome, wire).await,
            ToController::Unsupported(kind) => {
                tracing::warn!("the agent does not support frames of kind {kind}: upgrade the agent");
                Ok(())
            }
            ToController::Hello(_)
            | ToController::Introduce(_)
            | ToController::History(_)
            | ToController::Join(_)
            | ToController::Trial(())
            | ToController::Report(_) => Err(Disconnect::Misbehaved("repeated a handshake message")),
        }
    }

    /// Records the event. If the step may break the link, the node waits for `Proceed`, which confirms that the
    /// event is in the store.
    async fn acknowledge(&self, event: NodeEvent, id: AttemptId, wire: &mut Wire) -> Result<(), Disconnect> {
        let (tx, stored) = self.begin(None).await?;
        let held = stored.runtime.attempt(&id).is_some_and(|(_, attempt)| attempt.expects_disconnect());
        let applied = self.commit(tx, stored, event).await?;
        if held {
            wire.send(&ToAgent::Proceed(id)).await?;
        }
        launch(wire, applied).await
    }

    async fn save_output(&self, output: Output) -> Result<(), Disconnect> {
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

    /// Starts a transaction as the node. Fails if this is no longer the node's link.
    async fn begin(&self, about: Option<&AttemptId>) -> Result<(Tx<'a>, StoredRuntime), Disconnect> {
        self.begin_under(Lock::on(&self.node), about).await
    }

    async fn begin_under(&self, lock: Lock, about: Option<&AttemptId>) -> Result<(Tx<'a>, StoredRuntime), Disconnect> {
        let (tx, stored) = self.load(lock, about).await?;
        if stored.link() == Some(&self.id) { Ok((tx, stored)) } else { Err(Disconnect::Replaced) }
    }

    async fn load(&self, lock: Lock, about: Option<&AttemptId>) -> Result<(Tx<'a>, StoredRuntime)> {
        let mut tx = self.context.store.begin(lock, Actor::Node(self.node.clone(), self.from)).await?;
        let stored = engine::load(&mut tx, &self.node, about.map(|attempt| &attempt.run), None).await?;
        Ok((tx, stored))
    }

    async fn commit(&self, mut tx: Tx<'_>, stored: StoredRuntime, event: NodeEvent) -> Result<Applied> {
        match engine::apply_to(&mut tx, stored, Event::FromNode(self.id.clone(), event)).await {
            Ok(applied) => tx.commit().await.map(|()| applied),
            // The node may act on a refusal, so what that is based on must be on disk.
            Err(refusal @ Error::Refused(_)) => tx.rollback().await.and(Err(refusal)),
            Err(error) => Err(error),
        }
    }
}

/// Leaves out the addresses that the agent cannot even parse. It keeps the one that it is connected to.
pub(super) async fn assignment(context: &Context, node: &NodeId, can: Capabilities) -> Result<(Assignment, Node)> {
    let (mut assignment, node) = dispatch::assignment(&mut context.store.look_up().await?, context, node).await?;
    assignment.addresses.retain(|address| address.is_direct() || can.use_websocket);
    Ok((assignment, node))
}

/// Sends the start request, if there is one. If that fails, the link ends, and the report on the next link shows
/// whether the request arrived.
async fn launch(wire: &mut Wire, applied: Applied) -> Result<(), Disconnect> {
    match applied.launch {
        Some(Launch::Node(request)) => wire.send(&ToAgent::Start(*request)).await,
        Some(Launch::Controller(step)) => {
            Err(Error::Corrupt(format!("the controller step {} was dispatched on a link", step.attempt)).into())
        }
        None => Ok(()),
    }
}

/// Shortens and escapes the node's text, which goes into messages and the store.
fn trim(outcome: &mut Outcome) {
    if let Outcome::NotStarted(why) | Outcome::Failed(why) = outcome {
        *why = excerpt(why, REASON_CHARS);
    }
}
