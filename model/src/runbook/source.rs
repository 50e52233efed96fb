//! A runbook's source text, and errors with their locations in that text.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::parse::{self, ScriptLint};
use super::{Runbook, SIZE_LIMIT, Signature};
use crate::decode_text;

/// A file with more errors is probably not a runbook, and further errors would only hide the first.
const ERROR_LIMIT: usize = 100;

/// A runbook as its author wrote it. The text and the files together can be at most 1 MiB.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = RunbookSource)]
pub struct Source {
    pub format: Format,
    /// The script or the TOML document.
    pub text: String,
    /// The contents of each file that a step references with `file`, keyed by the path in the step. Default:
    /// none.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// The SSH signature of each node step, keyed by step name. Default: none.
    #[serde(default)]
    pub signatures: BTreeMap<String, String>,
}

/// The format of a runbook's text: `script` is a single script that runs on the node, and `toml` is a list of
/// steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = RunbookFormat)]
pub enum Format {
    Script,
    Toml,
}

impl Format {
    pub fn of_file(name: &str) -> Self {
        // Notepad and browsers add `.txt`, and Windows hides it.
        let name = name.trim_end().to_ascii_lowercase();
        if name.trim_end_matches(".txt").ends_with(".toml") { Self::Toml } else { Self::Script }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunbookError {
    pub message: String,
    /// A byte range of [`RunbookErrors::text`]. `None` if the error concerns the whole file.
    pub span: Option<Range<usize>>,
}

/// All errors in a file, in file order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunbookErrors {
    /// The decoded file.
    pub text: String,
    pub list: Vec<RunbookError>,
}

impl Source {
    /// Parses a runbook from a file's bytes. `read_file` returns each file that a step references, and may
    /// truncate it to [`SIZE_LIMIT`] + 1 bytes. Without `built_ins`, a step that `uses` a built-in has no body
    /// and is left for the controller to check.
    pub fn load(
        format: Format,
        bytes: &[u8],
        built_ins: Option<&[Signature]>,
        read_file: &mut dyn FnMut(&str) -> Result<Vec<u8>, String>,
    ) -> Result<(Self, Runbook), RunbookErrors> {
        Self::read(format, bytes, built_ins, read_file, ScriptLint::Off)
    }

    /// Like [`Self::load`], for a runbook that is about to be stored. Also refuses scripts that are clearly
    /// wrong, such as an empty script. A runbook that is already stored may contain such a script, and must
    /// still load.
    pub fn load_new(
        format: Format,
        bytes: &[u8],
        built_ins: Option<&[Signature]>,
        read_file: &mut dyn FnMut(&str) -> Result<Vec<u8>, String>,
    ) -> Result<(Self, Runbook), RunbookErrors> {
        Self::read(format, bytes, built_ins, read_file, ScriptLint::On)
    }

    fn read(
        format: Format,
        bytes: &[u8],
        built_ins: Option<&[Signature]>,
        read_file: &mut dyn FnMut(&str) -> Result<Vec<u8>, String>,
        lint: ScriptLint,
    ) -> Result<(Self, Runbook), RunbookErrors> {
        let file_error =
            |message| RunbookErrors { text: String::new(), list: vec![RunbookError { message, span: None }] };
        let mut remaining = SIZE_LIMIT;
        let mut decode = |bytes: &[u8]| {
            let too_large =
                || format!("the runbook is over the limit of {} MiB, including its files", SIZE_LIMIT >> 20);
            if bytes.len() > remaining {
                return Err(too_large());
            }
            let text = decode_text(bytes).map_err(|error| error.to_string())?;
            remaining = remaining.checked_sub(text.len()).ok_or_else(too_large)?;
            Ok(text)
        };
        let text = decode(bytes).map_err(file_error)?;
        let mut files = BTreeMap::new();
        let parsed = match format {
            Format::Script => parse::script(&text, lint),
            Format::Toml => parse::toml(&text, built_ins, lint, &mut |path| {
                let text = decode(&read_file(path)?)?;
                files.insert(path.to_owned(), text.clone());
                Ok(text)
            }),
        };
        match parsed {
            Ok(runbook) => Ok((Self { format, text, files, signatures: BTreeMap::new() }, runbook)),
            Err(mut list) => {
                list.sort_by_key(|error| error.span.as_ref().map_or(usize::MAX, |span| span.start));
                list.truncate(ERROR_LIMIT);
                Err(RunbookErrors { text, list })
            }
        }
    }

    /// Validates a source that a client sent, and returns it normalized as by [`Self::load_new`].
    pub fn reload(&self, built_ins: &[Signature]) -> Result<(Self, Runbook), RunbookErrors> {
        let (source, mut runbook) = Self::load_new(self.format, self.text.as_bytes(), Some(built_ins), &mut |path| {
            self.files
                .get(path)
                .map(|text| text.clone().into_bytes())
                .ok_or_else(|| "the request does not include it in `files`".to_owned())
        })?;
        let mut signatures = BTreeMap::new();
        for body in &mut runbook.bodies {
            body.signature = self.signatures.get(body.name.as_str()).cloned();
            signatures.extend(body.signature.clone().map(|signature| (body.name.to_string(), signature)));
        }
        Ok((Self { signatures, ..source }, runbook))
    }
}

impl RunbookErrors {
    /// The line and column of an error. Both start at 1.
    pub fn position(&self, error: &RunbookError) -> Option<(usize, usize)> {
        let before = self.text.get(..error.span.as_ref()?.start)?;
        let column = before.chars().rev().take_while(|c| *c != '\n').count();
        Some((before.matches('\n').count() + 1, column + 1))
    }
}

impl fmt::Display for RunbookErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, error) in self.list.iter().enumerate() {
            if index > 0 {
                f.write_str("\n")?;
            }
            if let Some((line, column)) = self.position(error) {
                write!(f, "line {line}, column {column}: ")?;
            }
            f.write_str(&error.message)?;
        }
        Ok(())
    }
}

impl std::error::Error for RunbookErrors {}
