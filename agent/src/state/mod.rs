//! The state directory, which only one agent may use at a time. Its layout is a stored format:
//!
//! ```text
//! format                 the version of this layout
//! identity.json          key, instance id, host identifiers, token, trusted addresses and host keys
//! status.json            what `status` prints
//! keys/HASH/             everything that belongs to one key
//!     assignment.json
//!     checkpoint.json
//!     journal/
//! trial/                 a copy of all this, while a new program is tried
//! ```
//!
//! The journal is stored under its key, so the atomic write that changes the key also starts an empty journal. No
//! crash can pair a key with the records of another key.

pub(crate) mod assignment;
mod identity;
mod location;
mod status;

use std::fs::File;

use lastrites_protocol::message::{Assignment, Checkpoint};
use lastrites_protocol::{NodeId, Token};
use tracing::warn;

pub use self::assignment::read_vars;
pub(crate) use self::identity::{CurrentHost, Identity, Instance};
pub use self::location::Location;
pub use self::status::Status;
use crate::host::HostMatch;
use crate::storage::{DualDir, is_hash};
use crate::{Error, journal};

const KEYS: &str = "keys";
const JOURNAL: &str = "journal";
const CHECKPOINT: &str = "checkpoint.json";

pub(crate) struct State {
    root: DualDir,
    identity: Identity,
    _lock: File,
}

impl State {
    pub(crate) fn open(location: &Location, current_host: &CurrentHost, token: Option<Token>) -> Result<Self, Error> {
        if token.is_none() && location.is_absent() {
            return Err(Error::NoToken);
        }
        let (root, lock) = location.lock()?;
        let identity = Identity::for_start(Identity::read(&root)?, current_host, token)?;
        location::initialise(&root)?;
        identity.write(&root)?;
        let state = Self { root, identity, _lock: lock };
        state.prune_key_dirs();
        Ok(state)
    }

    pub(crate) fn root(&self) -> &DualDir {
        &self.root
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The change applies to this process even if it cannot be stored.
    pub(crate) fn update_identity(&mut self, change: impl FnOnce(&mut Identity)) {
        change(&mut self.identity);
        if let Err(error) = self.identity.write(&self.root) {
            warn!("{error}");
        }
    }

    /// Call this when a controller has accepted the key.
    pub(crate) fn mark_joined(&mut self, node_id: NodeId) {
        self.identity.mark_joined(node_id);
        match self.identity.write(&self.root) {
            Ok(()) => self.prune_key_dirs(),
            Err(error) => warn!("{error}"),
        }
    }

    /// Becomes a new node, with a new key and an empty journal.
    pub(crate) fn renew(&mut self) -> Result<(), Error> {
        self.identity.renew();
        self.identity.write(&self.root)?;
        self.prune_key_dirs();
        Ok(())
    }

    pub(crate) fn journal_dir(&self) -> DualDir {
        self.identity.dir(&self.root).join(JOURNAL)
    }

    pub(crate) fn store_assignment(&self, assignment: Assignment) {
        if let Err(error) = assignment::write(&self.identity.dir(&self.root), assignment) {
            warn!("{error}");
        }
    }

    pub(crate) fn assignment(&self) -> Result<assignment::StoredAssignment, Error> {
        assignment::read_in(&self.identity.dir(&self.root))
    }

    pub(crate) fn suspend_on_shutdown(&self) {
        if let Err(error) = assignment::suspend_on_shutdown(&self.identity.dir(&self.root)) {
            warn!("{error}");
        }
    }

    pub(crate) fn checkpoint(&self) -> Option<Checkpoint> {
        self.identity.dir(&self.root).read(CHECKPOINT).inspect_err(|error| warn!("{error}")).ok().flatten()
    }

    pub(crate) fn store_checkpoint(&self, checkpoint: &Checkpoint) {
        if let Err(error) = self.identity.dir(&self.root).write(CHECKPOINT, checkpoint) {
            warn!("{error}");
        }
    }

    pub(crate) fn store_status(&self, status: &Status) {
        if let Err(error) = status.write(&self.root) {
            warn!("{error}");
        }
    }

    /// Removes the directories of keys that are no longer used, and creates the directory of the current key.
    fn prune_key_dirs(&self) {
        let (keys, ours) = (self.root.join(KEYS), self.identity.dir_name());
        for name in keys.list().unwrap_or_default() {
            let old = keys.join(&name);
            if is_hash(&name) && !self.identity.owns(&name) && journal::invalidate(&old.join(JOURNAL)).is_ok() {
                old.remove();
            }
        }
        // If this fails, the first write reports the cause.
        let _ = keys.join(&ours).create();
    }
}

/// The instance id of the stored identity.
pub(crate) fn instance_id(location: &Location) -> Result<String, Error> {
    Ok(Identity::read(&location.find()?)?.ok_or(Error::NoToken)?.instance.id)
}

/// If a start on this host would replace a node that has joined, returns that node's instance id.
pub(crate) fn instance_id_to_be_replaced(location: &Location, current_host: &CurrentHost) -> Option<String> {
    let identity = Identity::read(&location.find().ok()?).ok()??;
    (identity.node_id.is_some() && identity.match_host(current_host) != HostMatch::Same).then_some(identity.instance.id)
}

#[cfg(test)]
mod tests;
