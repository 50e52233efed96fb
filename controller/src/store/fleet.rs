//! Which fleet the database belongs to, with which keys, and whether it has been restored.

use lastrites_model::Time;
use lastrites_model::api::FleetId;
use lastrites_protocol::PublicKey;

use super::row::{Row, json, maybe};
use super::sql::query;
use super::{Conn, Tx, hash};
use crate::error::Result;

/// What shows, without giving them away, which keys a controller has.
pub(crate) struct KeyMarks {
    pub(crate) ca: Vec<u8>,
    pub(crate) seal: Vec<u8>,
    /// Its own, then those that it announces.
    pub(crate) host_keys: Vec<PublicKey>,
}

impl KeyMarks {
    pub(crate) fn new(ca_pem: &str, sealing_key: &[u8], host_keys: Vec<PublicKey>) -> Self {
        // A copy of the certificate may have other line endings.
        let ca: String = ca_pem.split_whitespace().collect();
        Self { ca: hash(ca.as_bytes()), seal: hash(sealing_key), host_keys }
    }
}

/// None in a database that no controller has served yet.
pub(crate) async fn get(conn: &mut Conn) -> Result<Option<(FleetId, KeyMarks)>> {
    maybe(query("SELECT * FROM fleet").fetch_optional(conn).await?, |row| {
        let (ca, seal, host_keys) = (row.bytes("ca_hash")?, row.bytes("seal_hash")?, row.json("host_keys")?);
        Ok((row.parsed("id")?, KeyMarks { ca, seal, host_keys }))
    })
}

pub(crate) async fn set(tx: &mut Tx<'_>, id: &FleetId, marks: &KeyMarks) -> Result<()> {
    query(
        "INSERT INTO fleet (id, ca_hash, seal_hash, host_keys) VALUES ($1, $2, $3, $4)
         ON CONFLICT (id) DO UPDATE SET host_keys = $4",
    )
    .bind(id.as_str())
    .bind(marks.ca.clone())
    .bind(marks.seal.clone())
    .bind(json(&marks.host_keys))
    .execute(tx)
    .await?;
    Ok(())
}

pub(crate) async fn restored_at(conn: &mut Conn) -> Result<Option<Time>> {
    query("SELECT restored_at FROM fleet").fetch_one(conn).await?.optional("restored_at", Row::time)
}

pub(crate) async fn set_restored_at(tx: &mut Tx<'_>, at: Option<Time>) -> Result<()> {
    query("UPDATE fleet SET restored_at = $1").bind(at.map(Time::as_millis)).execute(tx).await?;
    Ok(())
}
