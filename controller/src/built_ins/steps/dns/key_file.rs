//! Parses a TSIG key file: either the secret alone, or BIND `key` statements. Errors never quote the file.

use base64::prelude::{BASE64_STANDARD, Engine};

const EXPECTED: &str = "expected a secret in base64, or a BIND `key \"NAME\" { … };` statement";

pub(super) enum KeyFile<'a> {
    Secret(Vec<u8>),
    /// Never empty.
    Keys(Vec<Key<'a>>),
}

pub(super) struct Key<'a> {
    pub(super) name: &'a str,
    pub(super) algorithm: &'a str,
    pub(super) secret: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    /// A word or a quoted string, without the quotes.
    Word(&'a str),
    Open,
    Close,
}

impl<'a> KeyFile<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, &'static str> {
        let tokens = tokens(text)?;
        if !tokens.contains(&Token::Open) {
            // Here `//` is base64 and not a comment. `openssl rand -base64 64` writes two lines.
            let lines = text.lines().filter_map(|line| line.split('#').next());
            let bare: String = lines.map(|line| line.trim().trim_matches('"')).collect();
            return decode(&bare).map(Self::Secret).ok_or(EXPECTED);
        }
        // Skip other statements, such as `options` in an rndc.conf.
        let mut keys = Vec::new();
        for at in 0..tokens.len() {
            if let [Token::Word(keyword), Token::Word(name), Token::Open, body @ ..] = &tokens[at..]
                && keyword.eq_ignore_ascii_case("key")
            {
                keys.push(Key::parse(name, body)?);
            }
        }
        if keys.is_empty() { Err(EXPECTED) } else { Ok(Self::Keys(keys)) }
    }
}

impl<'a> Key<'a> {
    fn parse(name: &'a str, body: &[Token<'a>]) -> Result<Self, &'static str> {
        use Token::{Close, Word};
        const INCOMPLETE: &str = "a `key` must contain its `algorithm` and its `secret`, and then end with `};`";
        let [Word(first), Word(one), Word(second), Word(other), Close, ..] = *body else { return Err(INCOMPLETE) };
        let value = |wanted: &str| {
            let clause =
                [(first, one), (second, other)].into_iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            clause.map(|(_, value)| value).ok_or(INCOMPLETE)
        };
        // `dnssec-keygen` puts a space into a long secret.
        let secret: String = value("secret")?.split_whitespace().collect();
        Ok(Self { name, algorithm: value("algorithm")?, secret: decode(&secret).ok_or("a `secret` is not base64")? })
    }
}

fn decode(secret: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret).ok().filter(|bytes| !bytes.is_empty())
}

/// Skips comments and semicolons.
fn tokens(text: &str) -> Result<Vec<Token<'_>>, &'static str> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == ';');
        rest = if rest.is_empty() {
            return Ok(tokens);
        } else if rest.starts_with('#') || rest.starts_with("//") {
            rest.split_once('\n').map_or("", |(_, after)| after)
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/").ok_or("a `/*` comment in it never ends")?.1
        } else if let Some(quoted) = rest.strip_prefix('"') {
            let (word, after) = quoted.split_once('"').ok_or("a quote in it is never closed")?;
            tokens.push(Token::Word(word));
            after
        } else if let Some(after) = rest.strip_prefix(['{', '}']) {
            tokens.push(if rest.starts_with('{') { Token::Open } else { Token::Close });
            after
        } else {
            let word = rest.split(|c: char| c.is_whitespace() || ";{}\"#".contains(c)).next().unwrap_or(rest);
            let word = word.split_once("/*").map_or(word, |(before, _)| before);
            tokens.push(Token::Word(word));
            &rest[word.len()..]
        };
    }
}
