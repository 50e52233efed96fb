//! API keys, kept only as hashes.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lastrites_protocol::{Secret, random_bytes};
use sqlx::query;

use super::columns::maybe;
use super::{Actor, Conn, Tx, hash};
use crate::error::Result;

pub(crate) async fn any(conn: &mut Conn) -> Result<bool> {
    Ok(query("SELECT name FROM api_keys LIMIT 1").fetch_optional(conn).await?.is_some())
}

pub(crate) async fn create(tx: &mut Tx<'_>, name: &str) -> Result<Secret<String>> {
    let key = format!("lrk1_{}", URL_SAFE_NO_PAD.encode(random_bytes::<32>()));
    query("INSERT INTO api_keys (name, hash, created_at) VALUES ($1, $2, $3)")
        .bind(name)
        .bind(hash(key.as_bytes()))
        .bind(tx.now().as_millis())
        .execute(&mut **tx)
        .await?;
    Ok(Secret::new(key))
}

pub(crate) async fn holder(conn: &mut Conn, key: &[u8]) -> Result<Option<Actor>> {
    let row = query("SELECT name FROM api_keys WHERE hash = $1").bind(hash(key)).fetch_optional(conn).await?;
    maybe(row, |row| row.text("name").map(Actor::Key))
}
