//! The fleet's id, which is made with the database and goes wherever that goes.

use lastrites_model::api::FleetId;
use sqlx::query;

use super::Tx;
use super::columns::maybe;
use crate::error::Result;

pub(crate) async fn id(tx: &mut Tx<'_>) -> Result<FleetId> {
    if let Some(id) = maybe(query("SELECT id FROM fleet").fetch_optional(&mut **tx).await?, |row| row.parsed("id"))? {
        return Ok(id);
    }
    let id = FleetId::random();
    query("INSERT INTO fleet (id) VALUES ($1)").bind(id.as_str()).execute(&mut **tx).await?;
    Ok(id)
}
