//! Reads Terraform's states.

mod file;
pub(crate) mod show_json;

use lastrites_model::api::Lineage;
use serde::Deserialize;

pub use self::file::State;
use crate::document::input;

/// Identifies a state, and counts how often it has been written. Both fields are empty before the first apply.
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

    pub(crate) fn lineage(&self) -> Option<Lineage> {
        self.lineage.parse().ok()
    }

    /// Explains why a plan that was created from this revision cannot be applied to the state as it is `now`.
    pub(crate) fn outdated_by(&self, now: &Self) -> Option<String> {
        if self.serial == 0 && now.serial == 0 {
            // A state that was never written gets a new lineage each time it is read.
            None
        } else if self.serial != 0 && self.lineage != now.lineage {
            Some("it was created from a different state than this workspace's".to_owned())
        } else if self.serial != now.serial {
            Some(format!(
                "the state has changed since the plan was created (serial {} then, {} now)",
                self.serial, now.serial
            ))
        } else {
            None
        }
    }
}
