//! API keys, kept only as hashes.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lastrites_model::Time;
use lastrites_model::api::{ApiKey, KeyName, KeyRequest, KeyState};
use lastrites_protocol::{Secret, random_bytes};
use sqlx::query;

use super::columns::{Columns, each, json, maybe};
use super::{Conn, Tx, hash};
use crate::error::Result;
use crate::wake::Topic;

pub(crate) async fn any(conn: &mut Conn) -> Result<bool> {
    Ok(query("SELECT name FROM api_keys LIMIT 1").fetch_optional(conn).await?.is_some())
}

/// Takes the place of any key of that name.
pub(crate) async fn create(tx: &mut Tx<'_>, request: &KeyRequest) -> Result<Secret<String>> {
    let key = format!("lrk1_{}", URL_SAFE_NO_PAD.encode(random_bytes::<32>()));
    query("DELETE FROM api_keys WHERE name = $1").bind(request.name.as_str()).execute(&mut **tx).await?;
    query(
        "INSERT INTO api_keys (name, hash, role, selector, expires_at, created_at, created_by)
         VALUES ($1, $2, $3, $4, $5, $6, $7)",
    )
    .bind(request.name.as_str())
    .bind(hash(key.as_bytes()))
    .bind(request.role.as_str())
    .bind(json(&request.selector))
    .bind(request.ttl_ms.map(|ttl| (tx.now() + Duration::from_millis(ttl)).as_millis()))
    .bind(tx.now().as_millis())
    .bind(tx.actor())
    .execute(&mut **tx)
    .await?;
    Ok(Secret::new(key))
}

pub(crate) async fn get(conn: &mut Conn, name: &KeyName, now: Time) -> Result<Option<ApiKey>> {
    let row = query("SELECT * FROM api_keys WHERE name = $1").bind(name.as_str()).fetch_optional(conn).await?;
    maybe(row, |row| read(row, now))
}

/// Also one that is no longer active.
pub(crate) async fn with_secret(conn: &mut Conn, key: &Secret<Vec<u8>>, now: Time) -> Result<Option<ApiKey>> {
    let row = query("SELECT * FROM api_keys WHERE hash = $1").bind(hash(key.expose())).fetch_optional(conn).await?;
    maybe(row, |row| read(row, now))
}

pub(crate) async fn list(conn: &mut Conn, now: Time) -> Result<Vec<ApiKey>> {
    each(query("SELECT * FROM api_keys ORDER BY name").fetch_all(conn).await?, |row| read(row, now))
}

pub(crate) async fn revoke(tx: &mut Tx<'_>, name: &KeyName) -> Result<()> {
    let sql = "UPDATE api_keys SET revoked_by = $2 WHERE name = $1 AND revoked_by IS NULL";
    query(sql).bind(name.as_str()).bind(tx.actor()).execute(&mut **tx).await?;
    tx.wake(Topic::Keys);
    Ok(())
}

fn read(row: &Columns<'_>, now: Time) -> Result<ApiKey> {
    let expires_at = row.optional("expires_at", Columns::time)?;
    let state = match row.optional("revoked_by", Columns::text)? {
        Some(_) => KeyState::Revoked,
        None if expires_at.is_some_and(|at| at <= now) => KeyState::Expired,
        None => KeyState::Active,
    };
    Ok(ApiKey {
        name: row.parsed("name")?,
        state,
        role: row.parsed("role")?,
        selector: row.json("selector")?,
        expires_at,
        created_at: row.time("created_at")?,
        created_by: row.text("created_by")?,
    })
}
