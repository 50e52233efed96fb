//! Searches nodes, runs and the audit trail by conditions that a person chooses, one short page at a time.

pub(crate) mod audit;
pub(crate) mod nodes;
pub(crate) mod runs;

use lastrites_model::api::Page;
use lastrites_model::{NodeId, Time};

use super::conditions::Conditions;
use super::paging::cursor;

pub(crate) const PAGE_SIZE: usize = 50;

/// One node, or every node that has had a name.
pub(crate) enum NodeFilter {
    Id(NodeId),
    Name(String),
}

impl From<&str> for NodeFilter {
    fn from(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Name(text.to_owned()), Self::Id)
    }
}

impl Conditions {
    fn add_node(&mut self, column: &str, node: &NodeFilter) {
        match node {
            NodeFilter::Id(id) => self.add_with(&format!("{column} = ?"), id.as_str()),
            NodeFilter::Name(name) => {
                self.add_with(&format!("{column} IN (SELECT id FROM nodes WHERE name = ?)"), name.as_str())
            }
        }
    }
}

/// Makes a page of a result that may have one item more than fits.
fn short_page<T>(mut items: Vec<T>, sort_key: impl Fn(&T) -> (Time, &str)) -> Page<T> {
    let has_more = items.len() > PAGE_SIZE;
    items.truncate(PAGE_SIZE);
    Page { next: items.last().filter(|_| has_more).map(|last| cursor(sort_key(last))), items }
}
