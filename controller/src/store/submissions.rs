//! The ids of the console's forms that have made their change.

use lastrites_model::Time;

use super::sql::query;
use super::{Conn, Tx};
use crate::error::Result;

/// Returns false if the id is already recorded.
pub(crate) async fn insert(tx: &mut Tx<'_>, id: &str, expires_at: Time) -> Result<bool> {
    let insert = query("INSERT INTO submissions (id, expires_at) VALUES ($1, $2) ON CONFLICT (id) DO NOTHING");
    let is_new = insert.bind(id).bind(expires_at.as_millis()).execute(tx).await? > 0;
    query("DELETE FROM submissions WHERE expires_at < $1").bind(tx.now().as_millis()).execute(tx).await?;
    Ok(is_new)
}

pub(crate) async fn exists(conn: &mut Conn, id: &str) -> Result<bool> {
    Ok(query("SELECT id FROM submissions WHERE id = $1").bind(id).fetch_optional(conn).await?.is_some())
}
