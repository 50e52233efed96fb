//! The node's runbook and vars, as the controller last sent them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lastrites_protocol::Vars;
use lastrites_protocol::message::Assignment;
use serde::{Deserialize, Serialize};

use super::{Folder, Identity, Location};
use crate::Error;

const FILE: &str = "assignment.json";

#[derive(Serialize, Deserialize)]
struct Stored {
    runbook: String,
    runbook_version: u32,
    vars: Vars,
    steps: Vec<StoredStep>,
}

#[derive(Serialize, Deserialize)]
struct StoredStep {
    /// The bytes as they came, in base64.
    body: String,
    timeout_ms: u64,
}

pub(super) fn write(key_folder: &Folder, assignment: Assignment) -> Result<(), Error> {
    let Assignment { runbook, runbook_version, vars, steps, .. } = assignment;
    let steps = steps
        .into_iter()
        .map(|step| StoredStep { body: STANDARD.encode(step.body), timeout_ms: step.timeout_ms })
        .collect();
    key_folder.write(FILE, &Stored { runbook, runbook_version, vars, steps })
}

/// The node's vars. It needs no running agent.
pub fn read_vars(location: &Location) -> Result<Vars, Error> {
    let root = location.find()?;
    let identity = Identity::read(&root)?.ok_or(Error::NoVars)?;
    let stored: Stored = identity.folder(&root).read(FILE)?.ok_or(Error::NoVars)?;
    Ok(stored.vars)
}
