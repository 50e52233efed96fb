//! Tests the parsing of join tokens as people paste them.

#![cfg(test)]

use lastrites_protocol::{InvalidToken, PublicKey, Secret, Token};

fn token() -> Token {
    Token {
        addresses: vec!["example.com:7422".parse().unwrap()],
        host_keys: vec![PublicKey([7; 32])],
        id: "token-0123456789abcdef".parse().unwrap(),
        secret: Secret::new([213; 32]),
    }
}

fn text() -> String {
    token().encode().expose().clone()
}

#[test]
fn whitespace_and_a_byte_order_mark_are_ignored() {
    let text = text();
    assert_eq!(format!("\u{feff} {}\r\n{}\n", &text[..40], &text[40..]).parse(), Ok(token()));
}

#[test]
fn each_kind_of_invalid_token_has_its_own_error() {
    assert_eq!(" \n".parse::<Token>(), Err(InvalidToken::Empty));
    assert_eq!("ghp_abc".parse::<Token>(), Err(InvalidToken::NotAToken));
    assert_eq!(text().replacen("lrt1", "lrt3", 1).parse::<Token>(), Err(InvalidToken::Newer(3)));
    let no_addresses = Token { addresses: Vec::new(), ..token() };
    assert_eq!(no_addresses.encode().expose().parse::<Token>(), Err(InvalidToken::Damaged));
}

#[test]
fn a_token_that_is_truncated_or_changed_anywhere_is_damaged() {
    let text = text();
    for at in "lrt1_".len()..text.len() {
        let other = if &text[at..=at] == "A" { "B" } else { "A" };
        let changed = [&text[..at], other, &text[at + 1..]].concat();
        assert_eq!(changed.parse::<Token>(), Err(InvalidToken::Damaged), "changed at {at}");
        assert_eq!(text[..at].parse::<Token>(), Err(InvalidToken::Damaged), "truncated at {at}");
    }
}

#[test]
fn the_debug_output_of_a_token_omits_its_secret() {
    assert!(!format!("{:?}", token()).contains("213"));
}
