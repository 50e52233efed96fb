//! The file in which the gate tells the provider what to do about each guard and hook that goes.
//! Gate and provider may be of different releases.

use std::collections::BTreeMap;
use std::path::Path;

use lastrites_model::api::{Problem, Reason};
use lastrites_model::runbook::IfUnreachable;
use serde::{Deserialize, Serialize};

/// Names the file. The gate sets it while Terraform plans too, when the file holds no verdict yet.
pub const VARIABLE: &str = "LASTRITES_VERDICTS";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    pub if_unreachable: Option<IfUnreachable>,
    pub wait_ms: Option<u64>,
    /// By the `id` of a guard or a hook.
    pub verdicts: BTreeMap<String, Verdict>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Tear the node down, or run the hook.
    Run(Reason),
    /// What it stands for stays, so it goes with nothing run.
    Spare,
}

#[derive(Serialize, Deserialize)]
struct File<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Verdicts {
    /// None outside the gate.
    pub fn from_environment() -> Result<Option<Self>, Problem> {
        let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) else { return Ok(None) };
        let path = Path::new(&path);
        let read = std::fs::read(path).map_err(|error| error.to_string()).and_then(|json| Self::parse(&json));
        read.map(Some).map_err(|why| {
            Problem::invalid(format!("cannot use the gate's verdicts in {}: {why}", path.display()))
                .hint(format!("Only `lastrites terraform` sets {VARIABLE}. Run that again, or unset it."))
        })
    }

    fn parse(json: &[u8]) -> Result<Self, String> {
        let File { format, content } = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        if format > FORMAT {
            return Err(format!("they have format {format}, from a newer release: upgrade the provider"));
        }
        serde_json::from_value(content).map_err(|error| error.to_string())
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(&File { format: FORMAT, content: self }).expect("its one map has strings as keys")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str =
        r#"{"format":1,"if_unreachable":"skip","wait_ms":5,"verdicts":{"guard-1":{"run":"taint"},"hook-1":"spare"}}"#;

    #[test]
    fn the_file_keeps_its_form() {
        let verdicts = Verdicts::parse(SAMPLE.as_bytes()).unwrap();
        assert_eq!(verdicts.verdicts["guard-1"], Verdict::Run(Reason::Taint));
        assert_eq!(verdicts.to_json(), SAMPLE.as_bytes());
    }

    #[test]
    fn a_newer_format_is_refused() {
        assert!(Verdicts::parse(br#"{"format":2,"verdicts":[]}"#).unwrap_err().contains("upgrade the provider"));
    }
}
