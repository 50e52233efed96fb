//! Builds the `WHERE` clause of a list or a search.

use lastrites_model::Labels;
use lastrites_model::api::NamespaceName;

use super::Conn;
use super::row::Value;
use super::sql::{Query, query};
use crate::error::Result;

/// If fewer nodes have a label, they are found by its index. Otherwise it is cheaper to test each node in the order
/// of the page, until the page is full.
const RARE: i64 = 2000;

type Label<'a> = (&'a String, &'a String);

/// The conditions of a `WHERE` clause, with their values.
#[derive(Default)]
pub(super) struct Conditions {
    sql: String,
    values: Vec<Value>,
}

impl Conditions {
    pub(super) fn add(&mut self, condition: &str) {
        self.sql += &format!(" AND {condition}");
    }

    /// Each `?` stands for the value.
    pub(super) fn add_with(&mut self, condition: &str, value: impl Into<Value>) {
        self.values.push(value.into());
        self.add(&condition.replace('?', &format!("${}", self.values.len())));
    }

    /// One of the columns contains the text, in either case.
    pub(super) fn add_text(&mut self, columns: &[&str], text: &str) {
        let tests: Vec<_> = columns.iter().map(|column| format!("LOWER({column}) LIKE LOWER(?) ESCAPE '!'")).collect();
        let escaped = text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        self.add_with(&format!("({})", tests.join(" OR ")), format!("%{escaped}%"));
    }

    pub(super) fn add_one_of<'a>(&mut self, column: &str, values: impl Iterator<Item = &'a str>) {
        let condition = self.one_of(column, values);
        self.add(&condition);
    }

    /// Binds the values, and returns the condition without adding it.
    pub(super) fn one_of<'a>(&mut self, column: &str, values: impl Iterator<Item = &'a str>) -> String {
        let first = self.values.len() + 1;
        self.values.extend(values.map(Value::from));
        let parameters: String = (first..=self.values.len()).map(|number| format!(", ${number}")).collect();
        format!("{column} IN (NULL{parameters})")
    }

    /// The node whose id is in `node_column` has these labels.
    pub(super) fn add_labels(&mut self, node_column: &str, selector: &Labels) {
        for label in selector {
            let has = self.has_label(label);
            self.add(&format!("EXISTS (SELECT 1 FROM node_labels x WHERE x.node = {node_column} AND {has})"));
        }
    }

    /// The node `n` is in the namespace, is not forgotten, and matches the selectors. Set `is_narrow` if another
    /// condition has a better index than the namespace's.
    pub(super) async fn add_nodes(
        &mut self,
        conn: &mut Conn,
        namespace: &NamespaceName,
        selectors: [&Labels; 2],
        mut is_narrow: bool,
    ) -> Result<()> {
        for label in selectors.into_iter().flatten() {
            if !is_narrow && is_rare(conn, label).await? {
                let nodes = self.nodes_with(label);
                self.add(&format!("n.id IN ({nodes})"));
                is_narrow = true;
            }
        }
        // The concatenation keeps the database from reading the whole namespace.
        self.add_with(if is_narrow { "n.namespace || '' = ?" } else { "n.namespace = ?" }, namespace.as_str());
        self.add("n.forgotten = 0");
        selectors.into_iter().for_each(|selector| self.add_labels("n.id", selector));
        Ok(())
    }

    /// The row comes after this position in the order of `columns`, which are a time and an id.
    pub(super) fn add_after(&mut self, columns: &str, position: (i64, String)) {
        self.compare(columns, '>', position);
    }

    /// The row comes before this position in the order of `columns`, which are a time and an id.
    pub(super) fn add_before(&mut self, columns: &str, position: (i64, String)) {
        self.compare(columns, '<', position);
    }

    /// `statement` gets the whole `WHERE` clause.
    pub(super) fn query(&self, statement: impl FnOnce(&str) -> String) -> Query {
        let clause = self.sql.replacen(" AND", "WHERE", 1);
        self.values.iter().cloned().fold(query(statement(&clause)), Query::bind)
    }

    fn compare(&mut self, columns: &str, operator: char, (time, id): (i64, String)) {
        self.values.extend([time.into(), id.into()]);
        self.add(&format!("({columns}) {operator} (${}, ${})", self.values.len() - 1, self.values.len()));
    }

    fn has_label(&mut self, (name, value): Label<'_>) -> String {
        self.values.extend([name.as_str().into(), value.as_str().into()]);
        format!("x.name = ${} AND x.value = ${}", self.values.len() - 1, self.values.len())
    }

    fn nodes_with(&mut self, label: Label<'_>) -> String {
        let (has, value) = (self.has_label(label), self.values.len());
        format!("SELECT x.node FROM node_labels x WHERE {has} AND substr(x.value, 1, 200) = substr(${value}, 1, 200)")
    }
}

/// SQLite has no statistics to decide this from.
async fn is_rare(conn: &mut Conn, label: Label<'_>) -> Result<bool> {
    let mut count = Conditions::default();
    let nodes = count.nodes_with(label);
    let count = count.query(|_| format!("SELECT COUNT(*) AS total FROM ({nodes} LIMIT {RARE}) some_nodes"));
    Ok(count.fetch_one(conn).await?.number::<i64>("total")? < RARE)
}
