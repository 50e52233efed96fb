//! The agents' side of the port: SSH, then the greeting, then the link for as long as it lasts.

mod challenge;
mod greeting;
mod link;
mod silence;
mod ssh;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use lastrites_protocol::FrameError;
use lastrites_protocol::message::{Refusal, ToAgent};
use russh::keys::PrivateKey;
use tokio::net::TcpStream;

pub(crate) use ssh::ed25519;

use self::greeting::Arrival;
use self::wire::Wire;
use crate::context::Context;
use crate::error::Error;
use crate::lobby::Seat;
use crate::store::Actor;

pub(crate) struct Gateway {
    context: Arc<Context>,
    ssh: ssh::Server,
}

/// Why a link ended, or never began.
#[derive(Debug, thiserror::Error)]
enum End {
    #[error("refused: {0}")]
    Refused(Refusal),
    #[error("it is no longer the node's link")]
    Replaced,
    #[error("the agent {0}")]
    Misbehaved(&'static str),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Ssh(#[from] russh::Error),
    #[error(transparent)]
    Store(#[from] Error),
}

impl Gateway {
    pub(crate) fn new(context: Arc<Context>, host_key: PrivateKey) -> std::io::Result<Self> {
        Ok(Self { context, ssh: ssh::Server::new(host_key)? })
    }

    /// A connection that may have been a node's was refused for want of room.
    pub(crate) fn note_turned_away(&self) {
        self.context.store.note_trouble();
    }

    /// Its parts are boxed, since an idle link would hold the memory of the largest of them.
    pub(crate) async fn serve(&self, stream: TcpStream, peer: SocketAddr, seat: Seat) {
        if let Some((arrival, wire)) = Box::pin(self.admit(stream, peer, seat)).await {
            link::serve(&self.context, arrival, wire, peer).await;
        }
    }

    async fn admit(&self, stream: TcpStream, peer: SocketAddr, mut seat: Seat) -> Option<(Box<Arrival>, Box<Wire>)> {
        let listening_since = self.context.store.listening().since;
        let accepted = self.ssh.accept(stream, &mut seat).await;
        let (key, mut wire) = accepted.inspect_err(|end| tracing::debug!(%peer, "no SSH link: {end}")).ok()?;
        match greeting::greet(&self.context, &key, &mut wire, peer.ip(), &mut seat, listening_since).await {
            Ok(arrival) => return Some((arrival.into(), wire.into())),
            Err(End::Refused(refusal)) => {
                self.context.metrics.links_refused.inc();
                tracing::warn!(%peer, "an agent was refused: {refusal}");
                let what = format!("an agent's link: {refusal}");
                self.context.record_refusal(Actor::Anonymous(peer.ip()), peer.ip(), None, &what).await;
                wire.close_with(&ToAgent::Refused(refusal)).await;
            }
            Err(End::Store(error)) => self.context.report_turning_away(&error),
            Err(end) => tracing::debug!(%peer, "no greeting: {end}"),
        }
        None
    }
}
