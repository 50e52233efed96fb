//! From a proven key to a known node: versions, joining, and telling a reconnect from a clone.

use std::net::IpAddr;
use std::time::Duration;

use lastrites_model::machine::LinkId;
use lastrites_model::{NodeId, excerpt};
use lastrites_protocol::PublicKey;
use lastrites_protocol::message::{Hello, HostDetails, Refusal, RefusalCause, Report, ToAgent, ToController};
use tokio::time::{Instant, timeout_at};

use super::End;
use super::wire::Wire;
use crate::context::Context;
use crate::fleet::joining;
use crate::lobby::Seat;
use crate::store::{Actor, ledgers};
use crate::wake::Topic;

/// For each message of the greeting.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a node's present link has to show that it still answers.
const CHALLENGE_TIME: Duration = Duration::from_secs(5);
/// Caps on what a node may store about itself.
const DETAIL_CHARS: usize = 255;
const DETAIL_COUNT: usize = 64;

pub(super) struct Arrival {
    pub(super) node: NodeId,
    /// The link that was found not to answer, if there was one.
    pub(super) replaces: Option<LinkId>,
    pub(super) release: String,
    pub(super) report: Report,
}

macro_rules! expect {
    ($wire:expr, $seat:expr, $kind:ident) => {
        match $seat.within(PATIENCE, $wire.receive()).await.ok_or(End::Misbehaved("fell silent"))?? {
            ToController::$kind(body) => body,
            _ => return Err(End::Misbehaved(concat!("sent something else for its ", stringify!($kind)))),
        }
    };
}

pub(super) async fn greet(
    context: &Context,
    key: &PublicKey,
    wire: &mut Wire,
    from: IpAddr,
    seat: &mut Seat,
) -> Result<Arrival, End> {
    let refuse = |message| End::Refused(Refusal { cause: RefusalCause::Other, message });
    let ours = Hello::ours();
    wire.send(&ToAgent::Hello(ours.clone())).await?;
    let theirs = expect!(wire, seat, Hello);
    if ours.common_version(&theirs).is_none() {
        return Err(refuse(format!(
            "the agent speaks protocol {} to {}, and the controller {} to {}: upgrade the controller",
            theirs.min_version, theirs.max_version, ours.min_version, ours.max_version
        )));
    }
    let introduce = expect!(wire, seat, Introduce);
    introduce.check().map_err(refuse)?;

    let known = joining::recognise(&mut context.store.read().await?, key, &introduce).await?;
    let verdict = match known {
        Some(verdict) => verdict,
        None => {
            wire.send(&ToAgent::TokenWanted(())).await?;
            let (join, id) = (expect!(wire, seat, Join), NodeId::random());
            // A wrong token must not queue for the one writer.
            joining::check_token(&mut context.store.read().await?, &join, &introduce, context.store.now())
                .await?
                .map_err(End::Refused)?;
            let mut tx = context.store.begin(Actor::Node(id.clone(), from)).await?;
            let verdict = joining::join(&mut tx, id, key, &introduce, &join).await?;
            tx.commit().await?;
            verdict
        }
    };
    let node = verdict.map_err(End::Refused)?;
    let replaces = challenge(context, &node, from).await?;

    wire.allow_large_frames();
    wire.send(&ToAgent::Welcome(node.clone())).await?;
    let mut report = expect!(wire, seat, Report);
    report.host = trimmed(&report.host);
    Ok(Arrival { node, replaces, release: trim(&theirs.release), report })
}

/// If the node has a link, asks its owner, which may be another controller, to probe it. An answer
/// means that two hosts hold one key.
async fn challenge(context: &Context, node: &NodeId, from: IpAddr) -> Result<Option<LinkId>, End> {
    let store = &context.store;
    let mut changes = store.subscribe([Topic::Link(node.clone())]);
    let Some(link) = ledgers::load(&mut store.read().await?, node).await?.link().cloned() else { return Ok(None) };
    let mut tx = store.begin(Actor::Node(node.clone(), from)).await?;
    let asked = ledgers::challenge(&mut tx, node, &link).await?;
    tx.commit().await?;

    let deadline = Instant::now() + CHALLENGE_TIME;
    while let Some(asked) = asked {
        let timed_out = timeout_at(deadline, changes.next()).await.is_err();
        let stored = ledgers::load(&mut store.read().await?, node).await?;
        if stored.answered >= asked {
            let message = format!("{node} is connected from another host with this key, so this one is a clone");
            return Err(End::Refused(Refusal { cause: RefusalCause::Clone, message }));
        }
        if timed_out || stored.link() != Some(&link) {
            break;
        }
    }
    Ok(Some(link))
}

fn trimmed(host: &HostDetails) -> HostDetails {
    let list = |items: &[String]| items.iter().take(DETAIL_COUNT).map(|item| trim(item)).collect();
    HostDetails {
        hostname: trim(&host.hostname),
        machine_id: host.machine_id.as_deref().map(trim),
        addresses: list(&host.addresses),
        macs: list(&host.macs),
    }
}

fn trim(text: &str) -> String {
    excerpt(text, DETAIL_CHARS)
}
