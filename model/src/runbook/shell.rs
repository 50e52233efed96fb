//! Finds what makes a shell script do nothing, or something else, although a shell would accept it.

use super::lookalike::{describe, is_dash, is_quote, is_unseen};

pub(super) const FENCE: &str = "this is the fence of a Markdown code block: remove it";

/// What is wrong with a script, and the byte that it is at, unless it is about all of it.
pub(super) fn mistake(script: &str) -> Option<(Option<usize>, String)> {
    let is_comment_or_blank = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let mut head = script.split('\n').take_while(is_comment_or_blank);
    if let Some(line) = head.find_map(|line| line.trim_start().strip_prefix("#!")) {
        if let Some(what) = line.chars().filter(|c| is_unseen(*c)).find_map(describe) {
            return Some((script.find("#!"), format!("the #! line has {what}")));
        }
        if !is_for_a_shell(line) {
            return None;
        }
    }
    if script.lines().all(|line| is_comment_or_blank(&line)) {
        let message = "the script is empty, or all comments, so it would succeed with nothing done: if that is \
                       meant, write `true`";
        return Some((None, message.to_owned()));
    }
    first_in_code(script).map(|(at, message)| (Some(at), message))
}

/// In `#!!! careful` there is no interpreter at all, and so the default one.
fn is_for_a_shell(line: &str) -> bool {
    let is_shell = |word: &str| matches!(word.rsplit('/').next(), Some("sh" | "bash" | "dash" | "ash" | "ksh" | "zsh"));
    !line.contains('/') || line.split_whitespace().any(is_shell)
}

/// Passes over what is text to a shell: quotes, comments, here-documents, and whatever follows an `exit`.
fn first_in_code(script: &str) -> Option<(usize, String)> {
    // What closes each quote or bracket that is open. `$` stands for the quote of `$'`, which has escapes.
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
            if let Some(message) = foreign(line) {
                return Some((start, message.to_owned()));
            }
        }
        let (mut chars, mut before) = (line.char_indices(), ' ');
        while let Some((at, c)) = chars.next() {
            let (rest, begins_word) = (&line[at + c.len_utf8()..], " \t;|&(=".contains(before));
            match (open.last(), c) {
                (Some('\'' | '$'), '\'') | (Some('"'), '"') | (Some(')'), ')') => _ = open.pop(),
                (Some('\''), _) => {}
                (_, '\\') if !rest.starts_with(is_unseen) => _ = chars.next(),
                (Some('"'), '(') if before == '$' => open.push(')'),
                (Some('"' | '$'), _) => {}
                (_, '\'') if before == '$' => open.push('$'),
                (_, '\'' | '"') => open.push(c),
                (_, '(') => open.push(')'),
                (_, '#') if begins_word && before != '=' => break,
                (_, '<') if before != '<' => end_markers.extend(end_marker(rest)),
                // It joins the parts of an emoji.
                (_, '\u{200d}') if !before.is_ascii() => {}
                _ if is_unseen(c)
                    || begins_word && (is_quote(c) || is_dash(c) && rest.starts_with(char::is_alphabetic)) =>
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

/// `rest` follows a `<`.
fn end_marker(rest: &str) -> Option<&str> {
    let word = rest.strip_prefix('<')?.trim_start_matches(['-', ' ', '\t', '"', '\'', '\\']);
    let word = word.split(|c: char| c.is_whitespace() || "\"'<>|&;()".contains(c)).next()?;
    // A number is the right side of a shift.
    (!word.is_empty() && !word.starts_with(|c: char| c.is_ascii_digit())).then_some(word)
}

fn foreign(line: &str) -> Option<&'static str> {
    let squeezed: String = line.chars().filter(|c| !c.is_whitespace()).take_while(|c| *c != '#').take(12).collect();
    if ["[[step]]", "[step]", "[[steps]]"].contains(&squeezed.as_str()) || line.starts_with("step = [") {
        return Some(
            "this is a list of steps, given as a script: put it in a file whose name ends in .toml, or give it as \
             `toml` in Terraform or the API",
        );
    }
    squeezed.starts_with("```").then_some(FENCE)
}
