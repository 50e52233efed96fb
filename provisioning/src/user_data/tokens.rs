//! Finds the join tokens in user data, in the form in which a launch template or a scale set stores it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lastrites_protocol::{Token, TokenId};

use super::contents::{self, decompress};
use super::mime::Part;

/// The text may be base64-encoded, gzipped and multipart.
pub fn tokens_in(user_data: &str) -> Vec<TokenId> {
    let bytes = STANDARD.decode(user_data.split_whitespace().collect::<String>()).unwrap_or_else(|_| user_data.into());
    let text = String::from_utf8_lossy(&decompress(&bytes).unwrap_or_default()).into_owned();
    let parts = Part::parse(&text).leaves().unwrap_or_default();
    let contents: Vec<_> = parts.iter().flat_map(contents::of_part).map(|content| content.text).collect();
    let words = contents.iter().chain([&text]).flat_map(|text| text.split(|c: char| !is_token_char(c)));
    words.filter_map(|word| Some(word.parse::<Token>().ok()?.id)).collect()
}

fn is_token_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}
