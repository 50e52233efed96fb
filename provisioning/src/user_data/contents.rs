//! Decodes and decompresses a part of user data, and detects its type, in the same way as cloud-init.

use std::io::ErrorKind;

use flate2::read::MultiGzDecoder;
use lastrites_model::{decode_text, limited, yaml};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::mime::Part;

/// The limit for a file, both before and after decompression. It is far more than any cloud accepts.
pub(super) const SIZE_LIMIT: usize = 4 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) const SCRIPT: &str = "text/x-shellscript";
pub(super) const CLOUD_CONFIG: &str = "text/cloud-config";
pub(super) const JSON_PATCH: &str = "text/cloud-config-jsonp";
const ARCHIVE: &str = "text/cloud-config-archive";
const TEMPLATE: &str = "text/jinja2";
/// The prefixes by which cloud-init detects a file's type. If one prefix extends another, the longer comes first.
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
    /// The value of the part's `Merge-Type` header.
    pub(super) merge_type: Option<String>,
}

/// An entry of a `#cloud-config-archive`.
#[derive(Deserialize)]
#[serde(untagged)]
enum ArchiveEntry {
    Bare(String),
    Typed {
        content: String,
        r#type: Option<String>,
        #[serde(rename = "Merge-Type", alias = "X-Merge-Type")]
        merge_type: Option<String>,
    },
    Other(IgnoredAny),
}

/// Returns the content of the part, or of each entry if the part is an archive. Empty if the part is not text.
pub(super) fn of_part(part: &Part) -> Vec<Content> {
    let bytes = part.decoded().and_then(|bytes| decompress(&bytes).ok());
    let Some(text) = bytes.and_then(|bytes| decode_text(&bytes).ok()) else { return Vec::new() };
    let mut media_type = part.media_type();
    // `application/` covers gzip, which has many media types.
    if ["text/plain", "text/x-not-multipart", SCRIPT].contains(&&*media_type) || media_type.starts_with("application/")
    {
        media_type = detect_type(&text).map_or(media_type, str::to_owned);
    }
    if media_type != ARCHIVE {
        let merge_type = part.header("Merge-Type").or(part.header("X-Merge-Type")).map(str::to_owned);
        return vec![Content { media_type, text, merge_type }.expand_template()];
    }
    let entries =
        from_yaml::<Vec<ArchiveEntry>>(&text).unwrap_or_default().into_iter().filter_map(|entry| match entry {
            ArchiveEntry::Bare(text) => Some((text, None, None)),
            ArchiveEntry::Typed { content, r#type, merge_type } => Some((content, r#type, merge_type)),
            ArchiveEntry::Other(_) => None,
        });
    let content = |(text, media_type, merge_type): (String, Option<String>, _)| {
        let media_type = media_type.unwrap_or_else(|| detect_type(&text).unwrap_or(CLOUD_CONFIG).to_owned());
        Content { media_type, text, merge_type }.expand_template()
    };
    entries.map(content).collect()
}

impl Content {
    /// Approximates a Jinja template, which only the host can render: each expression becomes a placeholder, and
    /// every branch is included.
    fn expand_template(self) -> Self {
        if self.media_type != TEMPLATE {
            return self;
        }
        let mut text = self.text.trim_start().split_once('\n').map_or("", |(_, rest)| rest).to_owned();
        for (open, close, placeholder) in [("{#", "#}", ""), ("{%", "%}", ""), ("{{", "}}", "x")] {
            let mut pieces = text.split(open);
            let first = pieces.next().unwrap_or_default();
            let after =
                pieces.flat_map(|piece| piece.split_once(close).map_or([open, piece], |(_, rest)| [placeholder, rest]));
            text = [first].into_iter().chain(after).collect();
        }
        // An empty line replaces the removed first line, so that errors have the right line numbers.
        Self { media_type: detect_type(&text).unwrap_or(TEMPLATE).to_owned(), text: format!("\n{text}"), ..self }
    }
}

pub(super) fn detect_type(text: &str) -> Option<&'static str> {
    let start = text.trim_start();
    let starts_with = |prefix: &str| start.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    TYPES.into_iter().find(|(prefix, _)| starts_with(prefix)).map(|(_, media_type)| media_type)
}

/// Decompresses `bytes` if they are gzipped, and enforces [`SIZE_LIMIT`].
pub(super) fn decompress(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let plain = if bytes.starts_with(&GZIP_MAGIC) && bytes.len() <= SIZE_LIMIT {
        limited::read(MultiGzDecoder::new(bytes), SIZE_LIMIT)
    } else {
        limited::read(bytes, SIZE_LIMIT)
    };
    plain.map_err(|error| match error.kind() {
        ErrorKind::FileTooLarge => error.to_string(),
        _ => format!("its gzip is damaged: {error}"),
    })
}

/// Parses as leniently as PyYAML, which uses the last value of a repeated key.
pub(super) fn from_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        ignore_binary_tag_for_string: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    let document = serde_saphyr::from_str_with_options::<Option<T>>(text, options);
    document.map(Option::unwrap_or_default).map_err(|error| yaml::describe_error(text, &error))
}
