//! Two links with one key: tells a reconnect from a copy of the host, by asking the first to answer.

use std::net::IpAddr;
use std::time::Duration;

use lastrites_model::NodeId;
use lastrites_model::machine::{Event, LinkId};
use lastrites_protocol::message::{History, Refusal, RefusalCause};
use tokio::time::{Instant, timeout_at};

use super::End;
use crate::context::Context;
use crate::error::Result;
use crate::fleet::engine;
use crate::store::node_runtime::{self, Stored};
use crate::store::{Actor, nodes};
use crate::wake::Topic;

/// How long a node's present link has to show that it still answers.
const CHALLENGE_TIME: Duration = Duration::from_secs(5);

#[derive(PartialEq, Eq)]
enum Response {
    Answered,
    Silent,
    Gone,
}

/// The link that the newcomer may replace, if the node has one.
pub(super) async fn make_way(
    context: &Context,
    node: &NodeId,
    newcomer: Option<&History>,
    from: IpAddr,
) -> Result<Option<LinkId>, End> {
    let stored = node_runtime::load(&mut context.store.read().await?, node).await?;
    let refuse = |cause, message| Err(End::Refused(Refusal { cause, message }));
    if stored.link().is_some() {
        let mut tx = context.store.begin(Actor::Node(node.clone(), from)).await?;
        engine::apply(&mut tx, node, Event::Connecting).await?;
        tx.commit().await?;
    }
    match challenge(context, &stored, from).await? {
        Response::Answered => {
            if newcomer.is_some_and(|newcomer| stored.runtime.may_be_original(newcomer)) {
                let mut tx = context.store.begin(Actor::Node(node.clone(), from)).await?;
                engine::apply(&mut tx, node, Event::Disputed).await?;
                tx.audit(
                    Some(node),
                    format!("{} was found to be two hosts, either of which may be the copy", stored.node_ref()),
                );
                tx.commit().await?;
            }
            let message = format!("{node} is connected from another host with this key, so this one is a clone");
            refuse(RefusalCause::Clone, message)
        }
        // A host that has rebooted resets the old connection. One that is paused or slow keeps it.
        Response::Silent if newcomer.is_some_and(|newcomer| Some(&newcomer.boot) != stored.runtime.boot()) => {
            refuse(RefusalCause::Other, format!("{node} has a link from another boot, which has not timed out yet"))
        }
        Response::Silent | Response::Gone => Ok(stored.link().cloned()),
    }
}

/// Whether the node is known, and has a link on which it answers.
pub(super) async fn answers(context: &Context, node: &NodeId, from: IpAddr) -> Result<bool> {
    if nodes::get(&mut context.store.read().await?, node).await?.is_none() {
        return Ok(false);
    }
    let stored = node_runtime::load(&mut context.store.read().await?, node).await?;
    Ok(challenge(context, &stored, from).await? == Response::Answered)
}

/// Asks the link's owner, which may be another controller, to probe it.
async fn challenge(Context { store, .. }: &Context, before: &Stored, from: IpAddr) -> Result<Response> {
    let (node, Some(link)) = (&before.node, before.link()) else { return Ok(Response::Gone) };
    let mut changes = store.subscribe([Topic::Link(node.clone())]);
    let mut tx = store.begin(Actor::Node(node.clone(), from)).await?;
    let asked = node_runtime::challenge(&mut tx, node, link).await?;
    tx.commit().await?;
    let Some(asked) = asked else { return Ok(Response::Gone) };

    let deadline = Instant::now() + CHALLENGE_TIME;
    loop {
        let timed_out = timeout_at(deadline, changes.next()).await.is_err();
        let stored = node_runtime::load(&mut store.read().await?, node).await?;
        if stored.answered >= asked {
            return Ok(Response::Answered);
        } else if stored.link() != Some(link) {
            return Ok(Response::Gone);
        } else if timed_out {
            return Ok(Response::Silent);
        }
    }
}
