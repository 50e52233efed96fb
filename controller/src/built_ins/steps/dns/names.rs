//! Parses DNS names from text that a runbook or a node supplied.

use hickory_proto::rr::Name;
use lastrites_protocol::template::{self, Piece};

fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Validates the value of a template field. It may not contain a wildcard, `@` or an escape.
pub(in crate::built_ins) fn labels(value: &str) -> Result<String, String> {
    if value.strip_suffix('.').unwrap_or(value).split('.').all(is_label) {
        Ok(value.to_owned())
    } else {
        Err(format!("{value:?} cannot be part of a DNS name, which takes letters, digits, `-` and `_` between dots"))
    }
}

/// Fails if the template cannot give a DNS name.
pub(in crate::built_ins) fn check_template(name: &str) -> Result<(), String> {
    let pieces = template::pieces(name)?;
    let sample: String = pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "x" }).collect();
    in_zone(&sample, &Name::root()).map(drop)
}

pub(super) fn parse_name(text: &str) -> Result<Name, String> {
    let labels = text.strip_suffix('.').unwrap_or(text).split('.');
    let is_valid = labels.clone().enumerate().all(|(at, label)| is_label(label) || (at == 0 && label == "*"));
    let name = Name::from_labels(labels.map(str::as_bytes)).ok().filter(|_| is_valid);
    name.ok_or_else(|| format!("{text:?} is not a DNS name"))
}

/// Resolves a name against the zone. A name that ends with the zone is absolute even without a trailing dot,
/// because host names have none.
pub(in crate::built_ins) fn in_zone(text: &str, zone: &Name) -> Result<Name, String> {
    if text == "@" {
        return Ok(zone.clone());
    }
    match parse_name(text)? {
        name if zone.zone_of(&name) => Ok(name),
        name if text.ends_with('.') => Err(format!("{name} is outside the zone {zone}")),
        name => name.append_domain(zone).map_err(|_| format!("{text:?} is too long for a name in {zone}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_relative_unless_it_ends_in_a_dot_or_in_the_zone() {
        let name = |text| in_zone(text, &parse_name("example.com").unwrap()).map(|name| name.to_ascii());
        for text in ["web", "web.example.com", "web.example.com."] {
            assert_eq!(name(text).unwrap(), "web.example.com.");
        }
        assert_eq!(name("web.badexample.com").unwrap(), "web.badexample.com.example.com.");
        assert_eq!(name("@").unwrap(), "example.com.");
        assert_eq!(name("*.apps").unwrap(), "*.apps.example.com.");
        for text in ["web.", "web.badexample.com.", "a..b", "a.*", "", ".", &"a".repeat(64)] {
            assert!(name(text).is_err(), "{text}");
        }
    }
}
