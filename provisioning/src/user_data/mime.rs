//! The subset of MIME that user data needs: splitting a document into parts, and writing one multipart document.
//!
//! A mail library would decode and rewrite headers and bodies. This module leaves each part as it was written,
//! unless cloud-init would misread it.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

const DEPTH_LIMIT: usize = 16;
const ENCODING: &str = "Content-Transfer-Encoding";
const BOUNDARY: &str = "=_lastrites_";
const BASE64_LINE: usize = 76;

#[derive(Clone)]
pub(super) struct Part {
    /// Each header is unfolded to one line.
    headers: Vec<String>,
    pub(super) body: String,
}

impl Part {
    pub(super) fn new(media_type: &str, body: &str) -> Self {
        Self { headers: vec![format!("Content-Type: {media_type}; charset=\"utf-8\"")], body: body.to_owned() }
    }

    pub(super) fn named(mut self, name: &str) -> Self {
        self.headers.push(format!("Content-Disposition: attachment; filename=\"{name}\""));
        self
    }

    /// As in cloud-init's parser, the body starts at the first line that is not a header.
    pub(super) fn parse(text: &str) -> Self {
        let (mut headers, mut body) = (Vec::<String>::new(), text);
        for raw in text.split_inclusive('\n') {
            // Python would treat "base64 ", with a trailing space, as an unknown encoding.
            let line = raw.trim_end();
            let is_header = line.split_once(':').is_some_and(|(name, _)| name.bytes().all(|b| b.is_ascii_graphic()));
            match headers.last_mut() {
                Some(folded) if line.starts_with([' ', '\t']) => folded.push_str(line),
                _ if is_header => headers.push(line.to_owned()),
                _ => {
                    body = if line.is_empty() { &body[raw.len()..] } else { body };
                    break;
                }
            }
            body = &body[raw.len()..];
        }
        Self { headers, body: body.to_owned() }
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|header| value_of(header, ':', name))
    }

    pub(super) fn media_type(&self) -> String {
        self.header("Content-Type")
            .and_then(|text| text.split(';').next())
            .unwrap_or("text/plain")
            .trim()
            .to_lowercase()
    }

    /// Decodes the transfer encoding of the body. Returns None if the body is not valid in that encoding.
    pub(super) fn decoded(&self) -> Option<Vec<u8>> {
        match self.header(ENCODING).map(str::to_lowercase).as_deref() {
            Some("base64") => STANDARD.decode(self.body.split_whitespace().collect::<String>()).ok(),
            // Quoted-printable is percent-encoding with `=` instead of `%`. An `=` at the end of a line joins two
            // lines.
            Some("quoted-printable") => {
                Some(percent_decode_str(&self.body.replace("=\n", "").replace('%', "%25").replace('=', "%")).collect())
            }
            _ => Some(self.body.clone().into_bytes()),
        }
    }

    /// Returns the parts that have content, in order. cloud-init ignores the multipart containers.
    pub(super) fn leaves(self) -> Result<Vec<Self>, String> {
        self.leaves_within(DEPTH_LIMIT)
    }

    fn leaves_within(self, depth: usize) -> Result<Vec<Self>, String> {
        if !self.media_type().starts_with("multipart/") {
            return Ok(vec![self]);
        }
        let depth = depth.checked_sub(1).ok_or(format!("its multiparts are nested over {DEPTH_LIMIT} deep"))?;
        let delimiter = format!("--{}", self.boundary().ok_or("a multipart in it names no boundary")?);
        let mut texts = Vec::<String>::new();
        for line in self.body.split_inclusive('\n') {
            let suffix = line.trim_end().strip_prefix(&delimiter).filter(|rest| ["", "--"].contains(rest));
            match (suffix, texts.last_mut()) {
                (None, Some(text)) => text.push_str(line),
                // The line break before a delimiter belongs to the delimiter.
                (Some(_), Some(text)) => text.truncate(without_line_break(text).len()),
                (_, None) => {}
            }
            match suffix {
                Some("--") => break,
                Some(_) => texts.push(String::new()),
                None => {}
            }
        }
        if texts.is_empty() {
            return Err(format!("a multipart in it has no part: no line is {delimiter:?}"));
        }
        let nested = texts.iter().filter(|text| !text.is_empty()).map(|text| Self::parse(text).leaves_within(depth));
        Ok(nested.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn boundary(&self) -> Option<&str> {
        let mut quoted = false;
        let mut parameters = self.header("Content-Type")?.split(|c| {
            quoted ^= c == '"';
            c == ';' && !quoted
        });
        let boundary = parameters.find_map(|parameter| value_of(parameter, '=', "boundary"))?;
        Some(boundary.trim_matches('"').trim_end()).filter(|boundary| !boundary.is_empty())
    }

    /// Encodes a body that is not plain ASCII in base64, because some releases of cloud-init corrupt such a body
    /// if it has no transfer encoding.
    fn serialize(&self) -> String {
        let is_raw =
            self.header(ENCODING).is_none_or(|text| ["7bit", "8bit", "binary"].contains(&text.to_lowercase().as_str()));
        let is_safe = self.body.bytes().all(|byte| byte.is_ascii_graphic() || b" \t\n".contains(&byte));
        let Self { mut headers, mut body } = self.clone();
        if is_raw && !is_safe && !self.media_type().starts_with("message/") {
            headers.retain(|header| value_of(header, ':', ENCODING).is_none());
            headers.push(format!("{ENCODING}: base64"));
            body = body.as_bytes().chunks(BASE64_LINE / 4 * 3).map(|line| STANDARD.encode(line) + "\n").collect();
        }
        headers.into_iter().map(|header| header + "\n").chain(["\n".to_owned(), body]).collect()
    }
}

pub(super) fn multipart<'a>(parts: impl Iterator<Item = &'a Part>) -> String {
    let parts: Vec<_> = parts.map(Part::serialize).collect();
    let digits = |after: &str| after.bytes().take_while(u8::is_ascii_digit).count();
    let taken: HashSet<_> = parts
        .iter()
        .flat_map(|part| part.split(BOUNDARY).skip(1))
        .map(|after| &after[..digits(after).min(7)])
        .collect();
    // A file within the size limit cannot contain all seven-digit boundaries.
    let unused = (0..).map(|number| format!("{number:07}")).find(|number| !taken.contains(number.as_str()));
    let boundary = BOUNDARY.to_owned() + &unused.unwrap_or_default();
    let parts: String = parts.iter().map(|part| format!("--{boundary}\n{part}\n")).collect();
    format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n{parts}--{boundary}--\n")
}

fn value_of<'a>(pair: &'a str, separator: char, name: &str) -> Option<&'a str> {
    pair.split_once(separator).filter(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

fn without_line_break(text: &str) -> &str {
    text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text)
}
