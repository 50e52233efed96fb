//! A runbook as its author wrote it, and mistakes located in it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::parse::{self, Scripts};
use super::{Runbook, SIZE_LIMIT, Signature};
use crate::decode_text;

/// Past this many, a file is hardly a runbook, and more would only bury the first.
const MISTAKE_LIMIT: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = RunbookSource)]
pub struct Source {
    pub format: Format,
    pub text: String,
    /// The text of each file that a step names, by the path that the step gives.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// SSH signatures of the steps on the node, by the step's name.
    #[serde(default)]
    pub signatures: BTreeMap<String, String>,
}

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
    /// Bytes of [`RunbookErrors::text`]. None if it is about the whole file.
    pub span: Option<Range<usize>>,
}

/// All of a file's mistakes, in the order of the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunbookErrors {
    /// The decoded file.
    pub text: String,
    pub list: Vec<RunbookError>,
}

impl Source {
    /// Reads a runbook from a file's bytes. `read_file` fetches each file that a step names; it
    /// need not return more than [`SIZE_LIMIT`] and one bytes. With no `built_ins`, a step that
    /// `uses` one is left for the controller to check, and has no body.
    pub fn load(
        format: Format,
        bytes: &[u8],
        built_ins: Option<&[Signature]>,
        read_file: &mut dyn FnMut(&str) -> Result<Vec<u8>, String>,
    ) -> Result<(Self, Runbook), RunbookErrors> {
        Self::read(format, bytes, built_ins, read_file, Scripts::Taken)
    }

    /// Like [`Self::load`], for a runbook that is to be set. It also refuses a script that cannot be what
    /// its author meant, such as an empty one, which a runbook that is stored already may have.
    pub fn load_new(
        format: Format,
        bytes: &[u8],
        built_ins: Option<&[Signature]>,
        read_file: &mut dyn FnMut(&str) -> Result<Vec<u8>, String>,
    ) -> Result<(Self, Runbook), RunbookErrors> {
        Self::read(format, bytes, built_ins, read_file, Scripts::Checked)
    }

    fn read(
        format: Format,
        bytes: &[u8],
        built_ins: Option<&[Signature]>,
        read_file: &mut dyn FnMut(&str) -> Result<Vec<u8>, String>,
        scripts: Scripts,
    ) -> Result<(Self, Runbook), RunbookErrors> {
        let whole = |message| RunbookErrors { text: String::new(), list: vec![RunbookError { message, span: None }] };
        let mut room = SIZE_LIMIT;
        let mut decode = |bytes: &[u8]| {
            let too_large = || format!("the runbook is past the limit of {} MiB, with its files", SIZE_LIMIT >> 20);
            if bytes.len() > room {
                return Err(too_large());
            }
            let text = decode_text(bytes).map_err(|error| error.to_string())?;
            room = room.checked_sub(text.len()).ok_or_else(too_large)?;
            Ok(text)
        };
        let text = decode(bytes).map_err(whole)?;
        let mut files = BTreeMap::new();
        let parsed = match format {
            Format::Script => parse::script(&text, scripts),
            Format::Toml => parse::toml(&text, built_ins, scripts, &mut |path| {
                let text = decode(&read_file(path)?)?;
                files.insert(path.to_owned(), text.clone());
                Ok(text)
            }),
        };
        match parsed {
            Ok(runbook) => Ok((Self { format, text, files, signatures: BTreeMap::new() }, runbook)),
            Err(mut list) => {
                list.sort_by_key(|mistake| mistake.span.as_ref().map_or(usize::MAX, |span| span.start));
                list.truncate(MISTAKE_LIMIT);
                Err(RunbookErrors { text, list })
            }
        }
    }

    /// Checks a source that came from elsewhere, and returns it cleaned as [`Self::load_new`] would.
    pub fn reload(&self, built_ins: &[Signature]) -> Result<(Self, Runbook), RunbookErrors> {
        let (source, mut runbook) = Self::load_new(self.format, self.text.as_bytes(), Some(built_ins), &mut |path| {
            self.files.get(path).map(|text| text.clone().into_bytes()).ok_or_else(|| "it was not sent along".to_owned())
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
    /// The line and column of a mistake, both from 1.
    pub fn position(&self, mistake: &RunbookError) -> Option<(usize, usize)> {
        let before = self.text.get(..mistake.span.as_ref()?.start)?;
        let column = before.chars().rev().take_while(|c| *c != '\n').count();
        Some((before.matches('\n').count() + 1, column + 1))
    }
}

impl fmt::Display for RunbookErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, mistake) in self.list.iter().enumerate() {
            if index > 0 {
                f.write_str("\n")?;
            }
            if let Some((line, column)) = self.position(mistake) {
                write!(f, "line {line}, column {column}: ")?;
            }
            f.write_str(&mistake.message)?;
        }
        Ok(())
    }
}

impl std::error::Error for RunbookErrors {}
