//! Serves agents. Each connection has three phases: the [`ssh`] login, the [`handshake`], and then the [`link`].

mod awaited;
mod backpressure;
mod challenge;
mod handshake;
mod link;
mod silence;
mod ssh;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use lastrites_protocol::FrameError;
use lastrites_protocol::link::Socket;
use lastrites_protocol::message::ToAgent;
use russh::keys::PrivateKey;
use tokio::net::TcpStream;
use tracing::Instrument;

use self::awaited::Awaited;
use self::backpressure::Backpressure;
use self::handshake::Handshake;
use self::wire::Wire;
use crate::context::Context;
use crate::error::Error;
use crate::network::pending_handshakes::HandshakePermit;
use crate::service::joining::Rejected;
use crate::store::Actor;
use crate::telemetry::spans;

pub(crate) struct Gateway {
    context: Arc<Context>,
    ssh: ssh::Server,
    awaited: Awaited,
    backpressure: Backpressure,
}

/// What an agent's SSH arrives in.
pub(crate) enum Transport {
    Tcp(TcpStream),
    WebSocket(Box<dyn Socket>),
}

/// Why a link ended, or was never established.
#[derive(Debug, thiserror::Error)]
enum Disconnect {
    #[error("refused: {}", .0.refusal)]
    Refused(Box<Rejected>),
    #[error("this is no longer the node's link")]
    Replaced,
    #[error("the agent is being upgraded")]
    Upgrading,
    #[error("the agent {0}")]
    Misbehaved(&'static str),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Ssh(#[from] russh::Error),
    #[error(transparent)]
    Store(#[from] Error),
}

impl From<Rejected> for Disconnect {
    fn from(rejected: Rejected) -> Self {
        Self::Refused(Box::new(rejected))
    }
}

impl Gateway {
    pub(crate) fn new(context: Arc<Context>, host_key: PrivateKey) -> std::io::Result<Self> {
        let ssh = ssh::Server::new(host_key)?;
        Ok(Self { context, backpressure: Backpressure::new(ssh.threads().clone()), ssh, awaited: Awaited::default() })
    }

    /// Waits in order until the gateway can serve another handshake, and then for `permit`.
    pub(crate) async fn when_ready(&self, permit: impl Future<Output = HandshakePermit>) -> HandshakePermit {
        self.backpressure.admit(permit).await
    }

    /// Returns when a run is waiting for the node whose agent has sent these first bytes.
    pub(crate) async fn is_awaited(&self, first_bytes: &[u8]) {
        self.awaited.includes(first_bytes).await;
    }

    /// Must run for [`Self::is_awaited`] to return. Never returns.
    pub(crate) async fn track_awaited(&self) {
        self.awaited.track(&self.context).await;
    }

    /// Call this when a connection that may have been a node's is refused for lack of resources.
    pub(crate) fn note_refused_connection(&self) {
        self.context.store.announce_outage();
    }

    /// The handshake's future is boxed. Otherwise each idle link would keep its memory.
    pub(crate) async fn serve(&self, stream: Transport, peer: SocketAddr, mut permit: HandshakePermit) {
        let admission = async move {
            let admitted = self.admit(stream, peer, &mut permit).await;
            if admitted.is_some() {
                permit.note_success();
            } else if permit.is_evicted() {
                self.note_refused_connection();
            }
            admitted
        };
        if let Some((handshake, wire)) = Box::pin(admission.instrument(spans::handshake(peer))).await {
            let span = spans::link(&handshake.node, peer);
            link::serve(self, handshake, wire, peer.ip()).instrument(span).await;
        }
    }

    async fn admit(
        &self,
        stream: Transport,
        peer: SocketAddr,
        permit: &mut HandshakePermit,
    ) -> Option<(Box<Handshake>, Box<Wire>)> {
        let listening_since = self.context.store.listening().since;
        let accepted = self.ssh.accept(stream, permit).await;
        let failed = |end: &Disconnect| {
            tracing::debug!("the SSH login failed: {end}");
            permit.note_failure();
        };
        let (key, mut wire) = accepted.inspect_err(failed).ok()?;
        match handshake::perform(self, &key, &mut wire, peer.ip(), permit, listening_since).await {
            Ok(handshake) if handshake.is_trial => {
                match link::assignment(&self.context, &handshake.node, handshake.can).await {
                    Ok((assignment, _)) => wire.close_with(&ToAgent::Assignment(assignment)).await,
                    Err(error) => self.context.report(&error),
                }
            }
            Ok(handshake) => return Some((handshake.into(), wire.into())),
            Err(Disconnect::Refused(rejected)) => {
                let Rejected { namespace, refusal } = *rejected;
                self.context.metrics.links_refused.inc();
                tracing::warn!("an agent was refused: {refusal}");
                let what = format!("an agent's link: {refusal}");
                self.context.record_refusal(Actor::Anonymous(peer.ip()), peer.ip(), namespace, None, &what).await;
                wire.close_with(&ToAgent::Refused(refusal)).await;
            }
            Err(Disconnect::Store(error)) => self.context.report_link_error(&error),
            Err(end) => {
                tracing::debug!("the handshake failed: {end}");
                permit.note_failure();
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_future_of_an_idle_link_is_small() {
        fn size_of_future<F>(_: impl FnOnce(&'static Gateway, Transport, SocketAddr, HandshakePermit) -> F) -> usize {
            size_of::<F>()
        }
        let size = size_of_future(Gateway::serve);
        assert!(size <= 2048, "each link would use {size} bytes: box the new future");
    }
}
