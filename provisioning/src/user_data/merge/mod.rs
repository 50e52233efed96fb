//! Merges the install script with a user's existing user data, in a form that cloud-init reads correctly.

use std::path::Path;

use lastrites_model::{Secret, decode_text, limited};

use super::cloud_init_modules::Modules;
use super::contents::{self, SCRIPT, SIZE_LIMIT, decompress, detect_type};
use super::mime::{self, Part};
use super::script::HEADER_COMMENT;

/// cloud-init runs scripts and `runcmd` in the order of their file names. `(` is the lowest character that
/// cloud-init keeps in a name, so the install script runs even before `00-setup.sh`.
const SCRIPT_FILE_NAME: &str = "(lastrites)";

/// The user's own user data, which does not install the agent.
pub struct CustomUserData {
    parts: Vec<Part>,
}

impl CustomUserData {
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::parse(&limited::read_file(path, SIZE_LIMIT).map_err(|error| error.to_string())?)
    }

    /// Errors never quote the content, which may contain secrets.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = decode_keeping_line_endings(&decompress(bytes)?)?;
        if text.contains(HEADER_COMMENT) {
            return Err("it already installs the lastrites agent: merge the original file instead".to_owned());
        }
        let start = text.trim_start();
        let mut parts = match detect_type(start) {
            // The kernel recognizes `#!` only at the very start of a file.
            Some(SCRIPT) => vec![Part::new(SCRIPT, start)],
            Some(media_type) => vec![Part::new(media_type, &text)],
            None if start.is_empty() => return Err("it is empty".to_owned()),
            None => parse_mime(start)?.leaves()?,
        };
        for Part { body, .. } in &mut parts {
            // As in cloud-init, the first line decides whether line endings are converted. A carriage return on a
            // later line may be intentional.
            if body.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r')) {
                *body = decode_text(body.as_bytes()).map_err(|error| error.to_string())?;
            }
        }
        Ok(Self { parts })
    }

    /// The install script is the last part, so that the user's parts keep the numbers by which cloud-init names
    /// them.
    pub fn merged_with(&self, script: &Secret<String>) -> Secret<String> {
        let install_script = Part::new(SCRIPT, script.expose()).named(SCRIPT_FILE_NAME);
        Secret::new(mime::multipart(self.parts.iter().chain([&install_script])))
    }

    /// Describes anything in this user data that would run before the install script, or stop it from running.
    pub fn warnings(&self) -> Vec<String> {
        let (mut modules, mut is_early, mut yaml_error) = (Modules::default(), false, None);
        for content in self.parts.iter().flat_map(contents::of_part) {
            is_early |= content.media_type.starts_with("text/x-shellscript-per-");
            yaml_error = yaml_error.or(modules.merge(&content).err());
        }
        let early = "cloud-init runs per-boot, per-instance and per-once scripts before the agent is installed";
        let dropped = "cloud_final_modules is set without scripts-user, so cloud-init will not install the agent";
        let yaml_error = yaml_error.map(|error| {
            format!(
                "a cloud-config is not valid YAML ({error}), so it may leave scripts-user out of \
                 cloud_final_modules, and cloud-init would then not install the agent"
            )
        });
        let warnings =
            [is_early.then(|| early.to_owned()), modules.lacks_scripts_user().then(|| dropped.to_owned()), yaml_error];
        warnings.into_iter().flatten().collect()
    }
}

/// UTF-8 text keeps its line endings, because each part of a multipart document may use different ones.
fn decode_keeping_line_endings(bytes: &[u8]) -> Result<String, String> {
    let decoded = decode_text(bytes).map_err(|error| error.to_string())?;
    let as_written = str::from_utf8(bytes).ok().filter(|text| text.contains('\n'));
    Ok(as_written.map_or(decoded, |text| text.trim_start_matches('\u{feff}').to_owned()))
}

fn parse_mime(text: &str) -> Result<Part, &'static str> {
    // Python's mail library, and therefore `write-mime-multipart`, may start the document with an mbox `From`
    // line.
    let text = text.strip_prefix("From ").and_then(|rest| rest.split_once('\n')).map_or(text, |(_, rest)| rest);
    Some(Part::parse(text)).filter(|part| part.header("Content-Type").is_some()).ok_or(
        "cloud-init would ignore it: it must begin with #cloud-config, #!, #include, #cloud-boothook, \
         #part-handler, `## template: jinja` or MIME headers, and not be in base64",
    )
}

#[cfg(test)]
mod tests;
