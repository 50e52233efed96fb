//! Splits a step's raw output into whole lines that cannot move a terminal's cursor or send commands to a CI
//! runner.

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Chars;

use lastrites_model::escape_ci_commands;

/// A longer line is split, so that output with no newline cannot exhaust the memory.
const MAX_LINE: usize = 64 << 10;
const ESCAPE: char = '\x1b';

#[derive(Default)]
pub(crate) struct Lines {
    /// Printed before each line.
    prefix: String,
    partial: Vec<u8>,
    /// The last line ended with a carriage return, so a newline that follows belongs to that line.
    after_carriage_return: bool,
}

impl Lines {
    pub(crate) fn with_prefix(prefix: String) -> Self {
        Self { prefix, ..Self::default() }
    }

    /// Returns the lines that `bytes` completes, each with its newline. A carriage return also ends a line,
    /// because a progress meter writes no newlines.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> String {
        let mut text = String::with_capacity(bytes.len());
        let mut rest = bytes;
        while let Some(at) = memchr::memchr2(b'\r', b'\n', rest) {
            self.extend(&rest[..at], &mut text);
            let is_return = rest[at] == b'\r';
            if self.partial.is_empty() && (self.after_carriage_return || is_return) {
                self.after_carriage_return &= is_return;
            } else {
                self.end_line(&mut text);
                self.after_carriage_return = is_return;
            }
            rest = &rest[at + 1..];
        }
        self.extend(rest, &mut text);
        text
    }

    /// Appends `bytes`, which contain no line ending. Ends the line only if it becomes too long.
    fn extend(&mut self, bytes: &[u8], text: &mut String) {
        let (fitting, rest) = bytes.split_at(bytes.len().min(MAX_LINE.saturating_sub(self.partial.len())));
        self.partial.extend_from_slice(fitting);
        for &byte in rest {
            let within_character = byte & 0xc0 == 0x80;
            if self.partial.len() >= MAX_LINE + if within_character { 3 } else { 0 } {
                self.end_line(text);
            }
            self.partial.push(byte);
        }
    }

    /// Returns the last line if it has no newline.
    pub(crate) fn flush(&mut self) -> String {
        let mut text = String::new();
        if !self.partial.is_empty() {
            self.end_line(&mut text);
        }
        self.after_carriage_return = false;
        text
    }

    fn end_line(&mut self, text: &mut String) {
        let start = text.len();
        text.push_str(&self.prefix);
        // `fold` has no early exit, unlike `all`, so the compiler can vectorize it.
        let is_plain = self.partial.iter().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
        match str::from_utf8(&self.partial) {
            Ok(line) if is_plain => text.push_str(line),
            _ => clean(&String::from_utf8_lossy(&self.partial), text),
        }
        if let Cow::Owned(escaped) = escape_ci_commands(&text[start..]) {
            text.replace_range(start.., &escaped);
        }
        text.push('\n');
        self.partial.clear();
    }
}

/// Makes a whole text safe to print.
pub(crate) fn sanitize(text: &str) -> String {
    let mut lines = Lines::default();
    lines.push(text.as_bytes()) + &lines.flush()
}

fn clean(line: &str, into: &mut String) {
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            ESCAPE => skip_sequence(&mut chars),
            '\t' => into.push(c),
            // These characters break a line or reverse the text direction.
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {}
            _ if c.is_control() => {}
            _ => into.push(c),
        }
    }
}

/// Skips what follows an escape character, by the grammar of ECMA-48.
fn skip_sequence(chars: &mut Peekable<Chars<'_>>) {
    let mut take = |wanted: fn(char) -> bool| chars.next_if(|c| wanted(*c)).is_some();
    if take(|c| matches!(c, ']' | 'P' | 'X' | '^' | '_')) {
        // A control string, such as a window title. It ends at a control character or at another escape sequence.
        while take(|c| !c.is_control()) {}
        return;
    }
    let parameter: fn(char) -> bool =
        if take(|c| c == '[') { |c| matches!(c, ' '..='?') } else { |c| matches!(c, ' '..='/') };
    while take(parameter) {}
    take(|c| matches!(c, '0'..='~'));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_lines(bytes: &[u8]) -> String {
        let mut lines = Lines::default();
        lines.push(bytes) + &lines.flush()
    }

    #[test]
    fn lines_are_the_same_wherever_the_input_is_split() {
        let bytes = "größe\r\n\n\x1b[1;31mred\x1b[0m\tcell\nlast".as_bytes();
        for cut in 0..=bytes.len() {
            let mut lines = Lines::with_prefix("a | ".into());
            let text = lines.push(&bytes[..cut]) + &lines.push(&bytes[cut..]);
            assert_eq!(text, "a | größe\na | \na | red\tcell\n");
            assert_eq!(lines.flush(), "a | last\n");
            assert_eq!(lines.flush(), "");
        }
    }

    #[test]
    fn output_cannot_move_the_cursor() {
        let hostile = "\x1b[2J\x1b[?25la\x1b]0;title\x07b\x1b]8;;url\x1b\\c\x1b(Bd\x1bce\x08\x00\u{9b}\u{202e}f\x1b";
        assert_eq!(to_lines(hostile.as_bytes()), "abcdef\n");
    }

    #[test]
    fn a_sequence_that_never_ends_hides_no_later_line() {
        assert_eq!(to_lines(b"\x1b]0;title\nseen\n"), "\nseen\n");
    }

    #[test]
    fn each_state_of_a_progress_meter_is_a_line() {
        assert_eq!(to_lines(b"\r10%\r20%\r\r\n\ndone\n"), "10%\n20%\n\ndone\n");
    }

    #[test]
    fn invalid_utf8_is_replaced() {
        assert_eq!(to_lines(b"a\xffb"), "a\u{fffd}b\n");
    }

    #[test]
    fn an_endless_line_is_split_between_characters_and_none_is_lost() {
        let line = "€".repeat(MAX_LINE);
        assert_eq!(to_lines(line.as_bytes()).replace('\n', ""), line);
        for bytes in [line.as_bytes(), &[0x80; 3 * MAX_LINE]] {
            let mut lines = Lines::default();
            lines.push(bytes);
            assert!(lines.partial.len() <= MAX_LINE + 3);
        }
    }
}
