//! Joins our script with a user's own user-data, in the way that cloud-init reads it.

use std::io::Read;

use flate2::read::MultiGzDecoder;

use super::mime::{self, Part};
use super::script::SIGNATURE;
use crate::{Secret, decode_text};

/// Of a file, and of what it holds if it is gzipped. Far more than any cloud takes.
pub const OWN_LIMIT: usize = 4 << 20;

const SCRIPT: &str = "text/x-shellscript";
/// cloud-init runs scripts and `runcmd` in the order of their file names. Of the characters that it
/// keeps in a name, this one's first is the lowest, so it comes even before `00-setup.sh`.
const OUR_NAME: &str = "(lastrites)";
/// How cloud-init tells a file's type. Where one beginning continues another, the longer is first.
const TYPES: [(&str, &str); 9] = [
    ("#!", SCRIPT),
    ("#cloud-config-archive", "text/cloud-config-archive"),
    ("#cloud-config-jsonp", "text/cloud-config-jsonp"),
    ("#cloud-config", "text/cloud-config"),
    ("#cloud-boothook", "text/cloud-boothook"),
    ("#include-once", "text/x-include-once-url"),
    ("#include", "text/x-include-url"),
    ("#part-handler", "text/part-handler"),
    ("## template: jinja", "text/jinja2"),
];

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
        let begins = |with: &str| start.get(..with.len()).is_some_and(|start| start.eq_ignore_ascii_case(with));
        let mut parts = match TYPES.into_iter().find(|(beginning, _)| begins(beginning)) {
            // The kernel finds `#!` only at the very start.
            Some((_, SCRIPT)) => vec![Part::new(SCRIPT, start)],
            Some((_, media_type)) => vec![Part::new(media_type, &text)],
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
        let is_early = |part: &Part| part.media_type().starts_with("text/x-shellscript-per-");
        let drops_scripts = |Part { body, .. }: &Part| {
            body.lines().any(|line| line.starts_with("cloud_final_modules:"))
                && !body.replace('_', "-").contains("scripts-user")
        };
        let early = "cloud-init runs per-boot, per-instance and per-once scripts before the agent is installed";
        let dropped = "cloud_final_modules is set without scripts-user, so cloud-init will not install the agent";
        [(self.parts.iter().any(is_early), early), (self.parts.iter().any(drops_scripts), dropped)]
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, warning)| warning.to_owned())
            .collect()
    }
}

fn unpacked(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let mut plain = Vec::new();
    if bytes.starts_with(&[0x1f, 0x8b]) && bytes.len() <= OWN_LIMIT {
        let mut decoder = MultiGzDecoder::new(bytes).take(OWN_LIMIT as u64 + 1);
        decoder.read_to_end(&mut plain).map_err(|error| format!("its gzip is damaged: {error}"))?;
    } else {
        plain.extend(bytes);
    }
    if plain.len() > OWN_LIMIT { Err(format!("it is past the limit of {} MiB", OWN_LIMIT >> 20)) } else { Ok(plain) }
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
