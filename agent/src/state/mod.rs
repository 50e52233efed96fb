//! The state folder, and the one agent that may hold it.
//!
//! ```text
//! format                 the version of this layout
//! identity.json          key, instance id, evidence of the host, token, trusted addresses and host keys
//! status.json            what `status` prints
//! keys/HASH/             all that belongs to one key
//!     assignment.json
//!     checkpoint.json
//!     journal/
//! ```
//!
//! Since the journal is filed under its key, the one atomic write that changes the key also
//! empties the journal. No crash can leave a key beside another's records.

pub(crate) mod assignment;
mod identity;
mod location;
mod status;

use std::fs::File;

use lastrites_protocol::message::{Assignment, Checkpoint};
use lastrites_protocol::{NodeId, Token};
use tracing::warn;

pub use self::assignment::read_vars;
pub(crate) use self::identity::{Here, Identity, Instance};
pub use self::location::Location;
pub use self::status::Status;
use crate::folder::Folder;
use crate::hash::is_hash;
use crate::host::Sameness;
use crate::{Error, journal};

const KEYS: &str = "keys";
const JOURNAL: &str = "journal";
const CHECKPOINT: &str = "checkpoint.json";

pub(crate) struct State {
    root: Folder,
    identity: Identity,
    _lock: File,
}

impl State {
    pub(crate) fn open(location: &Location, here: &Here, token: Option<Token>) -> Result<Self, Error> {
        if token.is_none() && location.is_absent() {
            return Err(Error::NoToken);
        }
        let (root, lock) = location.claim()?;
        let identity = Identity::for_start(Identity::read(&root)?, here, token)?;
        location::initialise(&root)?;
        identity.write(&root)?;
        let state = Self { root, identity, _lock: lock };
        state.tidy_keys();
        Ok(state)
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The change holds for this process even if it cannot be stored.
    pub(crate) fn amend(&mut self, change: impl FnOnce(&mut Identity)) {
        change(&mut self.identity);
        if let Err(error) = self.identity.write(&self.root) {
            warn!("{error}");
        }
    }

    /// A controller has accepted the key.
    pub(crate) fn welcome(&mut self, node_id: NodeId) {
        self.identity.welcome(node_id);
        match self.identity.write(&self.root) {
            Ok(()) => self.tidy_keys(),
            Err(error) => warn!("{error}"),
        }
    }

    /// Becomes a new node, with a new key and nothing filed under it.
    pub(crate) fn renew(&mut self) -> Result<(), Error> {
        self.identity.renew();
        self.identity.write(&self.root)?;
        self.tidy_keys();
        Ok(())
    }

    pub(crate) fn journal_folder(&self) -> Folder {
        self.identity.folder(&self.root).join(JOURNAL)
    }

    pub(crate) fn store_assignment(&self, assignment: Assignment) {
        if let Err(error) = assignment::write(&self.identity.folder(&self.root), assignment) {
            warn!("{error}");
        }
    }

    pub(crate) fn checkpoint(&self) -> Option<Checkpoint> {
        self.identity.folder(&self.root).read(CHECKPOINT).inspect_err(|error| warn!("{error}")).ok().flatten()
    }

    pub(crate) fn store_checkpoint(&self, checkpoint: &Checkpoint) {
        if let Err(error) = self.identity.folder(&self.root).write(CHECKPOINT, checkpoint) {
            warn!("{error}");
        }
    }

    pub(crate) fn store_status(&self, status: &Status) {
        if let Err(error) = status.write(&self.root) {
            warn!("{error}");
        }
    }

    /// Leaves only the folders of keys that are still held.
    fn tidy_keys(&self) {
        let (keys, ours) = (self.root.join(KEYS), self.identity.folder_name());
        for name in keys.list().unwrap_or_default() {
            let old = keys.join(&name);
            if is_hash(&name) && !self.identity.owns(&name) && journal::void(&old.join(JOURNAL)).is_ok() {
                old.remove();
            }
        }
        // A failure shows, with its cause, at the first write.
        let _ = keys.join(&ours).make();
    }
}

/// The one that the stored identity was made under.
pub(crate) fn instance_id(location: &Location) -> Result<String, Error> {
    Ok(Identity::read(&location.find()?)?.ok_or(Error::NoToken)?.instance.id)
}

/// That of a node which has joined, and which a start here would leave behind.
pub(crate) fn would_abandon(location: &Location, here: &Here) -> Option<String> {
    let identity = Identity::read(&location.find().ok()?).ok()??;
    (identity.node_id.is_some() && identity.sameness(here) != Sameness::Same).then_some(identity.instance.id)
}

#[cfg(test)]
mod tests;
