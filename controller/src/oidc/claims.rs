//! The claims of an ID token, and the identity that the audit trail shows for them.

use std::borrow::Cow;

use lastrites_model::excerpt;
use serde::Deserialize;
use serde_json::{Map, Value};

const SHOWN_CHARS: usize = 200;

/// The claims that name a repository and a run: those of GitHub Actions, GitLab and HCP Terraform.
const IDENTITIES: [(&str, &str, &str); 3] = [
    ("repository", "run", "run_id"),
    ("project_path", "job", "job_id"),
    ("terraform_full_workspace", "run", "terraform_run_id"),
];

#[derive(Deserialize)]
pub(super) struct Claims(Map<String, Value>);

impl Claims {
    /// A string, a number or a boolean.
    pub(super) fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        match self.0.get(name)? {
            Value::String(text) => Some(text.into()),
            value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string().into()),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        }
    }

    /// As JSON, and safe to print.
    pub(super) fn shown(&self, name: &str) -> String {
        excerpt(&self.0.get(name).unwrap_or(&Value::Null).to_string(), SHOWN_CHARS)
    }

    pub(super) fn identity(&self) -> String {
        let describe = |(place, noun, run)| Some(format!("{} {noun} {}", self.text(place)?, self.text(run)?));
        let identity = IDENTITIES.into_iter().find_map(describe);
        excerpt(&identity.or_else(|| self.text("sub").map(String::from)).unwrap_or_default(), SHOWN_CHARS)
    }
}
