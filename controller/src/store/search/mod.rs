//! Searches nodes, runs and the audit trail by conditions that a person chooses, one short page at a time.

pub(crate) mod audit;
pub(crate) mod nodes;
pub(crate) mod runs;

use lastrites_model::api::Page;
use lastrites_model::{Labels, NodeId, Time};

use super::nodes::{has_labels, label_values};
use super::paging::cursor;
use super::row::Value;
use super::sql::{Query, query};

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

/// The conditions of a `WHERE` clause, with their values.
#[derive(Default)]
struct Conditions {
    sql: String,
    values: Vec<Value>,
}

impl Conditions {
    fn add(&mut self, condition: &str) {
        self.sql += &format!(" AND {condition}");
    }

    /// Each `?` stands for the value.
    fn add_with(&mut self, condition: &str, value: impl Into<Value>) {
        self.values.push(value.into());
        self.add(&condition.replace('?', &format!("${}", self.values.len())));
    }

    /// One of the columns contains the text, in either case.
    fn add_text(&mut self, columns: &[&str], text: &str) {
        let tests: Vec<_> = columns.iter().map(|column| format!("LOWER({column}) LIKE LOWER(?) ESCAPE '!'")).collect();
        let escaped = text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        self.add_with(&format!("({})", tests.join(" OR ")), format!("%{escaped}%"));
    }

    fn add_one_of<'a>(&mut self, column: &str, values: impl Iterator<Item = &'a str>) {
        let first = self.values.len() + 1;
        self.values.extend(values.map(Value::from));
        let parameters: String = (first..=self.values.len()).map(|number| format!(", ${number}")).collect();
        self.add(&format!("{column} IN (NULL{parameters})"));
    }

    fn add_node(&mut self, column: &str, node: &NodeFilter) {
        match node {
            NodeFilter::Id(id) => self.add_with(&format!("{column} = ?"), id.as_str()),
            NodeFilter::Name(name) => {
                self.add_with(&format!("{column} IN (SELECT id FROM nodes WHERE name = ?)"), name.as_str())
            }
        }
    }

    fn add_labels(&mut self, node_column: &str, selector: &Labels) {
        self.sql += &has_labels(node_column, self.values.len() + 1, selector);
        self.values.extend(label_values(selector).map(Value::from));
    }

    /// The row comes before this position in the order of `columns`, which are a time and an id.
    fn add_before(&mut self, columns: &str, (time, id): (i64, String)) {
        self.values.extend([time.into(), id.into()]);
        self.add(&format!("({columns}) < (${}, ${})", self.values.len() - 1, self.values.len()));
    }

    /// `statement` gets the whole `WHERE` clause.
    fn query(&self, statement: impl FnOnce(&str) -> String) -> Query {
        let clause = self.sql.replacen(" AND", "WHERE", 1);
        self.values.iter().cloned().fold(query(statement(&clause)), Query::bind)
    }
}

/// Makes a page of a result that may have one item more than fits.
fn short_page<T>(mut items: Vec<T>, sort_key: impl Fn(&T) -> (Time, &str)) -> Page<T> {
    let has_more = items.len() > PAGE_SIZE;
    items.truncate(PAGE_SIZE);
    Page { next: items.last().filter(|_| has_more).map(|last| cursor(sort_key(last))), items }
}
