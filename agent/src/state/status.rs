//! The last status of the agent's link. `lastrites-agent status` reads it, even after the agent has exited.

use std::fmt;

use lastrites_protocol::{Endpoint, NodeId};
use serde::{Deserialize, Serialize};

use super::Location;
use crate::Error;
use crate::storage::DualDir;

const FILE: &str = "status.json";

/// The content of `status.json`, and the `--json` output of `status` and `run`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub running: bool,
    pub connected: bool,
    pub node_id: Option<NodeId>,
    pub name: Option<String>,
    pub instance_id: Option<String>,
    pub cloud: Option<String>,
    /// The controller's address, while the agent is connected.
    pub controller: Option<Endpoint>,
    /// Why the last link failed or ended.
    pub cause: Option<String>,
}

impl Status {
    pub fn read(location: &Location) -> Result<Self, Error> {
        let stored: Self = location.find()?.read(FILE)?.unwrap_or_default();
        // A killed agent cannot update its status, so use the lock to find out whether it is running.
        let running = location.is_locked()?;
        Ok(Self {
            running,
            connected: running && stored.connected,
            controller: stored.controller.filter(|_| running),
            ..stored
        })
    }

    pub(super) fn write(&self, root: &DualDir) -> Result<(), Error> {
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
        let fields = [
            ("node", self.node_id.as_ref().map(NodeId::as_str)),
            ("name", self.name.as_deref()),
            ("instance id", self.instance_id.as_deref()),
            ("cloud", self.cloud.as_deref()),
            ("cause", self.cause.as_deref()),
        ];
        for (label, value) in fields {
            value.map_or(Ok(()), |value| write!(f, "\n{label:<12} {value}"))?;
        }
        Ok(())
    }
}
