//! Searches the audit trail.

use lastrites_model::api::{AuditEntry, NamespaceName, Page};
use lastrites_model::{Labels, Time};

use super::{Conditions, NodeFilter, PAGE_SIZE, short_page};
use crate::error::Result;
use crate::store::Conn;
use crate::store::audit::read;
use crate::store::paging::position;
use crate::store::row::each;

#[derive(Default)]
pub(crate) struct AuditSearch {
    /// A part of the description.
    pub(crate) text: Option<String>,
    /// A part of the actor or its address.
    pub(crate) actor: Option<String>,
    pub(crate) node: Option<NodeFilter>,
    pub(crate) refused: Option<bool>,
    pub(crate) since: Option<Time>,
    pub(crate) before: Option<Time>,
    pub(crate) after: Option<String>,
}

/// Newest first. If `scope` has labels, finds only the entries of nodes that have them.
pub(crate) async fn find(
    conn: &mut Conn,
    namespace: &NamespaceName,
    scope: &Labels,
    search: &AuditSearch,
) -> Result<Page<AuditEntry>> {
    let mut conditions = Conditions::default();
    // The concatenation keeps the database from reading the whole namespace when a better index applies.
    conditions
        .add_with(if search.node.is_some() { "a.namespace || '' = ?" } else { "a.namespace = ?" }, namespace.as_str());
    search.node.iter().for_each(|node| conditions.add_node("a.node", node));
    search.refused.iter().for_each(|refused| conditions.add_with("a.refused = ?", i64::from(*refused)));
    search.since.iter().for_each(|since| conditions.add_with("a.at >= ?", since.as_millis()));
    search.text.iter().for_each(|text| conditions.add_text(&["a.what"], text));
    search.actor.iter().for_each(|actor| conditions.add_text(&["a.actor", "a.address"], actor));
    let start = search.before.map_or(i64::MAX, Time::as_millis);
    conditions.add_before("a.at, a.id", position(search.after.as_deref(), start)?);
    conditions.add_labels("a.node", scope);
    let found = conditions.query(|clause| {
        format!("SELECT * FROM audit a {clause} ORDER BY a.at DESC, a.id DESC LIMIT {}", PAGE_SIZE + 1)
    });
    Ok(short_page(each(found.scan(conn).await?, read)?, |entry| (entry.at, &entry.id)))
}
