//! A file that is given as a plan: Terraform's own saved form, or its JSON.

use std::io::Cursor;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use zip::ZipArchive;

use crate::input;
use crate::state::Revision;

pub enum PlanFile {
    /// Only Terraform can read the changes in it.
    Saved(SavedPlan),
    Json(String),
}

pub struct SavedPlan {
    pub(crate) bytes: Vec<u8>,
    /// Of the state that it was made from. None if OpenTofu has encrypted the plan.
    pub(crate) made_from: Option<Revision>,
}

#[derive(Deserialize)]
struct Envelope {
    encrypted_data: Option<IgnoredAny>,
    lineage: Option<IgnoredAny>,
}

impl SavedPlan {
    pub fn is_encrypted(&self) -> bool {
        self.made_from.is_none()
    }
}

impl PlanFile {
    /// `-` is stdin. The error says what is wrong with "it".
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = input::read_file(path)?;
        if bytes.starts_with(b"PK") {
            return Ok(Self::Saved(SavedPlan { made_from: Some(made_from(&bytes)?), bytes }));
        }
        let text = input::text(bytes)?;
        // Looking first spares a plan's JSON a second parse. An encrypted state shows its lineage.
        let encrypted = text.contains("\"encrypted_data\"")
            && matches!(input::json(&text), Ok(Envelope { encrypted_data: Some(_), lineage: None }));
        Ok(if encrypted {
            Self::Saved(SavedPlan { bytes: text.into_bytes(), made_from: None })
        } else {
            Self::Json(text)
        })
    }
}

fn made_from(bytes: &[u8]) -> Result<Revision, String> {
    let mut archive =
        ZipArchive::new(Cursor::new(bytes)).map_err(|_| "it is a saved plan that is truncated or damaged")?;
    let state = archive.by_name("tfstate").map_err(|_| "it is a zip file, but not a saved plan")?;
    let revision = input::read(state).and_then(input::text).and_then(|text| Revision::parse(&text));
    revision.map_err(|why| format!("the state inside it is damaged: {why}"))
}
