//! The link to the controller. This module uses no files and no process-wide state, so one process can open thousands
//! of links, as the load tests do.
//!
//! ```no_run
//! # use lastrites_agent::link::{Credentials, Connector};
//! # async fn example(credentials: Credentials) {
//! let mut connector = Connector::new(None);
//! loop {
//!     let Ok(mut link) = connector.connect(&credentials).await else { continue };
//!     // Send a `Report` through `link.outbox()`, then:
//!     while let Ok(message) = link.next().await {}
//! }
//! # }
//! ```

mod backoff;
mod connector;
mod frames;
mod handshake;
mod no_proxy;
mod proxy;
mod ssh;
mod tcp;
mod tls;

use lastrites_protocol::message::{History, Introduce, Join, Refusal, ToAgent};
use lastrites_protocol::{Endpoint, NodeId, PublicKey, Secret};

pub use self::connector::Connector;
use self::frames::Frames;
pub use self::frames::Outbox;
pub use self::proxy::Proxy;

/// Everything that is needed to connect to a controller and authenticate.
#[derive(Debug, Clone)]
pub struct Credentials {
    /// The seed of the node's ed25519 key.
    pub key: Secret<[u8; 32]>,
    pub introduce: Introduce,
    pub history: History,
    /// Sent only to a controller that does not know the key.
    pub join: Join,
    pub addresses: Vec<Endpoint>,
    pub host_keys: Vec<PublicKey>,
}

/// Why a link could not be opened, or why it ended.
#[derive(Debug, Clone, thiserror::Error)]
pub enum LinkError {
    #[error("the controller refused this node: {0}")]
    Refused(Refusal),
    /// Lists every address that was tried.
    #[error(
        "wrong host key at {}: this is not the controller that created this node's token. Check the address, or use a token from this controller",
        .0.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(", ")
    )]
    WrongHostKey(Vec<Endpoint>),
    /// Any other network or protocol error.
    #[error("{0}")]
    Connection(String),
}

impl LinkError {
    fn connection(reason: impl ToString) -> Self {
        Self::Connection(reason.to_string())
    }
}

/// A link that has completed the handshake. Dropping it closes the socket immediately.
pub struct Link {
    frames: Frames,
    address: Endpoint,
    node_id: NodeId,
}

impl Link {
    pub(crate) fn address(&self) -> &Endpoint {
        &self.address
    }

    pub(crate) fn node_id(&self) -> &NodeId {
        &self.node_id
    }

    pub fn outbox(&self) -> Outbox {
        self.frames.outbox().clone()
    }

    /// Returns the next message that the caller must handle. This call also responds to pings and unknown frames, so
    /// keep calling it. It is cancel-safe in `select!`.
    pub async fn next(&mut self) -> Result<ToAgent, LinkError> {
        self.frames.next().await
    }
}
