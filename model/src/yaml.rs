//! What is wrong with a user's YAML. The parser's own words quote the text, which may hold secrets.

use serde_saphyr::Error;

/// The line, and the cause if an editor would not show it.
pub fn mistake(text: &str, error: &Error) -> String {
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

/// Text from a web page has them. To YAML they are letters, so they may change its meaning and be no mistake.
pub fn no_break_space(text: &str) -> Option<String> {
    let at = text.lines().position(|line| line.split('#').next().is_some_and(|code| code.contains('\u{a0}')))?;
    Some(format!("line {} holds a no-break space", at + 1))
}
