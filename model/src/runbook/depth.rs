//! Finds TOML that is nested too deep to be parsed.
//!
//! The parser bounds brackets and dotted keys apart, so together they go thousands deep, and whatever
//! walks or drops the result overflows its stack.

use toml_parser::Source;
use toml_parser::lexer::TokenKind::{
    Comma, Dot, LeftCurlyBracket, LeftSquareBracket, Newline, RightCurlyBracket, RightSquareBracket,
};

use super::Mistake;

const LIMIT: usize = 100;

pub(super) fn check(text: &str) -> Result<(), Mistake> {
    // The open brackets, and the dots of the keys that lead to them.
    let mut open = Vec::new();
    for token in Source::new(text).lex() {
        let bracket = open.iter().rposition(|kind| *kind != Dot);
        match (token.kind(), bracket.map(|at| (at, open[at]))) {
            (kind @ (Dot | LeftCurlyBracket | LeftSquareBracket), _) => open.push(kind),
            (RightCurlyBracket, Some((at, LeftCurlyBracket))) | (RightSquareBracket, Some((at, LeftSquareBracket))) => {
                open.truncate(at);
            }
            (Comma, Some((at, _))) => open.truncate(at + 1),
            (Newline, None) => open.clear(),
            _ => {}
        }
        if open.len() > LIMIT {
            let message = "this is nested too deep: is a bracket above not closed?".to_owned();
            return Err(Mistake { message, span: Some(token.span().start()..token.span().end()) });
        }
    }
    Ok(())
}
