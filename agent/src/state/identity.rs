//! Who this node is, and which controller it trusts.

use std::path::Path;

use lastrites_protocol::message::{Assignment, Checkpoint, History, Introduce, Join};
use lastrites_protocol::{Address, BootId, JournalId, NodeId, PublicKey, Secret, Token, random_bytes, uuid};
use serde::{Deserialize, Serialize};
use tracing::info;

use super::KEYS;
use crate::Error;
use crate::folder::Folder;
use crate::hash::hash;
use crate::host::{self, Evidence, Sameness, compare};
use crate::link::Credentials;

const FILE: &str = "identity.json";
/// Of those that the host may have been.
const NODES_KEPT: usize = 8;

/// What a node joined as.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: String,
    pub(crate) cloud: Option<String>,
    /// The host would not have had this id by itself.
    #[serde(default)]
    was_given: bool,
}

/// The host that the agent is starting on.
pub(crate) struct Here {
    /// The instance id that the agent was told to use.
    pub(crate) given_id: Option<String>,
    pub(crate) evidence: Evidence,
}

impl Here {
    pub(crate) fn read(given_id: Option<String>) -> Result<Self, Error> {
        let boot = host::boot_id().map_err(Error::io("read the boot id from /proc"))?;
        Ok(Self { given_id, evidence: Evidence::read(Path::new("/"), boot) })
    }

    pub(crate) fn instance(&self) -> Result<Instance, Error> {
        let id = self.given_id.as_ref().or(self.evidence.best_id()).ok_or(Error::NoInstanceId)?;
        Ok(Instance { id: id.clone(), cloud: self.evidence.cloud.clone(), was_given: self.overrides_id() })
    }

    fn overrides_id(&self) -> bool {
        self.given_id.is_some() && self.given_id.as_ref() != self.evidence.best_id()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// An ed25519 seed.
    key: Secret<[u8; 32]>,
    pub(crate) instance: Instance,
    /// The host at the last start. None in a folder that only the first release has used.
    host: Option<Evidence>,
    /// Set once a controller has welcomed this key.
    pub(crate) node_id: Option<NodeId>,
    pub(crate) forgotten: bool,
    trust: Trust,
    /// The node that this folder was, until its successor has joined. A start with the wrong
    /// instance id or token must not cost a host its place.
    previous: Option<Box<Identity>>,
    /// This host may be one of those before, which are therefore kept for the boot that shows it.
    #[serde(default)]
    may_be_previous: bool,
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
    pub(super) fn for_start(stored: Option<Self>, here: &Here, token: Option<Token>) -> Result<Self, Error> {
        let Some(mut identity) = stored else {
            return Ok(Self {
                key: Secret::new(random_bytes()),
                instance: here.instance()?,
                host: Some(here.evidence.clone()),
                node_id: None,
                forgotten: false,
                trust: token.ok_or(Error::NoToken)?.into(),
                previous: None,
                may_be_previous: false,
            });
        };
        let token = token.unwrap_or_else(|| identity.trust.token.clone());
        // Another controller must not take this journal's steps for those of its own runbooks.
        let sameness = |it: &Self| if it.trust.knows(&token) { it.sameness(here) } else { Sameness::Other };
        if sameness(&identity) != Sameness::Same {
            let mut known: Vec<_> = identity.clone().lineage().filter(|it| it.node_id.is_some()).collect();
            match known.iter().position(|it| sameness(it) == Sameness::Same) {
                Some(at) => identity = known.remove(at),
                None => {
                    info!("the state folder may be from another host, or is for another controller: joining anew");
                    identity.renew();
                    identity.host = None;
                }
            }
            // The oldest is most likely the one that a guard is bound to.
            known.drain(..known.len().saturating_sub(NODES_KEPT));
            identity.may_be_previous = known.iter().any(|it| sameness(it) == Sameness::Unsure);
            identity.previous = known.into_iter().rfold(None, |previous, it| Some(Box::new(Self { previous, ..it })));
        }
        // A unit file gives the same token at every start, long after its addresses are stale.
        if token != identity.trust.token {
            identity.trust = token.into();
            if identity.forgotten {
                identity.renew();
            }
        }
        if identity.node_id.is_none() {
            let instance = here.instance()?;
            // The controller may know the key under the old id, although no welcome came.
            if instance.id != identity.instance.id {
                identity.renew();
            }
            identity.instance = instance;
        }
        identity.instance.was_given |= identity.host.is_none() && here.overrides_id();
        let now = here.evidence.clone();
        identity.host = Some(match identity.host.take() {
            Some(earlier) => now.or(earlier),
            None => now,
        });
        Ok(identity)
    }

    /// Itself and the nodes that the folder was before, newest first.
    fn lineage(self) -> impl Iterator<Item = Self> {
        let mut next = Some(self);
        std::iter::from_fn(move || {
            let mut identity = next.take()?;
            next = identity.previous.take().map(|previous| *previous);
            Some(identity)
        })
    }

    pub(super) fn sameness(&self, Here { given_id, evidence: now }: &Here) -> Sameness {
        let is_its_id = |id: &String| uuid::same(id, &self.instance.id);
        match &self.host {
            _ if given_id.as_ref().is_some_and(|given| *given != self.instance.id) => Sameness::Other,
            _ if given_id.is_none() && self.instance.was_given && !now.best_id().is_some_and(is_its_id) => {
                Sameness::Other
            }
            Some(then) => compare(then, now),
            None if [given_id.as_ref(), now.best_id(), now.placeholder.as_ref()]
                .into_iter()
                .flatten()
                .any(is_its_id) =>
            {
                Sameness::Same
            }
            None => Sameness::Other,
        }
    }

    pub(super) fn renew(&mut self) {
        self.key = Secret::new(random_bytes());
        self.node_id = None;
        self.forgotten = false;
    }

    pub(super) fn welcome(&mut self, node_id: NodeId) {
        self.node_id = Some(node_id);
        self.previous.take_if(|_| !self.may_be_previous);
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

    pub(crate) fn credentials(
        &self,
        name: &str,
        boot: BootId,
        journal: JournalId,
        checkpoint: Option<Checkpoint>,
    ) -> Credentials {
        let Trust { token, addresses, host_keys } = &self.trust;
        let Instance { id, cloud, .. } = self.instance.clone();
        // One with the same instance id would be a claimant, if it could join.
        let previous = self.previous.as_ref().filter(|it| self.may_be_previous || it.instance.id == id);
        let possible_original = previous.and_then(|it| it.node_id.clone());
        Credentials {
            history: History { boot, journal, possible_original, checkpoint },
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
