//! The audit trail: who did what, when and from where. An entry is written in the same transaction as its change.

use std::sync::atomic::{AtomicU64, Ordering};

use lastrites_model::api::{AuditEntry, AuditQuery, NamespaceName, Page};
use lastrites_model::{Labels, NodeId, Time, random_id};

use super::conditions::Conditions;
use super::paging::{PAGE_SIZE, page, position};
use super::row::{Row, each};
use super::sql::{Query, query};
use super::{Conn, Tx};
use crate::error::Result;

pub(super) struct Entry {
    pub(super) namespace: NamespaceName,
    pub(super) node: Option<NodeId>,
    pub(super) refused: bool,
    pub(super) what: String,
}

macro_rules! insert {
    ($($time_and_id:literal),*) => {
        concat!(
            "INSERT INTO audit (at, id, actor, address, node, refused, what, namespace) SELECT ",
            $($time_and_id),*,
            ", $3, $4, $5, $6, $7, $8 /*rows*/"
        )
    };
}

/// Batches do not commit in the order in which they began, and a reader that had seen a later entry would skip an
/// earlier one. So a batch's entries get their time under a lock that lasts from its last statement to its commit.
/// The id starts with the microsecond, which keeps batches of the same millisecond in order.
const INSERT_ON_POSTGRES: &str = insert!(
    "(SELECT floor(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT
        FROM pg_advisory_xact_lock('audit'::REGCLASS::OID::BIGINT)), ",
    "(SELECT lpad(to_hex((EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::BIGINT), 14, '0')
        FROM pg_advisory_xact_lock('audit'::REGCLASS::OID::BIGINT)) || $2"
);

/// The statement must be among the last writes of its batch.
pub(super) fn insertion(tx: &Tx<'_>, Entry { namespace, node, refused, what }: Entry) -> Query {
    // The counter keeps entries of the same time in order.
    static WRITTEN: AtomicU64 = AtomicU64::new(0);
    let id = random_id(&format!("{:012x}", WRITTEN.fetch_add(1, Ordering::Relaxed)));
    query(if tx.is_sqlite() { insert!("$1, $2") } else { INSERT_ON_POSTGRES })
        .bind(tx.now().as_millis())
        .bind(id)
        .bind(tx.actor())
        .bind(tx.actor.address().map(|address| address.to_canonical().to_string()))
        .bind(node.map(|node| node.to_string()))
        .bind(i64::from(refused))
        .bind(what)
        .bind(namespace.as_str())
}

/// With a `selector`, lists only the entries of nodes that match it.
pub(crate) async fn list(
    conn: &mut Conn,
    namespace: &NamespaceName,
    wanted: &AuditQuery,
    selector: &Labels,
) -> Result<Page<AuditEntry>> {
    let mut conditions = Conditions::default();
    conditions.add_with("a.namespace = ?", namespace.as_str());
    conditions.add_after("a.at, a.id", position(wanted.after.as_deref(), wanted.since.map_or(0, Time::as_millis))?);
    wanted.node_id.iter().for_each(|node| conditions.add_with("a.node = ?", node.as_str()));
    conditions.add_labels("a.node", selector);
    let found =
        conditions.query(|clause| format!("SELECT * FROM audit a {clause} ORDER BY a.at, a.id LIMIT {PAGE_SIZE}"));
    Ok(page(each(found.scan(conn).await?, read)?, |entry| (entry.at, &entry.id)))
}

pub(super) fn read(row: &Row) -> Result<AuditEntry> {
    Ok(AuditEntry {
        id: row.text("id")?,
        at: row.time("at")?,
        actor: row.text("actor")?,
        from: row.optional("address", Row::text)?,
        node_id: row.optional("node", Row::parsed)?,
        refused: row.flag("refused")?,
        what: row.text("what")?,
    })
}
