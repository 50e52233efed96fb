//! Handles a second connection with a connected node's key. It is either a reconnect or a clone of the host. To
//! find out which, the controller challenges the existing link to reply.

use std::net::IpAddr;
use std::time::Duration;

use lastrites_model::NodeId;
use lastrites_model::machine::{Event, LinkId};
use lastrites_protocol::message::{History, RefusalCause, ToAgent, ToController};
use tokio::time::{Instant, timeout_at};

use super::Disconnect;
use super::wire::Wire;
use crate::context::Context;
use crate::engine;
use crate::error::Result;
use crate::network::pending_handshakes::HandshakePermit;
use crate::service::joining::Rejected;
use crate::store::node_runtime::{self, StoredRuntime};
use crate::store::wakeup::Topic;
use crate::store::{Actor, Lock};

/// How long the existing link has to reply.
const CHALLENGE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(PartialEq, Eq)]
enum ChallengeResult {
    Answered,
    TimedOut,
    Closed,
}

/// Refuses the new connection if it is a clone. Otherwise returns the existing link that it may replace, if there
/// is one.
pub(super) async fn replaceable_link(
    context: &Context,
    node: &NodeId,
    history: Option<&History>,
    wire: &mut Wire,
    from: IpAddr,
    permit: &mut HandshakePermit,
) -> Result<Option<LinkId>, Disconnect> {
    let (stored, result) = permit.without_aging(challenge_on_connecting(context, node, from)).await?;
    let refuse = |cause, message| Err(Rejected::new(&stored.namespace, cause, message).into());
    match result {
        ChallengeResult::Answered => {
            if history.is_some_and(|history| stored.runtime.may_be_original(history)) {
                require_reply(wire, permit).await?;
                let mut tx = context.store.begin(Lock::on(node), Actor::Node(node.clone(), from)).await?;
                engine::apply(&mut tx, node, Event::Disputed).await?;
                tx.audit(
                    &stored.namespace,
                    Some(node),
                    format!("{} was found to be two hosts, either of which may be the copy", stored.node_ref()),
                );
                tx.commit().await?;
            }
            let message = format!("{node} is connected from another host with this key, so this host is a copy");
            refuse(RefusalCause::Clone, message)
        }
        // A host that has rebooted resets its old connection. A host that is only paused or slow keeps it open.
        ChallengeResult::TimedOut if history.is_some_and(|history| Some(&history.boot) != stored.runtime.boot()) => {
            refuse(RefusalCause::Other, format!("{node} has a link from another boot, which has not timed out yet"))
        }
        ChallengeResult::TimedOut | ChallengeResult::Closed => Ok(stored.link().cloned()),
    }
}

async fn challenge_on_connecting(
    context: &Context,
    node: &NodeId,
    from: IpAddr,
) -> Result<(StoredRuntime, ChallengeResult)> {
    let stored = node_runtime::load(&mut context.store.look_up().await?, node).await?;
    if stored.link().is_some() {
        let mut tx = context.store.begin(Lock::on(node), Actor::Node(node.clone(), from)).await?;
        engine::apply(&mut tx, node, Event::Connecting).await?;
        tx.commit().await?;
    }
    let result = challenge(context, &stored, from).await?;
    Ok((stored, result))
}

/// A handshake may have waited so long that its agent has given it up and connected again. That is no second host.
async fn require_reply(wire: &mut Wire, permit: &mut HandshakePermit) -> Result<(), Disconnect> {
    wire.send(&ToAgent::Ping(0)).await?;
    match permit.within(CHALLENGE_TIMEOUT, wire.receive()).await {
        Some(Ok(ToController::Pong(_))) => Ok(()),
        Some(Err(end)) => Err(end),
        Some(Ok(_)) | None => Err(Disconnect::Misbehaved("did not reply to a ping")),
    }
}

/// Whether the node replies on its link.
pub(super) async fn is_responding(context: &Context, node: &NodeId, from: IpAddr) -> Result<bool> {
    let stored = node_runtime::load(&mut context.store.look_up().await?, node).await?;
    Ok(challenge(context, &stored, from).await? == ChallengeResult::Answered)
}

/// Requests a probe from the controller that has the link, which may be another controller.
async fn challenge(Context { store, .. }: &Context, before: &StoredRuntime, from: IpAddr) -> Result<ChallengeResult> {
    let (node, Some(link)) = (&before.node, before.link()) else { return Ok(ChallengeResult::Closed) };
    let mut changes = store.subscribe([Topic::Link(node.clone())]);
    let mut tx = store.begin(Lock::on(node), Actor::Node(node.clone(), from)).await?;
    let requested = node_runtime::challenge(&mut tx, node, link).await?;
    tx.commit().await?;
    let Some(requested) = requested else { return Ok(ChallengeResult::Closed) };

    let deadline = Instant::now() + CHALLENGE_TIMEOUT;
    loop {
        let timed_out = timeout_at(deadline, changes.next()).await.is_err();
        let stored = node_runtime::load(&mut store.look_up().await?, node).await?;
        if stored.answered >= requested {
            return Ok(ChallengeResult::Answered);
        } else if stored.link() != Some(link) {
            return Ok(ChallengeResult::Closed);
        } else if timed_out {
            return Ok(ChallengeResult::TimedOut);
        }
    }
}
