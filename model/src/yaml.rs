//! Describes errors in a user's YAML. The parser's own messages are not used, because they quote the input,
//! which may contain secrets.

use serde_saphyr::Error;

/// Names the line of the error, and the cause if it is hard to see in an editor.
pub fn describe_error(text: &str, error: &Error) -> String {
    let number = error.location().map_or(1, |at| at.line());
    let line = text.lines().nth((number as usize).saturating_sub(1)).unwrap_or_default();
    if let Some(cause) = no_break_space(text) {
        format!("see line {number}; {cause}")
    } else if matches!(error.without_snippet(), Error::DuplicateMappingKey { .. }) {
        format!("line {number} repeats a key")
    } else if line.trim_start_matches(' ').starts_with('\t') {
        format!("see line {number}, which is indented with a tab")
    } else {
        format!("see line {number}")
    }
}

/// Names the first line with a no-break space, which is common in text copied from a web page. YAML treats it
/// as a letter, so it can change a document's meaning without causing a parse error.
pub fn no_break_space(text: &str) -> Option<String> {
    let at = text.lines().position(|line| line.split('#').next().is_some_and(|code| code.contains('\u{a0}')))?;
    Some(format!("line {} contains a no-break space", at + 1))
}
