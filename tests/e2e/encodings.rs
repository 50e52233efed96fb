//! Converts text to the forms in which Windows editors and PowerShell save it.

/// With a byte order mark and CRLF line endings.
pub(crate) fn windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

/// Little-endian.
pub(crate) fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The text unchanged, as Windows UTF-8, and as Windows UTF-16.
pub(crate) fn all(text: &str) -> [Vec<u8>; 3] {
    [text.into(), windows(text).into(), utf16(&windows(text))]
}
