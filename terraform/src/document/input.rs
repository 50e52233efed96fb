//! Reads a plan or a state: limits its size, decodes its text, and explains why it is not valid JSON.
//!
//! Each error here completes the sentence "cannot use the plan FILE: …", so its subject is "it".

use std::io::Read;
use std::path::Path;

use lastrites_model::{decode_text, limited};
use serde::Deserialize;
use serde_json::error::Category;

pub(crate) const SIZE_LIMIT: usize = 512 << 20;

/// The path `-` means stdin.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    if path == Path::new("-") {
        return read(std::io::stdin());
    }
    // Refuse a large file by its size, rather than load half a gigabyte to find out.
    if path.metadata().is_ok_and(|it| it.len() > SIZE_LIMIT as u64) {
        return Err(format!("it is over the limit of {} MiB", SIZE_LIMIT >> 20));
    }
    limited::read_file(path, SIZE_LIMIT).map_err(|error| error.to_string())
}

pub(crate) fn read(source: impl Read) -> Result<Vec<u8>, String> {
    limited::read(source, SIZE_LIMIT).map_err(|error| error.to_string())
}

/// Also accepts UTF-16, which PowerShell's `>` writes. Plain UTF-8 is not copied.
pub(crate) fn text(bytes: Vec<u8>) -> Result<String, String> {
    decoded(bytes).map(without_wrapper_output)
}

/// The wrapper of the `setup-terraform` action prints the command before the output, and workflow commands such as
/// `::debug::` after it. No line of JSON starts like either.
fn without_wrapper_output(text: String) -> String {
    let is_from_wrapper = |line: &&str| line.starts_with("[command]") || line.starts_with("::");
    if !text.contains("\n::") && !text.starts_with("[command]") {
        return text;
    }
    text.split_inclusive('\n').filter(|line| !is_from_wrapper(line)).collect()
}

fn decoded(bytes: Vec<u8>) -> Result<String, String> {
    let bytes = match String::from_utf8(bytes) {
        Ok(text) if !text.starts_with('\u{feff}') && !text.contains('\0') => return Ok(text),
        Ok(text) => text.into_bytes(),
        // The input ends in the middle of a character.
        Err(error) if error.utf8_error().error_len().is_none() => return Err(TRUNCATED.to_owned()),
        Err(error) => error.into_bytes(),
    };
    decode_text(&bytes).map_err(|error| error.to_string())
}

const TRUNCATED: &str = "it is truncated: its JSON ends too soon";

/// The error never quotes the text, which contains secrets.
pub(crate) fn json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    match text.trim_start().chars().next() {
        None => return Err("it is empty".to_owned()),
        Some('{') => {}
        Some(_) => return Err("it is not JSON: it does not start with {".to_owned()),
    }
    serde_json::from_str(text).map_err(|error| {
        let position = format!("line {}, column {}", error.line(), error.column());
        match error.classify() {
            Category::Eof => TRUNCATED.to_owned(),
            Category::Data => format!("its JSON is not laid out as Terraform's is, at {position}"),
            _ if text.lines().next().is_some_and(|line| line.contains("\"@module\"")) => {
                "it is the log of a command run with -json: save a plan with -out, and run `show -json` on that plan"
                    .to_owned()
            }
            _ => format!("its JSON is invalid at {position}"),
        }
    })
}
