//! The link to the controller. Nothing here touches the disk or the process, so one process can
//! hold thousands.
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
mod greeting;
mod no_proxy;
mod proxy;
mod ssh;
mod tcp;

use lastrites_protocol::message::{History, Introduce, Join, Refusal, ToAgent};
use lastrites_protocol::{Address, NodeId, PublicKey, Secret};

pub use self::connector::Connector;
use self::frames::Frames;
pub use self::frames::Outbox;
pub use self::proxy::Proxy;

/// All that it takes to dial a controller and be let in.
#[derive(Debug, Clone)]
pub struct Credentials {
    /// The seed of the node's ed25519 key.
    pub key: Secret<[u8; 32]>,
    pub introduce: Introduce,
    pub history: History,
    /// Sent only to a controller that does not know the key.
    pub join: Join,
    pub addresses: Vec<Address>,
    pub host_keys: Vec<PublicKey>,
}

/// Why there is no link, or no longer one.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    #[error("the controller refused this node: {0}")]
    Refused(Refusal),
    /// Holds every address that was tried.
    #[error(
        "wrong host key at {}: it is not the controller that made this node's token",
        .0.iter().map(Address::to_string).collect::<Vec<_>>().join(", ")
    )]
    WrongHostKey(Vec<Address>),
    #[error("{0}")]
    Broken(String),
}

impl Failure {
    fn broken(why: impl ToString) -> Self {
        Self::Broken(why.to_string())
    }
}

/// A link that has had its `Welcome`. Dropping it closes the socket at once.
pub struct Link {
    frames: Frames,
    address: Address,
    node_id: NodeId,
}

impl Link {
    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn node_id(&self) -> &NodeId {
        &self.node_id
    }

    pub fn outbox(&self) -> Outbox {
        self.frames.outbox().clone()
    }

    /// The next message that calls for a decision. Pings and unknown frames are answered on the
    /// way, so keep calling it. Safe to use in `select!`.
    pub async fn next(&mut self) -> Result<ToAgent, Failure> {
        self.frames.next().await
    }
}
