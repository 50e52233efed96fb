//! Reads Terraform's states.

mod file;
pub(crate) mod shown;

use serde::Deserialize;

pub use self::file::State;
use crate::input;

/// Which state this is, and how often it has been written. Both are empty before the first apply.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct Revision {
    lineage: String,
    serial: u64,
}

impl Revision {
    pub(crate) fn parse(state: &str) -> Result<Self, String> {
        if state.trim().is_empty() { Ok(Self::default()) } else { input::json(state) }
    }

    /// Why a plan that was made from this state cannot be applied to the one that there is `now`.
    pub(crate) fn outdated_by(&self, now: &Self) -> Option<String> {
        if self.serial == 0 && now.serial == 0 {
            // A state that was never written gets a new lineage each time that it is read.
            None
        } else if self.serial != 0 && self.lineage != now.lineage {
            Some("it was made from another state than this workspace's".to_owned())
        } else if self.serial != now.serial {
            Some(format!("the state has changed since it was made (serial {} then, {} now)", self.serial, now.serial))
        } else {
            None
        }
    }
}
