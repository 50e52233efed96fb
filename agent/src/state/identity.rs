//! The node's identity and the controller that it trusts, as stored in `identity.json`.

use std::path::Path;

use lastrites_protocol::message::{Assignment, Checkpoint, History, Introduce, Join};
use lastrites_protocol::{BootId, Endpoint, JournalId, NodeId, PublicKey, Secret, Token, random_bytes, uuid};
use serde::{Deserialize, Serialize};
use tracing::info;

use super::KEYS;
use crate::Error;
use crate::host::{self, Evidence, HostMatch, compare};
use crate::link::Credentials;
use crate::storage::{DualDir, hash};

const FILE: &str = "identity.json";
/// How many earlier identities are kept for a host that may be one of them.
const MAX_PREVIOUS_IDENTITIES: usize = 8;

/// The instance id and the cloud that a node joined with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: String,
    pub(crate) cloud: Option<String>,
    /// The id came from `--instance-id`, and differs from the id that the host reports.
    #[serde(default)]
    was_given: bool,
}

/// The host that the agent is starting on.
pub(crate) struct CurrentHost {
    /// The value of `--instance-id`.
    pub(crate) given_id: Option<String>,
    pub(crate) evidence: Evidence,
}

impl CurrentHost {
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
    /// The seed of the node's ed25519 key.
    key: Secret<[u8; 32]>,
    pub(crate) instance: Instance,
    /// The host's identifiers at the last start. `None` if only the first release has used this state directory.
    host: Option<Evidence>,
    /// Set once a controller has accepted this key.
    pub(crate) node_id: Option<NodeId>,
    pub(crate) forgotten: bool,
    trust: Trust,
    /// The previous identity of this state directory. It is kept until the new identity has joined, so that a start
    /// with a wrong instance id or token can be undone.
    previous: Option<Box<Identity>>,
    /// This host may be one of the previous identities. They are then kept even after the join, in case a later boot
    /// proves it.
    #[serde(default)]
    may_be_previous: bool,
}

/// The controller that the node trusts.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Trust {
    token: Token,
    /// The addresses and host keys come from the token at first, and later from the controller's assignments.
    addresses: Vec<Endpoint>,
    host_keys: Vec<PublicKey>,
}

impl From<Token> for Trust {
    fn from(token: Token) -> Self {
        Self { addresses: token.addresses.clone(), host_keys: token.host_keys.clone(), token }
    }
}

impl Trust {
    /// Whether the token is from the trusted controller.
    fn issued(&self, token: &Token) -> bool {
        token.host_keys.iter().any(|key| self.host_keys.contains(key) || self.token.host_keys.contains(key))
    }
}

impl Identity {
    /// Chooses the identity to start with, from the stored identity, the current host and the given token.
    pub(super) fn for_start(
        stored: Option<Self>,
        current_host: &CurrentHost,
        token: Option<Token>,
    ) -> Result<Self, Error> {
        let Some(mut identity) = stored else {
            return Ok(Self {
                key: Secret::new(random_bytes()),
                instance: current_host.instance()?,
                host: Some(current_host.evidence.clone()),
                node_id: None,
                forgotten: false,
                trust: token.ok_or(Error::NoToken)?.into(),
                previous: None,
                may_be_previous: false,
            });
        };
        let token = token.unwrap_or_else(|| identity.trust.token.clone());
        // A different controller gets a new identity, so that it does not take this journal's steps for steps of its
        // own runbooks.
        let match_host =
            |it: &Self| if it.trust.issued(&token) { it.match_host(current_host) } else { HostMatch::Different };
        if match_host(&identity) != HostMatch::Same {
            let mut known: Vec<_> = identity.clone().with_previous().filter(|it| it.node_id.is_some()).collect();
            match known.iter().position(|it| match_host(it) == HostMatch::Same) {
                Some(at) => identity = known.remove(at),
                None => {
                    info!(
                        "the state directory may be from another host, or is for another controller: joining as a new node"
                    );
                    identity.renew();
                    identity.host = None;
                }
            }
            // Keep the oldest identities, because a guard is most likely bound to the oldest.
            known.drain(..known.len().saturating_sub(MAX_PREVIOUS_IDENTITIES));
            identity.may_be_previous = known.iter().any(|it| match_host(it) == HostMatch::Uncertain);
            identity.previous = known.into_iter().rfold(None, |previous, it| Some(Box::new(Self { previous, ..it })));
        }
        // The unit passes the same token at every start, even when its addresses are outdated. So only a different
        // token replaces the addresses and host keys.
        if token != identity.trust.token {
            identity.trust = token.into();
            if identity.forgotten {
                identity.renew();
            }
        }
        if identity.node_id.is_none() {
            let instance = current_host.instance()?;
            // The controller may have registered the key with the old id, even though no `Welcome` arrived.
            if instance.id != identity.instance.id {
                identity.renew();
            }
            identity.instance = instance;
        }
        identity.instance.was_given |= identity.host.is_none() && current_host.overrides_id();
        let now = current_host.evidence.clone();
        identity.host = Some(match identity.host.take() {
            Some(earlier) => now.or_earlier(earlier),
            None => now,
        });
        Ok(identity)
    }

    /// This identity and the previous ones, newest first.
    fn with_previous(self) -> impl Iterator<Item = Self> {
        let mut next = Some(self);
        std::iter::from_fn(move || {
            let mut identity = next.take()?;
            next = identity.previous.take().map(|previous| *previous);
            Some(identity)
        })
    }

    /// Whether the current host is the host that this identity belongs to.
    pub(super) fn match_host(&self, CurrentHost { given_id, evidence: now }: &CurrentHost) -> HostMatch {
        let is_its_id = |id: &String| uuid::same(id, &self.instance.id);
        match &self.host {
            _ if given_id.as_ref().is_some_and(|given| *given != self.instance.id) => HostMatch::Different,
            _ if given_id.is_none() && self.instance.was_given && !now.best_id().is_some_and(is_its_id) => {
                HostMatch::Different
            }
            Some(before) => compare(before, now),
            None if [given_id.as_ref(), now.best_id(), now.placeholder.as_ref()]
                .into_iter()
                .flatten()
                .any(is_its_id) =>
            {
                HostMatch::Same
            }
            None => HostMatch::Different,
        }
    }

    /// Replaces the key, which makes this the identity of a new node.
    pub(super) fn renew(&mut self) {
        self.key = Secret::new(random_bytes());
        self.node_id = None;
        self.forgotten = false;
    }

    pub(super) fn mark_joined(&mut self, node_id: NodeId) {
        self.node_id = Some(node_id);
        self.previous.take_if(|_| !self.may_be_previous);
    }

    /// Whether this identity or a previous one still needs the directory with this name in `keys/`.
    pub(super) fn owns(&self, dir_name: &str) -> bool {
        self.dir_name() == dir_name || self.previous.as_ref().is_some_and(|previous| previous.owns(dir_name))
    }

    /// Adopts the addresses and host keys from an assignment. `working` is the address of the current link.
    pub(crate) fn update_trust(&mut self, assignment: &Assignment, working: &Endpoint) {
        self.trust.addresses.clone_from(&assignment.addresses);
        // Keep the working address, so that a wrong `--advertise` does not disconnect the fleet permanently.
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
        // Report the previous node if this host may be that node. That includes one with the same instance id, for
        // which this node would be a candidate if it could join.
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

    pub(super) fn dir_name(&self) -> String {
        // The hash names a stored directory, so its input must not change.
        hash([b"folder".as_slice(), self.key.expose()])
    }

    pub(super) fn dir(&self, root: &DualDir) -> DualDir {
        root.join(KEYS).join(&self.dir_name())
    }

    pub(super) fn read(root: &DualDir) -> Result<Option<Self>, Error> {
        root.read(FILE)
    }

    pub(super) fn write(&self, root: &DualDir) -> Result<(), Error> {
        root.write(FILE, self)
    }
}
