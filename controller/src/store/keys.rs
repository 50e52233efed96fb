//! API keys. Only their hashes are stored.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lastrites_model::Time;
use lastrites_model::api::{ApiKey, KeyName, KeyRequest, KeyState, NamespaceName, Page};
use lastrites_protocol::{Secret, random_bytes, random_id};

use super::namespaces::{list_pattern, qualified, unqualified};
use super::paging::{PAGE_SIZE, page_by_name};
use super::row::{Row, each, json, maybe};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx, hash};
use crate::error::Result;

/// Identifies one key. Its name does not, because that can be used again.
#[derive(Debug, Clone)]
pub(crate) struct KeyHash(pub(super) Vec<u8>);

impl KeyHash {
    pub(crate) fn of(secret: &[u8]) -> Self {
        Self(hash(secret))
    }
}

/// Replaces any key with the same name.
pub(crate) async fn create(tx: &mut Tx<'_>, namespace: &NamespaceName, request: &KeyRequest) -> Result<Secret<String>> {
    let name = qualified(namespace, &request.name);
    query("DELETE FROM api_keys WHERE name = $1").bind(name.as_str()).execute(tx).await?;
    insert(tx, name, namespace, request).await
}

/// Creates a key for a CI job. It is in no list, and is deleted once it has expired.
pub(crate) async fn create_for_job(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    request: &KeyRequest,
    rule_hash: &str,
    identity: &str,
) -> Result<Secret<String>> {
    let expired = query("DELETE FROM api_keys WHERE oidc_name IS NOT NULL AND expires_at <= $1");
    expired.bind(tx.now().as_millis()).execute(tx).await?;
    // No other key's name contains a colon.
    let name = random_id("oidc:");
    let key = insert(tx, name.clone(), namespace, request).await?;
    let update = query("UPDATE api_keys SET oidc_name = $2, oidc_rule = $3, identity = $4 WHERE name = $1");
    update.bind(name).bind(request.name.as_str()).bind(rule_hash).bind(identity).execute(tx).await?;
    Ok(key)
}

/// Deletes the keys of CI jobs that were admitted by any rule but these.
pub(crate) async fn keep_only_rules(tx: &mut Tx<'_>, rule_hashes: &[&str]) -> Result<()> {
    let rows = query("SELECT DISTINCT oidc_rule FROM api_keys WHERE oidc_name IS NOT NULL").scan(tx).await?;
    for rule in
        each(rows, |row| row.text("oidc_rule"))?.into_iter().filter(|rule| !rule_hashes.contains(&rule.as_str()))
    {
        query("DELETE FROM api_keys WHERE oidc_rule = $1").bind(rule).execute(tx).await?;
        tx.wake(Topic::Keys);
    }
    Ok(())
}

async fn insert(
    tx: &mut Tx<'_>,
    name: String,
    namespace: &NamespaceName,
    request: &KeyRequest,
) -> Result<Secret<String>> {
    let key = format!("lrk1_{}", URL_SAFE_NO_PAD.encode(random_bytes::<32>()));
    query(
        "INSERT INTO api_keys (name, hash, role, selector, expires_at, created_at, created_by, namespace,
                               other_namespaces)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
    )
    .bind(name)
    .bind(hash(key.as_bytes()))
    .bind(request.role.as_str())
    .bind(json(&request.selector))
    .bind(request.ttl_ms.map(|ttl| (tx.now() + Duration::from_millis(ttl)).as_millis()))
    .bind(tx.now().as_millis())
    .bind(tx.actor())
    .bind(namespace.as_str())
    .bind(json(&request.other_namespaces))
    .execute(tx)
    .await?;
    Ok(Secret::new(key))
}

pub(crate) async fn get(
    conn: &mut Conn,
    namespace: &NamespaceName,
    name: &KeyName,
    now: Time,
) -> Result<Option<ApiKey>> {
    let row =
        query("SELECT * FROM api_keys WHERE name = $1").bind(qualified(namespace, name)).fetch_optional(conn).await?;
    maybe(row, |row| read(row, now))
}

/// Also finds a key that is revoked or has expired.
pub(crate) async fn with_hash(conn: &mut Conn, hash: &KeyHash, now: Time) -> Result<Option<ApiKey>> {
    let row = query("SELECT * FROM api_keys WHERE hash = $1").bind(&hash.0[..]).fetch_cached(conn).await?;
    maybe(row, |row| read(row, now))
}

/// Lists the keys that belong to the namespace, and those that have it among their other namespaces.
pub(crate) async fn list(
    conn: &mut Conn,
    namespace: &NamespaceName,
    after: Option<&str>,
    now: Time,
) -> Result<Page<ApiKey>> {
    let order = conn.bytewise();
    let found = query(format!(
        "SELECT * FROM api_keys WHERE (namespace = $3 OR other_namespaces LIKE $4) AND name {order} > $1
         AND oidc_name IS NULL ORDER BY name {order} LIMIT $2"
    ));
    let found = found.bind(after.unwrap_or_default()).bind(PAGE_SIZE);
    let rows = found.bind(namespace.as_str()).bind(list_pattern(namespace)).fetch_all(conn).await?;
    Ok(page_by_name(each(rows, |row| read(row, now))?, |key| qualified(&key.namespace, &key.name)))
}

pub(crate) async fn revoke(tx: &mut Tx<'_>, namespace: &NamespaceName, name: &KeyName) -> Result<()> {
    let sql = "UPDATE api_keys SET revoked_by = $2 WHERE name = $1 AND revoked_by IS NULL";
    query(sql).bind(qualified(namespace, name)).bind(tx.actor()).execute(tx).await?;
    tx.wake(Topic::Keys);
    Ok(())
}

fn read(row: &Row, now: Time) -> Result<ApiKey> {
    let expires_at = row.optional("expires_at", Row::time)?;
    let state = match row.optional("revoked_by", Row::text)? {
        Some(_) => KeyState::Revoked,
        None if expires_at.is_some_and(|at| at <= now) => KeyState::Expired,
        None => KeyState::Active,
    };
    Ok(ApiKey {
        name: row.optional("oidc_name", Row::parsed)?.map_or_else(|| unqualified(row, "name"), Ok)?,
        identity: row.optional("identity", Row::text)?,
        namespace: row.parsed("namespace")?,
        other_namespaces: row.json("other_namespaces")?,
        state,
        role: row.parsed("role")?,
        selector: row.json("selector")?,
        expires_at,
        created_at: row.time("created_at")?,
        created_by: row.text("created_by")?,
    })
}
