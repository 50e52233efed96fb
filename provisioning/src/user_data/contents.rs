//! What cloud-init finds in a part of user-data, once it has decoded, unpacked and typed it.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::mime::Part;
use lastrites_model::{decode_text, yaml};

/// Of a file, and of what it holds if it is gzipped. Far more than any cloud takes.
pub const OWN_LIMIT: usize = 4 << 20;

pub(super) const SCRIPT: &str = "text/x-shellscript";
pub(super) const CLOUD_CONFIG: &str = "text/cloud-config";
pub(super) const JSON_PATCH: &str = "text/cloud-config-jsonp";
const ARCHIVE: &str = "text/cloud-config-archive";
const TEMPLATE: &str = "text/jinja2";
/// How cloud-init tells a file's type. Where one beginning continues another, the longer is first.
pub(super) const TYPES: [(&str, &str); 9] = [
    ("#!", SCRIPT),
    ("#cloud-config-archive", ARCHIVE),
    ("#cloud-config-jsonp", JSON_PATCH),
    ("#cloud-config", CLOUD_CONFIG),
    ("#cloud-boothook", "text/cloud-boothook"),
    ("#include-once", "text/x-include-once-url"),
    ("#include", "text/x-include-url"),
    ("#part-handler", "text/part-handler"),
    ("## template: jinja", TEMPLATE),
];

pub(super) struct Content {
    pub(super) media_type: String,
    pub(super) text: String,
    /// From its header.
    pub(super) merge_type: Option<String>,
}

/// Of an archive.
#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    Bare(String),
    Typed {
        content: String,
        r#type: Option<String>,
        #[serde(rename = "Merge-Type", alias = "X-Merge-Type")]
        merge_type: Option<String>,
    },
    Other(IgnoredAny),
}

/// One, or each of an archive's, or none if it is no text.
pub(super) fn of(part: &Part) -> Vec<Content> {
    let bytes = part.decoded().and_then(|bytes| unpacked(&bytes).ok());
    let Some(text) = bytes.and_then(|bytes| decode_text(&bytes).ok()) else { return Vec::new() };
    let mut media_type = part.media_type();
    // The last is for gzip, which goes by many names.
    if ["text/plain", "text/x-not-multipart", SCRIPT].contains(&&*media_type) || media_type.starts_with("application/")
    {
        media_type = type_of(&text).map_or(media_type, str::to_owned);
    }
    if media_type != ARCHIVE {
        let merge_type = part.header("Merge-Type").or(part.header("X-Merge-Type")).map(str::to_owned);
        return vec![Content { media_type, text, merge_type }.rendered()];
    }
    let entries = from_yaml::<Vec<Entry>>(&text).unwrap_or_default().into_iter().filter_map(|entry| match entry {
        Entry::Bare(text) => Some((text, None, None)),
        Entry::Typed { content, r#type, merge_type } => Some((content, r#type, merge_type)),
        Entry::Other(_) => None,
    });
    let content = |(text, media_type, merge_type): (String, Option<String>, _)| {
        let media_type = media_type.unwrap_or_else(|| type_of(&text).unwrap_or(CLOUD_CONFIG).to_owned());
        Content { media_type, text, merge_type }.rendered()
    };
    entries.map(content).collect()
}

impl Content {
    /// Only the host can render a template. Here each expression becomes a word, and every branch is taken.
    fn rendered(self) -> Self {
        if self.media_type != TEMPLATE {
            return self;
        }
        let mut text = self.text.trim_start().split_once('\n').map_or("", |(_, rest)| rest).to_owned();
        for (open, close, word) in [("{#", "#}", ""), ("{%", "%}", ""), ("{{", "}}", "x")] {
            let mut pieces = text.split(open);
            let first = pieces.next().unwrap_or_default();
            let after =
                pieces.flat_map(|piece| piece.split_once(close).map_or([open, piece], |(_, rest)| [word, rest]));
            text = [first].into_iter().chain(after).collect();
        }
        // The line that was taken off is put back empty, so that the others keep their numbers.
        Self { media_type: type_of(&text).unwrap_or(TEMPLATE).to_owned(), text: format!("\n{text}"), ..self }
    }
}

pub(super) fn type_of(text: &str) -> Option<&'static str> {
    let start = text.trim_start();
    let begins = |with: &str| start.get(..with.len()).is_some_and(|start| start.eq_ignore_ascii_case(with));
    TYPES.into_iter().find(|(beginning, _)| begins(beginning)).map(|(_, media_type)| media_type)
}

pub(super) fn unpacked(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let mut plain = Vec::new();
    if bytes.starts_with(&[0x1f, 0x8b]) && bytes.len() <= OWN_LIMIT {
        let mut decoder = MultiGzDecoder::new(bytes).take(OWN_LIMIT as u64 + 1);
        decoder.read_to_end(&mut plain).map_err(|error| format!("its gzip is damaged: {error}"))?;
    } else {
        plain.extend(bytes);
    }
    if plain.len() > OWN_LIMIT { Err(format!("it is past the limit of {} MiB", OWN_LIMIT >> 20)) } else { Ok(plain) }
}

/// As lenient as PyYAML, which takes the last of a repeated key.
pub(super) fn from_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        ignore_binary_tag_for_string: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    let document = serde_saphyr::from_str_with_options::<Option<T>>(text, options);
    document.map(Option::unwrap_or_default).map_err(|error| yaml::mistake(text, &error))
}
