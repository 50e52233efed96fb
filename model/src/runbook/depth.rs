//! Rejects TOML that is nested too deeply to parse safely.
//!
//! The parser limits brackets and dotted keys separately, so together they can nest thousands of levels deep.
//! Walking or dropping such a value overflows the stack. This module counts the parser's events instead of the
//! brackets in the text, because the two differ where the parser recovers from an error.

use toml_parser::Source;
use toml_parser::parser::EventKind::{
    ArrayClose, ArrayOpen, InlineTableClose, InlineTableOpen, KeySep, Newline, ValueSep,
};
use toml_parser::parser::{Event, RecursionGuard, parse_document};

use super::RunbookError;

const LIMIT: usize = 100;
/// The limit that the `toml` crate sets on nested brackets.
const BRACKET_LIMIT: u32 = 80;

pub(super) fn check(text: &str) -> Result<(), RunbookError> {
    let mut events = Vec::<Event>::new();
    parse_document(&Source::new(text).lex().into_vec(), &mut RecursionGuard::new(&mut events, BRACKET_LIMIT), &mut ());
    // The open brackets, and the dots of the keys that lead to them.
    let mut open = Vec::new();
    for event in events {
        match (event.kind(), open.iter().rposition(|kind| *kind != KeySep)) {
            (kind @ (KeySep | InlineTableOpen | ArrayOpen), _) => open.push(kind),
            (InlineTableClose | ArrayClose, Some(bracket)) => open.truncate(bracket),
            (ValueSep, Some(bracket)) => open.truncate(bracket + 1),
            (Newline, None) => open.clear(),
            _ => {}
        }
        if open.len() > LIMIT {
            let message = format!("this is nested over {LIMIT} deep: check for an unclosed bracket above");
            return Err(RunbookError { message, span: Some(event.span().start()..event.span().end()) });
        }
    }
    Ok(())
}
