//! Plan files: Terraform's binary saved plan, and the JSON of `terraform show -json`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Cursor};
use std::path::Path;

use prost::Message;
use serde::Deserialize;
use serde::de::IgnoredAny;
use zip::ZipArchive;

use super::Plan;
use super::variables::Variables;
use crate::document::input;
use crate::private_file;
use crate::state::Revision;

pub enum PlanFile {
    /// Only Terraform can read the changes in a saved plan.
    Saved(SavedPlan),
    Json(String),
}

#[derive(Default)]
pub struct SavedPlan {
    pub(crate) bytes: Vec<u8>,
    /// The revision of the state that the plan was created from. None if OpenTofu has encrypted the plan.
    pub(crate) state_revision: Option<Revision>,
    pub(super) previous_state: Option<String>,
    /// The source files that the plan was created from, by their path in the archive. Empty if it is encrypted.
    pub(crate) sources: Sources,
    variables: Variables,
}

pub(crate) type Sources = BTreeMap<String, Vec<u8>>;

/// A saved plan together with its JSON. Both contain secrets.
pub struct ShownPlan {
    pub json: String,
    pub saved: SavedPlan,
}

impl ShownPlan {
    pub fn parse(&self) -> Result<Plan<'_>, String> {
        Plan::parse_with(&self.json, &self.saved)
    }
}

/// Returns the `-out` flag with which `terraform plan` saves a plan that only this user can read. It creates the file
/// first, because Terraform keeps the mode of an existing file.
pub fn private_out_flag(file: &Path) -> io::Result<OsString> {
    private_file::write(file, b"")?;
    let mut flag = OsString::from("-out=");
    flag.push(file);
    Ok(flag)
}

#[derive(Deserialize)]
struct Envelope {
    encrypted_data: Option<IgnoredAny>,
    lineage: Option<IgnoredAny>,
}

impl SavedPlan {
    pub fn is_encrypted(&self) -> bool {
        self.state_revision.is_none()
    }

    /// The plan's variables as `TF_VAR_…`, which every command of every release accepts. `show` and `state pull` need
    /// the variables that are used in a module's source.
    pub fn environment(&self) -> Vec<(String, String)> {
        self.variables.environment()
    }

    /// The addresses that were given to `-target`.
    pub(crate) fn targets(&self) -> &[String] {
        &self.variables.targets
    }

    /// The addresses that were given to `-replace`.
    pub(crate) fn forced_replacements(&self) -> &[String] {
        &self.variables.replaced
    }

    /// Terraform does not save the values of these variables, and does not apply the plan without them.
    pub(crate) fn variables_needed_again(&self) -> &[String] {
        &self.variables.needed_again
    }
}

impl PlanFile {
    /// The path `-` means stdin. The error completes the sentence "cannot use the plan: …".
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = input::read_file(path)?;
        if bytes.starts_with(b"PK") {
            return unpack(bytes).map(Self::Saved);
        }
        let text = input::text(bytes)?;
        // The substring test avoids parsing a plan's JSON twice. Unlike a plan, an encrypted state has a lineage.
        let encrypted = text.contains("\"encrypted_data\"")
            && matches!(input::json(&text), Ok(Envelope { encrypted_data: Some(_), lineage: None }));
        Ok(if encrypted {
            Self::Saved(SavedPlan { bytes: text.into_bytes(), ..SavedPlan::default() })
        } else {
            Self::Json(text)
        })
    }
}

fn unpack(bytes: Vec<u8>) -> Result<SavedPlan, String> {
    let mut archive =
        ZipArchive::new(Cursor::new(&bytes)).map_err(|_| "it is a saved plan that is truncated or damaged")?;
    let is_source = |name: &&str| name.starts_with("tfconfig/m-");
    let source_names: Vec<_> = archive.file_names().filter(is_source).map(str::to_owned).collect();
    let mut member = |name: &str| archive.by_name(name).ok().map(input::read);
    let state = member("tfstate").ok_or("it is a zip file, but not a saved plan")?;
    let revision = state.and_then(input::text).and_then(|text| Revision::parse(&text));
    let state_revision = Some(revision.map_err(|why| format!("the state inside it is damaged: {why}"))?);
    // Terraform does not guarantee the format of the other members, so errors in them are ignored. Terraform itself
    // refuses a plan in which they are damaged.
    let previous_state = member("tfstate-prev").and_then(|state| input::text(state.ok()?).ok());
    let variables = member("tfplan").and_then(|record| Variables::decode(record.ok()?.as_slice()).ok());
    let sources = source_names.into_iter().filter_map(|name| Some((name.clone(), member(&name)?.ok()?))).collect();
    Ok(SavedPlan { bytes, state_revision, previous_state, sources, variables: variables.unwrap_or_default() })
}
