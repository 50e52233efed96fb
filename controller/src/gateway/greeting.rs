//! From a proven key to a known node: versions, joining, and what the node knows.

use std::net::IpAddr;
use std::time::Duration;

use lastrites_model::machine::LinkId;
use lastrites_model::{Monotonic, NodeId, excerpt};
use lastrites_protocol::PublicKey;
use lastrites_protocol::message::{Hello, History, HostDetails, Refusal, RefusalCause, Report, ToAgent, ToController};

use super::wire::Wire;
use super::{End, challenge};
use crate::context::Context;
use crate::fleet::joining;
use crate::lobby::Seat;
use crate::store::{Actor, nodes};

/// For each message of the greeting.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Caps on what a node may store about itself.
const DETAIL_CHARS: usize = 255;
const DETAIL_COUNT: usize = 64;

pub(super) struct Arrival {
    pub(super) node: NodeId,
    /// The link that was found not to answer, if there was one.
    pub(super) replaces: Option<LinkId>,
    pub(super) release: String,
    pub(super) report: Report,
    /// None from an agent that keeps none.
    pub(super) history: Option<History>,
    pub(super) checks_syntax: bool,
    /// As of when the node dialled.
    pub(super) listening_since: Monotonic,
}

macro_rules! expect {
    ($wire:expr, $seat:expr, $kind:ident) => {
        match $seat.within(TIMEOUT, $wire.receive()).await.ok_or(End::Misbehaved("fell silent"))?? {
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
    listening_since: Monotonic,
) -> Result<Arrival, End> {
    let refuse = |message| End::Refused(Refusal { cause: RefusalCause::Other, message });
    let ours = Hello::ours();
    wire.send(&ToAgent::Hello(ours.clone())).await?;
    let theirs = expect!(wire, seat, Hello);
    let Some(encoding) = ours.common_encoding(&theirs) else {
        return Err(refuse(format!(
            "the agent speaks protocol {} to {}, and the controller {} to {}: upgrade the controller",
            theirs.min_version, theirs.max_version, ours.min_version, ours.max_version
        )));
    };
    wire.set_encoding(encoding);
    let introduce = expect!(wire, seat, Introduce);
    introduce.check().map_err(refuse)?;
    let mut history = if theirs.can(Hello::HISTORY) { Some(expect!(wire, seat, History)) } else { None };

    let known = joining::recognise(&mut context.store.read().await?, key, &introduce).await?;
    let verdict = match known {
        Some(verdict) => verdict,
        None => {
            wire.send(&ToAgent::TokenWanted(())).await?;
            let (join, id) = (expect!(wire, seat, Join), NodeId::random());
            // A wrong token must not queue for the one writer.
            let (store, now) = (&context.store, context.store.now());
            let admitted = joining::check_token(&mut store.read().await?, &join, &introduce, now).await?;
            if let Some(History { possible_original, .. }) = &mut history
                && let Some(original) = possible_original.take()
                && joining::is_genuine(&mut store.read().await?, &join, now).await?
                && !challenge::answers(context, &original, from).await?
            {
                // It cannot be drained, and so the node must not pass for dead.
                if admitted.is_err() {
                    let mut tx = store.begin(Actor::Anonymous(from)).await?;
                    nodes::set_doubted(&mut tx, &original, true).await?;
                    tx.commit().await?;
                }
                *possible_original = Some(original);
            }
            admitted.map_err(End::Refused)?;
            let mut tx = context.store.begin(Actor::Node(id.clone(), from)).await?;
            let verdict = joining::join(&mut tx, id, key, &introduce, &join, history.as_ref()).await?;
            tx.commit().await?;
            verdict
        }
    };
    let node = verdict.map_err(End::Refused)?;
    let replaces = challenge::make_way(context, &node, history.as_ref(), from).await?;

    wire.allow_large_frames();
    wire.send(&ToAgent::Welcome(node.clone())).await?;
    let mut report = expect!(wire, seat, Report);
    report.host = trimmed(&report.host);
    let (release, checks_syntax) = (trim(&theirs.release), theirs.can(Hello::CHECK_SYNTAX));
    Ok(Arrival { node, replaces, release, report, history, checks_syntax, listening_since })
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
