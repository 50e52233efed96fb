//! Namespaces and their grants, and how a name within a namespace is stored.

use std::fmt::Display;
use std::str::FromStr;

use lastrites_model::Time;
use lastrites_model::api::{Namespace, NamespaceName};

use super::row::{Row, each, json};
use super::sql::query;
use super::{Conn, Tx};
use crate::error::{Error, Result};

/// The stored form of the name of a key, a secret or a runbook. No name contains a slash.
pub(super) fn qualified(namespace: &NamespaceName, name: &impl Display) -> String {
    if namespace.is_default() { name.to_string() } else { format!("{namespace}/{name}") }
}

/// Reads a [`qualified`] name, without its namespace.
pub(super) fn unqualified<T: FromStr<Err: Display>>(row: &Row, column: &str) -> Result<T> {
    let stored = row.text(column)?;
    let name = stored.split_once('/').map_or(stored.as_str(), |(_, name)| name);
    name.parse().map_err(|error| Error::Corrupt(format!("{column}: {error}")))
}

/// `None` if the namespace does not exist or is deleted.
pub(crate) async fn get(conn: &mut Conn, name: &NamespaceName) -> Result<Option<Namespace>> {
    let found = query("SELECT * FROM namespaces WHERE name = $1 AND deleted_by IS NULL").bind(name.as_str());
    match found.fetch_cached(conn).await? {
        Some(row) => read(&row).map(Some),
        None => Ok(name.is_default().then(|| Namespace::new(name.clone()))),
    }
}

pub(crate) async fn is_deleted(conn: &mut Conn, name: &NamespaceName) -> Result<bool> {
    let found = query("SELECT name FROM namespaces WHERE name = $1 AND deleted_by IS NOT NULL").bind(name.as_str());
    Ok(found.fetch_optional(conn).await?.is_some())
}

/// Sorted by name.
pub(crate) async fn list(conn: &mut Conn) -> Result<Vec<Namespace>> {
    let mut all = each(query("SELECT * FROM namespaces WHERE deleted_by IS NULL").scan(conn).await?, read)?;
    if !all.iter().any(|namespace| namespace.name.is_default()) {
        all.push(Namespace::new(NamespaceName::default()));
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

/// Whether there is any namespace besides `default`.
pub(crate) async fn are_several(conn: &mut Conn) -> Result<bool> {
    let found = query("SELECT name FROM namespaces WHERE name <> 'default' AND deleted_by IS NULL LIMIT 1");
    Ok(found.fetch_optional(conn).await?.is_some())
}

pub(crate) async fn set(tx: &mut Tx<'_>, namespace: &Namespace) -> Result<()> {
    query(
        "INSERT INTO namespaces (name, allow_scripts, connections) VALUES ($1, $2, $3)
         ON CONFLICT (name) DO UPDATE SET allow_scripts = $2, connections = $3, deleted_by = NULL",
    )
    .bind(namespace.name.as_str())
    .bind(i64::from(namespace.allow_scripts))
    .bind(json(&namespace.connections))
    .execute(tx)
    .await?;
    Ok(())
}

pub(crate) async fn delete(tx: &mut Tx<'_>, name: &NamespaceName) -> Result<()> {
    query("UPDATE namespaces SET deleted_by = $2 WHERE name = $1")
        .bind(name.as_str())
        .bind(tx.actor())
        .execute(tx)
        .await?;
    Ok(())
}

/// The kinds of thing that are still in use in the namespace, as plural nouns.
pub(crate) async fn contents(conn: &mut Conn, name: &NamespaceName, now: Time) -> Result<Vec<&'static str>> {
    const USABLE: &str = "revoked_by IS NULL AND (expires_at IS NULL OR expires_at > $2)";
    let kinds = [
        ("nodes", "nodes WHERE namespace = $1 AND forgotten = 0".to_owned()),
        ("groups", "scaling_groups WHERE namespace = $1".to_owned()),
        ("runbooks", "runbooks WHERE namespace = $1 AND deleted_by IS NULL".to_owned()),
        ("secrets", "secrets WHERE namespace = $1".to_owned()),
        ("tokens", format!("tokens WHERE namespace = $1 AND {USABLE}")),
        (
            "keys",
            format!("api_keys WHERE (namespace = $1 OR other_namespaces LIKE $3) AND oidc_name IS NULL AND {USABLE}"),
        ),
    ];
    let mut contents = Vec::new();
    for (kind, rows) in kinds {
        let found = query(format!("SELECT namespace FROM {rows} LIMIT 1"));
        let found = found.bind(name.as_str()).bind(now.as_millis()).bind(list_pattern(name)).scan(conn).await?;
        contents.extend((!found.is_empty()).then_some(kind));
    }
    Ok(contents)
}

/// The `LIKE` pattern for a JSON list that contains this name. A name has no wildcard and needs no escaping.
pub(super) fn list_pattern(name: &NamespaceName) -> String {
    format!("%\"{name}\"%")
}

fn read(row: &Row) -> Result<Namespace> {
    let (allow_scripts, connections) = (row.flag("allow_scripts")?, row.json("connections")?);
    Ok(Namespace { name: row.parsed("name")?, allow_scripts, connections })
}
