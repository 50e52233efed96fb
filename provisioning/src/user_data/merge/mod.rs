//! Joins our script with a user's own user-data, in the way that cloud-init reads it.

use super::contents::{self, SCRIPT, type_of, unpacked};
use super::mime::{self, Part};
use super::modules::Modules;
use super::script::SIGNATURE;
use lastrites_model::{Secret, decode_text};

/// cloud-init runs scripts and `runcmd` in the order of their file names. Of the characters that it
/// keeps in a name, this one's first is the lowest, so it comes even before `00-setup.sh`.
const OUR_NAME: &str = "(lastrites)";

/// The user-data that a user had before lastrites.
pub struct OwnUserData {
    parts: Vec<Part>,
}

impl OwnUserData {
    /// No error quotes the content, which may hold secrets.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = text(&unpacked(bytes)?)?;
        if text.contains(SIGNATURE) {
            return Err("it installs the lastrites agent already: merge the file that it was made from".to_owned());
        }
        let start = text.trim_start();
        let mut parts = match type_of(start) {
            // The kernel finds `#!` only at the very start.
            Some(SCRIPT) => vec![Part::new(SCRIPT, start)],
            Some(media_type) => vec![Part::new(media_type, &text)],
            None if start.is_empty() => return Err("it is empty".to_owned()),
            None => document(start)?.leaves()?,
        };
        for Part { body, .. } in &mut parts {
            // As in cloud-init, the first line decides: a stray carriage return further on may be meant.
            if body.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r')) {
                *body = decode_text(body.as_bytes()).map_err(|error| error.to_string())?;
            }
        }
        Ok(Self { parts })
    }

    /// Ours is the last part, so that theirs keep the numbers that cloud-init names them by.
    pub fn merged_with(&self, script: &Secret<String>) -> Secret<String> {
        let ours = Part::new(SCRIPT, script.expose()).named(OUR_NAME);
        Secret::new(mime::multipart(self.parts.iter().chain([&ours])))
    }

    /// What in it may not go with our script as its owner expects.
    pub fn warnings(&self) -> Vec<String> {
        let (mut modules, mut is_early, mut unread) = (Modules::default(), false, None);
        for content in self.parts.iter().flat_map(contents::of) {
            is_early |= content.media_type.starts_with("text/x-shellscript-per-");
            unread = unread.or(modules.merge(&content).err());
        }
        let early = "cloud-init runs per-boot, per-instance and per-once scripts before the agent is installed";
        let dropped = "cloud_final_modules is set without scripts-user, so cloud-init will not install the agent";
        let unread = unread.map(|mistake| {
            format!(
                "a cloud-config is not valid YAML ({mistake}), so it may leave scripts-user out of \
                 cloud_final_modules, and cloud-init would then not install the agent"
            )
        });
        let warnings =
            [is_early.then(|| early.to_owned()), modules.lack_scripts_user().then(|| dropped.to_owned()), unread];
        warnings.into_iter().flatten().collect()
    }
}

/// UTF-8 keeps its line endings here, since each part of a multipart has its own.
fn text(bytes: &[u8]) -> Result<String, String> {
    let decoded = decode_text(bytes).map_err(|error| error.to_string())?;
    let as_written = str::from_utf8(bytes).ok().filter(|text| text.contains('\n'));
    Ok(as_written.map_or(decoded, |text| text.trim_start_matches('\u{feff}').to_owned()))
}

fn document(text: &str) -> Result<Part, &'static str> {
    // Python's mail library, and so `write-mime-multipart`, may begin with a mailbox's From line.
    let text = text.strip_prefix("From ").and_then(|rest| rest.split_once('\n')).map_or(text, |(_, rest)| rest);
    Some(Part::parse(text)).filter(|part| part.header("Content-Type").is_some()).ok_or(
        "cloud-init would ignore it: it must begin with #cloud-config, #!, #include, #cloud-boothook, \
         #part-handler, `## template: jinja` or MIME headers, and not be in base64",
    )
}

#[cfg(test)]
mod tests;
