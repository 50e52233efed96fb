//! Finds lines that were meant to end a here-document, but do not because they contain other characters.
//!
//! This module only inspects the text, so its results are candidates. The shell must confirm them.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

pub(super) struct MissedMarker<'a> {
    pub(super) word: &'a str,
    /// The line's position in the script, without its newline.
    pub(super) span: Range<usize>,
    /// The line number, starting at 1.
    number: usize,
    /// No later line ends the here-document either.
    pub(super) is_unterminated: bool,
}

impl fmt::Display for MissedMarker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, word) = (self.number, self.word);
        write!(
            f,
            "syntax error: line {number}: `{word}` does not end its here-document: it must be alone on its line, with no blanks"
        )
    }
}

pub(super) fn missed_markers(script: &str) -> Vec<MissedMarker<'_>> {
    let (mut lines, mut start) = (Vec::new(), 0);
    let mut marker_lines = HashMap::<&str, Vec<usize>>::new();
    for (index, line) in script.split('\n').enumerate() {
        lines.push((start, line));
        let code = line.split(" #").next().unwrap_or(line);
        marker_lines.entry(code.trim().trim_end_matches(';')).or_default().push(index);
        start += line.len() + 1;
    }
    let (mut missed, mut at) = (Vec::new(), 0);
    while let Some((_, line)) = lines.get(at) {
        at += 1;
        let Some((word, strips_tabs)) = opened_by(line) else { continue };
        let marker_lines =
            marker_lines.get(word).map_or(&[][..], |all| &all[all.partition_point(|index| *index < at)..]);
        let Some(&first) = marker_lines.first() else { continue };
        let ends = |line: &str| word == if strips_tabs { line.trim_start_matches('\t') } else { line };
        let end = marker_lines.iter().copied().find(|index| ends(lines[*index].1));
        let opens = |range: Range<usize>| lines[range].iter().any(|it| opened_by(it.1).is_some_and(|it| it.0 == word));
        // If another here-document with the same marker is opened before this line, the line belongs to that one, in
        // a script that this script generates.
        if end.is_none_or(|end| !opens(at..first) && opens(first..end)) {
            let (start, line) = lines[first];
            let span = start..start + line.len();
            missed.push(MissedMarker { word, span, number: first + 1, is_unterminated: end.is_none() });
        }
        at = end.map_or(lines.len(), |end| end + 1);
    }
    missed
}

/// If the line opens a here-document, returns the end marker and whether it may be indented with tabs.
fn opened_by(line: &str) -> Option<(&str, bool)> {
    let code = Some(line).filter(|line| !line.trim_start().starts_with('#'))?;
    let (_, rest) = code.split("<<<").find_map(|part| part.split_once("<<"))?;
    let word = rest.strip_prefix('-').unwrap_or(rest).trim_start().trim_start_matches(['"', '\'', '\\']);
    let word = word.split(|c: char| c.is_whitespace() || "\"'<>|&;()".contains(c)).next()?;
    (!word.is_empty()).then_some((word, rest.starts_with('-')))
}
