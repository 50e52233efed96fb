//! What the agent last said of its link, for `status` to read, even after the agent has exited.

use std::fmt;

use lastrites_protocol::{Address, NodeId};
use serde::{Deserialize, Serialize};

use super::Location;
use crate::Error;
use crate::folder::Folder;

const FILE: &str = "status.json";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub running: bool,
    pub connected: bool,
    pub node_id: Option<NodeId>,
    pub name: Option<String>,
    pub instance_id: Option<String>,
    pub cloud: Option<String>,
    /// The address of the link, while there is one.
    pub controller: Option<Address>,
    /// Why the last link failed or ended.
    pub cause: Option<String>,
}

impl Status {
    pub fn read(location: &Location) -> Result<Self, Error> {
        let stored: Self = location.find()?.read(FILE)?.unwrap_or_default();
        // A killed agent writes no last word, so its lock is what shows that it lives.
        let running = location.is_claimed()?;
        Ok(Self {
            running,
            connected: running && stored.connected,
            controller: stored.controller.filter(|_| running),
            ..stored
        })
    }

    pub(super) fn write(&self, root: &Folder) -> Result<(), Error> {
        root.write(FILE, self)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.controller, self.running) {
            (Some(address), _) => write!(f, "connected to {address}")?,
            (None, true) => f.write_str("not connected: the agent keeps trying")?,
            (None, false) => f.write_str("not connected: the agent is not running")?,
        }
        let facts = [
            ("node", self.node_id.as_ref().map(NodeId::as_str)),
            ("name", self.name.as_deref()),
            ("instance id", self.instance_id.as_deref()),
            ("cloud", self.cloud.as_deref()),
            ("cause", self.cause.as_deref()),
        ];
        for (label, value) in facts {
            value.map_or(Ok(()), |value| write!(f, "\n{label:<12} {value}"))?;
        }
        Ok(())
    }
}
