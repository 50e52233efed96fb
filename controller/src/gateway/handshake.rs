//! The handshake after the SSH login: agrees on a protocol version, identifies or joins the node, and receives
//! its report.

use std::net::IpAddr;
use std::time::Duration;

use lastrites_model::api::NamespaceName;
use lastrites_model::machine::LinkId;
use lastrites_model::{Monotonic, NodeId, excerpt};
use lastrites_protocol::PublicKey;
use lastrites_protocol::message::{
    Hello, History, HostDetails, Introduce, Join, RefusalCause, Report, ToAgent, ToController,
};

use super::wire::Wire;
use super::{Disconnect, Gateway, challenge};
use crate::context::Context;
use crate::network::pending_handshakes::HandshakePermit;
use crate::service::joining::{self, Rejected};

/// Applies to each message of the handshake.
const TIMEOUT: Duration = Duration::from_secs(30);
const TIMED_OUT: Disconnect = Disconnect::Misbehaved("timed out");
/// Limits on the details that a node can store about itself.
const DETAIL_CHARS: usize = 255;
const DETAIL_COUNT: usize = 64;

/// The result of a successful handshake.
pub(super) struct Handshake {
    pub(super) node: NodeId,
    /// The node's previous link, if it did not reply to the challenge.
    pub(super) replaces: Option<LinkId>,
    pub(super) release: String,
    pub(super) report: Report,
    /// `None` if the agent does not support history.
    pub(super) history: Option<History>,
    pub(super) can: Capabilities,
    /// The peer is a new program that the node's agent is trying, and must not become the node's link.
    pub(super) is_trial: bool,
    /// The start of the controller's uptime, as it was when the node connected.
    pub(super) listening_since: Monotonic,
}

/// What the agent supports.
#[derive(Clone, Copy)]
pub(super) struct Capabilities {
    pub(super) check_syntax: bool,
    pub(super) use_websocket: bool,
    pub(super) upgrade: bool,
}

macro_rules! expect {
    ($wire:expr, $permit:expr, $kind:ident) => {
        match $permit.within(TIMEOUT, $wire.receive()).await.ok_or(TIMED_OUT)?? {
            ToController::$kind(body) => body,
            _ => return Err(Disconnect::Misbehaved(concat!("sent another message instead of ", stringify!($kind)))),
        }
    };
}

pub(super) async fn perform(
    Gateway { context, backpressure, .. }: &Gateway,
    key: &PublicKey,
    wire: &mut Wire,
    from: IpAddr,
    permit: &mut HandshakePermit,
    listening_since: Monotonic,
) -> Result<Handshake, Disconnect> {
    let refuse = |message| Disconnect::from(Rejected::new(&NamespaceName::default(), RefusalCause::Other, message));
    let ours = Hello::ours();
    wire.send(&ToAgent::Hello(ours.clone())).await?;
    let theirs = expect!(wire, permit, Hello);
    let Some(encoding) = ours.common_encoding(&theirs) else {
        return Err(refuse(format!(
            "the agent supports protocol {} to {}, and the controller {} to {}: upgrade the controller",
            theirs.min_version, theirs.max_version, ours.min_version, ours.max_version
        )));
    };
    wire.set_encoding(encoding);
    let introduce = expect!(wire, permit, Introduce);
    introduce.check().map_err(refuse)?;
    let mut history = if theirs.can(Hello::HISTORY) { Some(expect!(wire, permit, History)) } else { None };

    let known = async { joining::identify(&mut context.store.look_up().await?, key, &introduce).await };
    let admission = match permit.without_aging(backpressure.in_store(known)).await? {
        Some(admission) => admission,
        None => {
            wire.send(&ToAgent::TokenWanted(())).await?;
            let join = expect!(wire, permit, Join);
            // Joins run one at a time, and must not hold up the admission of known nodes.
            permit.without_aging(join_with(context, from, key, &introduce, &join, &mut history)).await?
        }
    };
    let node = admission?;
    let replaces = challenge::replaceable_link(context, &node, history.as_ref(), wire, from, permit).await?;

    wire.allow_large_frames();
    wire.send(&ToAgent::Welcome(node.clone())).await?;
    let (mut report, is_trial) = match permit.within(TIMEOUT, wire.receive()).await.ok_or(TIMED_OUT)?? {
        ToController::Report(report) => (report, false),
        ToController::Trial(()) => (expect!(wire, permit, Report), true),
        _ => return Err(Disconnect::Misbehaved("sent another message instead of Report")),
    };
    report.host = trimmed(&report.host);
    let [check_syntax, use_websocket, upgrade] =
        [Hello::CHECK_SYNTAX, Hello::WEBSOCKET, Hello::UPGRADE].map(|name| theirs.can(name));
    let (release, can) = (trim(&theirs.release), Capabilities { check_syntax, use_websocket, upgrade });
    Ok(Handshake { node, replaces, release, report, history, can, is_trial, listening_since })
}

async fn join_with(
    context: &Context,
    from: IpAddr,
    key: &PublicKey,
    introduce: &Introduce,
    join: &Join,
    history: &mut Option<History>,
) -> Result<Result<NodeId, Rejected>, Disconnect> {
    // Check the token with a read first, so that invalid tokens do not queue for a writer.
    let (store, now) = (&context.store, context.store.now());
    let admitted = joining::check_token(&mut store.look_up().await?, join, introduce, now).await?;
    if let Some(History { possible_original, .. }) = history
        && let Some(original) = possible_original.take()
        && joining::may_have_been(&mut store.look_up().await?, join, &original, now).await?
        && !challenge::is_responding(context, &original, from).await?
    {
        if admitted.is_err() {
            joining::record_refused_rejoin(context, from, &original).await?;
        }
        *possible_original = Some(original);
    }
    admitted?;
    Ok(joining::join(context, from, key, introduce, join, history.as_ref()).await?)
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
