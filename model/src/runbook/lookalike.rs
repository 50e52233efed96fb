//! Characters that web pages and word processors put in place of plain ones, and that no editor shows.

/// Says what `c` is, and what to type. `None` for one that is what it seems.
pub(super) fn describe(c: char) -> Option<String> {
    let (name, advice) = match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type a plain space in its place"),
        '\r' => ("a carriage return", "remove it"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}' => {
            ("an invisible character", "remove it")
        }
        '‘' | '’' | '‚' => ("a typographic quote", "type ' in its place"),
        '“' | '”' | '„' => ("a typographic quote", "type \" in its place"),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a typographic dash", "type - or -- in its place"),
        _ if c.is_whitespace() && !c.is_ascii() => ("a typographic space", "type a plain space in its place"),
        _ => return None,
    };
    Some(format!("{name} (U+{:04X}): {advice}", u32::from(c)))
}

/// The others are at home in prose, such as a message.
pub(super) fn is_unseen(c: char) -> bool {
    describe(c).is_some() && !is_quote(c) && !is_dash(c)
}

pub(super) fn is_quote(c: char) -> bool {
    ('‘'..='„').contains(&c)
}

pub(super) fn is_dash(c: char) -> bool {
    matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}')
}
