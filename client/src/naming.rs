//! The two ways in which a caller names nodes: an identifier and a selector. Neither can be empty, so an unset
//! shell variable can never mean "all nodes".

use std::fmt;
use std::str::FromStr;

use lastrites_model::api::Node;
use lastrites_model::{Labels, check_labels, printable};

const UNSET_HINT: &str = "is a shell variable unset?";

/// A node id, an instance id or a name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct NodeIdentifier(String);

/// Matches the nodes that have all of these labels. Contains at least one label.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector(Labels);

impl FromStr for NodeIdentifier {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err(format!("it is empty: {UNSET_HINT}"));
        }
        // Such an identifier would match no node, which `--missing-ok` counts as success.
        if text.trim() != text || text.contains(char::is_control) {
            return Err(format!("\"{}\" has a space at one end, or a control character", printable(text)));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for NodeIdentifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Selector {
    type Err = String;

    /// Parses `K=V`, or several of them separated by commas.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut labels = Labels::new();
        for pair in text.split(',').map(str::trim) {
            let (key, value) = match pair.split_once('=') {
                None if !pair.is_empty() => return Err(format!("expected K=V, and \"{}\" has no =", printable(pair))),
                None => return Err(format!("expected K=V, and found nothing: {UNSET_HINT}")),
                Some(("", _) | (_, "")) => {
                    return Err(format!("one side of \"{}\" is empty: {UNSET_HINT}", printable(pair)));
                }
                Some(sides) => sides,
            };
            if labels.insert(key.to_owned(), value.to_owned()).is_some_and(|other| other != value) {
                return Err(format!("all labels must match, and no node has two values for {}", printable(key)));
            }
        }
        check_labels(&labels).map(|()| Self(labels))
    }
}

impl Selector {
    pub fn into_labels(self) -> Labels {
        self.0
    }

    pub(crate) fn joined(&self, separator: &str) -> String {
        join_labels(&self.0, separator)
    }

    /// Whether this selector requires every one of `labels`.
    pub(crate) fn requires(&self, labels: &Labels) -> bool {
        labels.iter().all(|(key, value)| self.0.get(key) == Some(value))
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().all(|(key, value)| node.labels.get(key) == Some(value))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.joined(","))
    }
}

pub(crate) fn join_labels(labels: &Labels, separator: &str) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_or_padded_identifier_is_refused() {
        for identifier in ["", " ", "i-0abc\r", " i-0abc", "i-1\ni-2"] {
            assert!(identifier.parse::<NodeIdentifier>().is_err(), "{identifier:?}");
        }
        assert!("web 1".parse::<NodeIdentifier>().is_ok());
    }

    #[test]
    fn a_selector_with_any_part_missing_is_refused() {
        for text in ["", " ", ",", "role", "role=", "role= ", "=web", "role=web,", "a=1\nb=2", "role=web,role=db"] {
            assert!(text.parse::<Selector>().is_err(), "{text:?}");
        }
        assert_eq!("role=web, env=a=b".parse::<Selector>().unwrap().joined("\n"), "env=a=b\nrole=web");
    }
}
