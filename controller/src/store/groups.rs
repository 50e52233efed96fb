//! The Auto Scaling groups that the controller watches.

use lastrites_model::api::{Group, GroupName, NamespaceName};

use super::namespaces::qualified;
use super::row::{each, json, maybe};
use super::sql::query;
use super::{Conn, Tx};
use crate::error::Result;

pub(crate) async fn get(conn: &mut Conn, namespace: &NamespaceName, name: &GroupName) -> Result<Option<Group>> {
    let found = query("SELECT record FROM scaling_groups WHERE name = $1").bind(qualified(namespace, name));
    maybe(found.fetch_optional(conn).await?, |row| row.json("record"))
}

/// Sorted by name.
pub(crate) async fn list(conn: &mut Conn, namespace: &NamespaceName) -> Result<Vec<Group>> {
    let rows = query("SELECT record FROM scaling_groups WHERE namespace = $1").bind(namespace.as_str()).scan(conn);
    let mut groups: Vec<Group> = each(rows.await?, |row| row.json("record"))?;
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(groups)
}

/// The namespace and the connection of every group.
pub(crate) async fn connections(conn: &mut Conn) -> Result<Vec<(NamespaceName, String)>> {
    let rows = query("SELECT namespace, record FROM scaling_groups").scan(conn).await?;
    each(rows, |row| Ok((row.parsed("namespace")?, row.json::<Group>("record")?.connection)))
}

pub(crate) async fn count_broken(conn: &mut Conn) -> Result<usize> {
    let groups: Vec<Group> =
        each(query("SELECT record FROM scaling_groups").scan(conn).await?, |row| row.json("record"))?;
    Ok(groups.iter().filter(|group| group.error.is_some()).count())
}

pub(crate) async fn set(tx: &mut Tx<'_>, namespace: &NamespaceName, group: &Group) -> Result<()> {
    let set = query(
        "INSERT INTO scaling_groups (name, namespace, record) VALUES ($1, $2, $3)
         ON CONFLICT (name) DO UPDATE SET record = $3",
    );
    set.bind(qualified(namespace, &group.name)).bind(namespace.as_str()).bind(json(group)).execute(tx).await.map(drop)
}

pub(crate) async fn delete(tx: &mut Tx<'_>, namespace: &NamespaceName, name: &GroupName) -> Result<()> {
    query("DELETE FROM scaling_groups WHERE name = $1").bind(qualified(namespace, name)).execute(tx).await.map(drop)
}
