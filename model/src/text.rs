//! Decodes text from users' files, and escapes untrusted text for terminals and logs.

use std::borrow::Cow;
use std::io::{self, Read};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not text: line {line} contains {what}")]
pub struct NotText {
    line: usize,
    what: &'static str,
}

/// Decodes a file as common editors save it: UTF-8, or UTF-16 with a byte order mark, and with any line ending.
/// The result has no byte order mark, and its lines end in `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let found = |c: char, what| text.find(c).map(|at| NotText { line: 1 + text[..at].matches('\n').count(), what });
    let malformed = found(char::REPLACEMENT_CHARACTER, "invalid bytes (if it is text, save it as UTF-8)");
    if let Some(error) = found('\0', "a NUL byte").or(malformed.filter(|_| is_malformed)) {
        return Err(error);
    }
    let text = text.trim_start_matches('\u{feff}');
    if !text.contains('\n') {
        return Ok(text.replace('\r', "\n"));
    }
    // A carriage return inside a line may be intended, as in a progress display.
    Ok(text.split('\n').map(|line| line.trim_end_matches('\r')).collect::<Vec<_>>().join("\n"))
}

/// Reads and [decodes](decode_text) all of `source`.
pub fn read_text(source: impl Read, limit_mib: usize) -> io::Result<String> {
    decode_text(&crate::limited::read(source, limit_mib << 20)?).map_err(io::Error::other)
}

/// Makes untrusted text safe for one line of a terminal or a log. Escapes control characters, bidirectional
/// formatting characters and [CI commands](escape_ci_commands).
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(unsafe_char) {
        return escape_ci_commands(text);
    }
    let mut safe = String::new();
    for c in text.chars() {
        if unsafe_char(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    escape_ci_commands(&safe).into_owned().into()
}

/// Keeps a CI runner from interpreting a line as a command, such as a command that sets a variable. Inserts a
/// space into each marker: GitHub's `::name::` at the start of the line, and `##[`, `##vso[` or `##teamcity[`
/// anywhere.
pub fn escape_ci_commands(line: &str) -> Cow<'_, str> {
    let mut line = Cow::from(line);
    if line.trim_start().strip_prefix("::").is_some_and(|rest| rest.contains("::")) {
        line = line.replacen("::", ": :", 1).into();
    }
    let is_marker = |rest: &str| {
        ["[", "vso[", "teamcity["]
            .iter()
            .any(|marker| rest.get(..marker.len()).is_some_and(|start| start.eq_ignore_ascii_case(marker)))
    };
    let markers = line.match_indices('#').map(|(at, _)| at + 1);
    let (mut spaced, mut copied) = (String::new(), 0);
    for at in markers.filter(|at| line[..*at].ends_with("##") && is_marker(&line[*at..])) {
        spaced.extend([&line[copied..at], " "]);
        copied = at;
    }
    if copied == 0 { line } else { (spaced + &line[copied..]).into() }
}

/// The start of untrusted text, made [printable] and truncated to `max_chars` characters.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    printable(&text.chars().take(max_chars).collect::<String>()).chars().take(max_chars).collect()
}

/// Quotes one argument of a command that a message suggests, so that the command can be pasted into a shell.
pub fn shell_word(text: &str) -> String {
    let text = printable(text);
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Cow::into_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_decodes_to_the_same_text() {
        let clean = "#!/bin/sh\necho 'größe'\n";
        let crlf = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let little: Vec<u8> = crlf.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = crlf.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [crlf.as_bytes(), &little, &big, clean.replace('\n', "\r").as_bytes()] {
            assert_eq!(decode_text(bytes).unwrap(), clean);
        }
    }

    #[test]
    fn invalid_text_is_refused_with_its_line_number() {
        let line = |bytes: &[u8]| decode_text(bytes).unwrap_err().line;
        assert_eq!(line(b"\x7fELF\x02\0\xff"), 1);
        assert_eq!(line(b"true\necho gr\xf6\xdfe\n"), 2);
        assert_eq!(line(b"\xff\xfea\0\n\0b"), 2);
        assert_eq!(decode_text("\u{fffd}".as_bytes()).unwrap(), "\u{fffd}");
    }

    #[test]
    fn ci_commands_in_untrusted_text_are_escaped() {
        assert_eq!(printable(" ::set-env name=A::b"), " : :set-env name=A::b");
        assert_eq!(
            printable("a ###[error] ##VSO[task.setvariable] ##teamcity[x]"),
            "a ### [error] ## VSO[task.setvariable] ## teamcity[x]"
        );
        for harmless in ["::1", "std::fmt::Debug", "## größe [1]"] {
            assert_eq!(printable(harmless), harmless);
        }
    }

    #[test]
    fn megabytes_of_ci_markers_are_all_escaped_and_can_be_truncated() {
        let markers = "##[".repeat(700_000);
        assert!(printable(&markers) == "## [".repeat(700_000));
        assert_eq!(excerpt(&markers, 6), "## [##");
    }

    #[test]
    fn untrusted_text_cannot_move_the_cursor() {
        assert_eq!(printable("web\x1b[2J\r\n\u{202e}é"), r"web\u{1b}[2J\r\n\u{202e}é");
    }
}
