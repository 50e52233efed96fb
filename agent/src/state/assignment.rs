//! The node's runbook and vars, as the controller last sent them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lastrites_protocol::Vars;
use lastrites_protocol::message::{AssignedStep, Assignment, ShutdownAssignment};
use serde::{Deserialize, Serialize};

use super::{Identity, Location};
use crate::Error;
use crate::storage::DualDir;

const FILE: &str = "assignment.json";

/// The content of `assignment.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredAssignment {
    runbook: String,
    runbook_version: u32,
    pub(crate) vars: Vars,
    pub(crate) steps: Vec<StoredStep>,
    pub(crate) on_shutdown: Option<ShutdownAssignment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) on_notice: Option<ShutdownAssignment>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredStep {
    /// The step's body exactly as it was received, in base64.
    body: String,
    pub(crate) timeout_ms: u64,
    pub(crate) retries: u32,
    pub(crate) repeatable: bool,
    pub(crate) may_fail: bool,
}

impl From<AssignedStep> for StoredStep {
    fn from(AssignedStep { body, timeout_ms, retries, repeatable, may_fail }: AssignedStep) -> Self {
        Self { body: STANDARD.encode(body), timeout_ms, retries, repeatable, may_fail }
    }
}

impl StoredStep {
    pub(crate) fn body(&self) -> Option<Vec<u8>> {
        STANDARD.decode(&self.body).ok()
    }
}

pub(super) fn write(key_dir: &DualDir, assignment: Assignment) -> Result<(), Error> {
    let Assignment { runbook, runbook_version, vars, steps, on_shutdown, on_notice, .. } = assignment;
    let steps = steps.into_iter().map(StoredStep::from).collect();
    key_dir.write(FILE, &StoredAssignment { runbook, runbook_version, vars, steps, on_shutdown, on_notice })
}

/// Lasts until the controller sends the next assignment.
pub(super) fn suspend_on_shutdown(key_dir: &DualDir) -> Result<(), Error> {
    match key_dir.read::<StoredAssignment>(FILE)? {
        Some(stored) if stored.on_shutdown.is_some() => {
            key_dir.write(FILE, &StoredAssignment { on_shutdown: None, ..stored })
        }
        _ => Ok(()),
    }
}

pub(super) fn read_in(key_dir: &DualDir) -> Result<StoredAssignment, Error> {
    key_dir.read(FILE)?.ok_or(Error::NoVars)
}

/// Works without a running agent, and takes no lock.
pub(crate) fn read(location: &Location) -> Result<StoredAssignment, Error> {
    let root = location.find()?;
    let identity = Identity::read(&root)?.ok_or(Error::NoVars)?;
    read_in(&identity.dir(&root))
}

/// Reads the node's vars. Works without a running agent.
pub fn read_vars(location: &Location) -> Result<Vars, Error> {
    read(location).map(|stored| stored.vars)
}
