//! Who this node is, and which controller it trusts.

use lastrites_protocol::message::{Assignment, Introduce, Join};
use lastrites_protocol::{Address, NodeId, PublicKey, Secret, Token, random_bytes};
use serde::{Deserialize, Serialize};
use tracing::info;

use super::KEYS;
use crate::Error;
use crate::folder::Folder;
use crate::hash::hash;
use crate::link::Credentials;

const FILE: &str = "identity.json";

/// The machine that a key was made on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: String,
    pub(crate) cloud: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// An ed25519 seed.
    key: Secret<[u8; 32]>,
    pub(crate) instance: Instance,
    /// Set once a controller has welcomed this key.
    pub(crate) node_id: Option<NodeId>,
    pub(crate) forgotten: bool,
    trust: Trust,
    /// The node that this folder was, until its successor has joined. A start with the wrong
    /// instance id or token must not cost a host its place.
    previous: Option<Box<Identity>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Trust {
    token: Token,
    /// At first the token's, and later what the controller announces.
    addresses: Vec<Address>,
    host_keys: Vec<PublicKey>,
}

impl From<Token> for Trust {
    fn from(token: Token) -> Self {
        Self { addresses: token.addresses.clone(), host_keys: token.host_keys.clone(), token }
    }
}

impl Trust {
    /// Whether the token is from the controller that this trusts.
    fn knows(&self, token: &Token) -> bool {
        token.host_keys.iter().any(|key| self.host_keys.contains(key) || self.token.host_keys.contains(key))
    }
}

impl Identity {
    /// The identity to start with, given what is stored and what the agent was told.
    pub(super) fn for_start(stored: Option<Self>, instance: &Instance, token: Option<Token>) -> Result<Self, Error> {
        let Some(mut identity) = stored else {
            return Ok(Self {
                key: Secret::new(random_bytes()),
                instance: instance.clone(),
                node_id: None,
                forgotten: false,
                trust: token.ok_or(Error::NoToken)?.into(),
                previous: None,
            });
        };
        let token = token.unwrap_or_else(|| identity.trust.token.clone());
        // Another controller must not take this journal's steps for those of its own runbooks.
        let fits = |it: &Self| it.instance.id == instance.id && it.trust.knows(&token);
        if !fits(&identity) {
            match identity.previous.take() {
                Some(previous) if fits(&previous) => identity = *previous,
                previous => {
                    info!("the state folder was made on another instance, or for another controller: joining anew");
                    let joined = identity.node_id.is_some().then(|| Box::new(identity.clone()));
                    identity.renew();
                    identity.previous = joined.or(previous);
                }
            }
        }
        // A unit file gives the same token at every start, long after its addresses are stale.
        if token != identity.trust.token {
            identity.trust = token.into();
            if identity.forgotten {
                identity.renew();
            }
        }
        if identity.node_id.is_none() {
            identity.instance = instance.clone();
        }
        Ok(identity)
    }

    pub(super) fn renew(&mut self) {
        self.key = Secret::new(random_bytes());
        self.node_id = None;
        self.forgotten = false;
    }

    pub(super) fn welcome(&mut self, node_id: NodeId) {
        (self.node_id, self.previous) = (Some(node_id), None);
    }

    /// Whether a key's folder is still needed.
    pub(super) fn owns(&self, folder_name: &str) -> bool {
        self.folder_name() == folder_name || self.previous.as_ref().is_some_and(|previous| previous.owns(folder_name))
    }

    /// Takes on the addresses and host keys that the controller at `working` announces.
    pub(crate) fn learn(&mut self, assignment: &Assignment, working: &Address) {
        self.trust.addresses.clone_from(&assignment.addresses);
        // A mistake in `--advertise` must not strand the fleet.
        if !self.trust.addresses.contains(working) {
            self.trust.addresses.push(working.clone());
        }
        if !assignment.host_keys.is_empty() {
            self.trust.host_keys.clone_from(&assignment.host_keys);
        }
    }

    pub(crate) fn credentials(&self, name: &str) -> Credentials {
        let Trust { token, addresses, host_keys } = &self.trust;
        let Instance { id, cloud } = self.instance.clone();
        Credentials {
            key: self.key.clone(),
            introduce: Introduce { name: name.into(), instance_id: id, cloud },
            join: Join { token: token.id.clone(), secret: token.secret.clone() },
            addresses: addresses.clone(),
            host_keys: host_keys.clone(),
        }
    }

    pub(super) fn folder_name(&self) -> String {
        hash([b"folder".as_slice(), self.key.expose()])
    }

    pub(super) fn folder(&self, root: &Folder) -> Folder {
        root.join(KEYS).join(&self.folder_name())
    }

    pub(super) fn read(root: &Folder) -> Result<Option<Self>, Error> {
        root.read(FILE)
    }

    pub(super) fn write(&self, root: &Folder) -> Result<(), Error> {
        root.write(FILE, self)
    }
}
