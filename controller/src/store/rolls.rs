//! The rolling replacements that have not finished.

use lastrites_model::api::{Lineage, NamespaceName, Roll};

use super::namespaces::qualified;
use super::row::{each, json, maybe};
use super::sql::query;
use super::{Conn, Tx};
use crate::error::Result;

pub(crate) async fn list(conn: &mut Conn, namespace: &NamespaceName) -> Result<Vec<Roll>> {
    let found = query("SELECT record FROM rolls WHERE namespace = $1 ORDER BY name").bind(namespace.as_str());
    each(found.scan(conn).await?, |row| row.json("record"))
}

pub(crate) async fn set(tx: &mut Tx<'_>, namespace: &NamespaceName, roll: &Roll) -> Result<()> {
    let set = query(
        "INSERT INTO rolls (name, namespace, record) VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET record = $3",
    );
    set.bind(qualified(namespace, &roll.lineage)).bind(namespace.as_str()).bind(json(roll)).execute(tx).await.map(drop)
}

pub(crate) async fn delete(tx: &mut Tx<'_>, namespace: &NamespaceName, lineage: &Lineage) -> Result<Option<Roll>> {
    let deleted = query("DELETE FROM rolls WHERE name = $1 RETURNING record").bind(qualified(namespace, lineage));
    maybe(deleted.fetch_optional(tx).await?, |row| row.json("record"))
}
