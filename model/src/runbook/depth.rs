//! Finds TOML that is nested too deep to be parsed.
//!
//! The parser bounds brackets and dotted keys apart, so together they go thousands deep, and whatever
//! walks or drops the result overflows its stack. This counts the parser's events and not the text's
//! brackets, since the two differ where it recovers from a mistake.

use toml_parser::Source;
use toml_parser::parser::EventKind::{
    ArrayClose, ArrayOpen, InlineTableClose, InlineTableOpen, KeySep, Newline, ValueSep,
};
use toml_parser::parser::{Event, RecursionGuard, parse_document};

use super::RunbookError;

const LIMIT: usize = 100;
/// The bound that the `toml` crate sets on brackets.
const BRACKETS: u32 = 80;

pub(super) fn check(text: &str) -> Result<(), RunbookError> {
    let mut events = Vec::<Event>::new();
    parse_document(&Source::new(text).lex().into_vec(), &mut RecursionGuard::new(&mut events, BRACKETS), &mut ());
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
            let message = format!("this is nested over {LIMIT} deep: is a bracket above not closed?");
            return Err(RunbookError { message, span: Some(event.span().start()..event.span().end()) });
        }
    }
    Ok(())
}
