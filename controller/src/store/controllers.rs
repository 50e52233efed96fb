//! The controllers that have served this fleet and not yet been cleared up after.

use lastrites_model::machine::ControllerId;
use sqlx::query;

use super::columns::each;
use super::{Conn, Tx};
use crate::error::Result;

pub(crate) async fn list(conn: &mut Conn) -> Result<Vec<ControllerId>> {
    each(query("SELECT id FROM controllers").fetch_all(conn).await?, |row| row.parsed("id"))
}

pub(crate) async fn add(tx: &mut Tx<'_>, id: &ControllerId) -> Result<()> {
    let sql = "INSERT INTO controllers (id, started_at) VALUES ($1, $2)";
    query(sql).bind(id.as_str()).bind(tx.now().as_millis()).execute(&mut **tx).await?;
    Ok(())
}

pub(crate) async fn remove(tx: &mut Tx<'_>, id: &ControllerId) -> Result<()> {
    query("DELETE FROM controllers WHERE id = $1").bind(id.as_str()).execute(&mut **tx).await?;
    Ok(())
}
