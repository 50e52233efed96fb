//! Finds errors that a shell would accept, but that make a script do nothing or do the wrong thing.

use super::lookalike::{describe, is_dash, is_invisible, is_quote};

pub(super) const MARKDOWN_FENCE_ERROR: &str = "this is the fence of a Markdown code block: remove it";

/// Returns the byte offset and the message of the first error. The offset is `None` if the error concerns the
/// whole script.
pub(super) fn find_error(script: &str) -> Option<(Option<usize>, String)> {
    let is_comment_or_blank = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let mut head = script.split('\n').take_while(is_comment_or_blank);
    if let Some(line) = head.find_map(|line| line.trim_start().strip_prefix("#!")) {
        if let Some(what) = line.chars().filter(|c| is_invisible(*c)).find_map(describe) {
            return Some((script.find("#!"), format!("the #! line has {what}")));
        }
        if !is_for_a_shell(line) {
            return None;
        }
    }
    if script.lines().all(|line| is_comment_or_blank(&line)) {
        let message = "the script is empty, or has only comments, so it would succeed without doing anything: if \
                       that is intended, write `true`";
        return Some((None, message.to_owned()));
    }
    first_error_in_code(script).map(|(at, message)| (Some(at), message))
}

/// Whether a `#!` line selects a shell. A line such as `#!!! careful` names no interpreter, so the default
/// shell is used.
fn is_for_a_shell(line: &str) -> bool {
    let is_shell = |word: &str| matches!(word.rsplit('/').next(), Some("sh" | "bash" | "dash" | "ash" | "ksh" | "zsh"));
    !line.contains('/') || line.split_whitespace().any(is_shell)
}

/// Skips what a shell treats as text: quoted strings, comments, here-documents and everything after an `exit`.
fn first_error_in_code(script: &str) -> Option<(usize, String)> {
    // `open` has the closing character of each open quote or bracket. `$` stands for the quote of `$'`, which
    // has escapes.
    let (mut open, mut end_markers, mut end) = (Vec::new(), Vec::new(), 0);
    for line in script.split_inclusive('\n') {
        let start = end;
        end += line.len();
        if let Some(marker) = end_markers.first() {
            if line.trim() == *marker {
                end_markers.remove(0);
            }
            continue;
        }
        if open.is_empty() {
            if line.split([' ', '\n']).next() == Some("exit") {
                return None;
            }
            if let Some(message) = non_shell_syntax(line) {
                return Some((start, message.to_owned()));
            }
        }
        let (mut chars, mut before) = (line.char_indices(), ' ');
        while let Some((at, c)) = chars.next() {
            let (rest, starts_word) = (&line[at + c.len_utf8()..], " \t;|&(=".contains(before));
            match (open.last(), c) {
                (Some('\'' | '$'), '\'') | (Some('"'), '"') | (Some(')'), ')') => _ = open.pop(),
                (Some('\''), _) => {}
                (_, '\\') if !rest.starts_with(is_invisible) => _ = chars.next(),
                (Some('"'), '(') if before == '$' => open.push(')'),
                (Some('"' | '$'), _) => {}
                (_, '\'') if before == '$' => open.push('$'),
                (_, '\'' | '"') => open.push(c),
                (_, '(') => open.push(')'),
                (_, '#') if starts_word && before != '=' => break,
                (_, '<') if before != '<' => end_markers.extend(end_marker(rest)),
                // The zero-width joiner is part of an emoji here.
                (_, '\u{200d}') if !before.is_ascii() => {}
                _ if is_invisible(c)
                    || starts_word && (is_quote(c) || is_dash(c) && rest.starts_with(char::is_alphabetic)) =>
                {
                    return describe(c).map(|what| (start + at, format!("outside quotes, the script has {what}")));
                }
                _ => {}
            }
            before = c;
        }
    }
    None
}

/// The end marker of a here-document, if one starts here. `rest` is the text after a `<`.
fn end_marker(rest: &str) -> Option<&str> {
    let word = rest.strip_prefix('<')?.trim_start_matches(['-', ' ', '\t', '"', '\'', '\\']);
    let word = word.split(|c: char| c.is_whitespace() || "\"'<>|&;()".contains(c)).next()?;
    // A number is the right side of a shift.
    (!word.is_empty() && !word.starts_with(|c: char| c.is_ascii_digit())).then_some(word)
}

/// Recognizes a line of a TOML runbook or of Markdown.
fn non_shell_syntax(line: &str) -> Option<&'static str> {
    let compact: String = line.chars().filter(|c| !c.is_whitespace()).take_while(|c| *c != '#').take(12).collect();
    if ["[[step]]", "[step]", "[[steps]]"].contains(&compact.as_str()) || line.starts_with("step = [") {
        return Some(
            "this is a list of steps, given as a script: put it in a file whose name ends in .toml, or give it as \
             `toml` in Terraform or the API",
        );
    }
    compact.starts_with("```").then_some(MARKDOWN_FENCE_ERROR)
}
