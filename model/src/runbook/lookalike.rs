//! Recognizes characters that web pages and word processors substitute for plain ASCII, and that are hard to
//! see in an editor.

/// Names `c` and says how to fix it. Returns `None` if `c` is not a lookalike.
pub(super) fn describe(c: char) -> Option<String> {
    let (name, advice) = match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "replace it with a plain space"),
        '\r' => ("a carriage return", "remove it"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}' => {
            ("an invisible character", "remove it")
        }
        '‘' | '’' | '‚' => ("a typographic quote", "replace it with '"),
        '“' | '”' | '„' => ("a typographic quote", "replace it with \""),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a typographic dash", "replace it with - or --"),
        _ if c.is_whitespace() && !c.is_ascii() => ("a typographic space", "replace it with a plain space"),
        _ => return None,
    };
    Some(format!("{name} (U+{:04X}): {advice}", u32::from(c)))
}

/// Excludes typographic quotes and dashes, which are normal in prose such as a message.
pub(super) fn is_invisible(c: char) -> bool {
    describe(c).is_some() && !is_quote(c) && !is_dash(c)
}

pub(super) fn is_quote(c: char) -> bool {
    ('‘'..='„').contains(&c)
}

pub(super) fn is_dash(c: char) -> bool {
    matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}')
}
