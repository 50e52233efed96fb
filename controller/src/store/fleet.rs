//! The fleet that the database belongs to: its id, the fingerprints of its keys, and any unconfirmed restore.

use lastrites_model::Time;
use lastrites_model::api::FleetId;
use lastrites_protocol::PublicKey;

use super::row::{Row, json, maybe, required};
use super::sql::query;
use super::{Conn, Tx, hash};
use crate::error::{Result, StartError};

/// Identifies a controller's keys without revealing them.
pub(crate) struct KeyFingerprints {
    pub(crate) ca: Vec<u8>,
    pub(crate) seal: Vec<u8>,
    /// The controller's SSH host key, followed by the config's `next_host_keys`.
    pub(crate) host_keys: Vec<PublicKey>,
}

impl KeyFingerprints {
    pub(crate) fn new(ca_pem: &str, sealing_key: &[u8], host_keys: Vec<PublicKey>) -> Self {
        // A copy of the certificate may have other line endings.
        let ca: String = ca_pem.split_whitespace().collect();
        Self { ca: hash(ca.as_bytes()), seal: hash(sealing_key), host_keys }
    }
}

/// `None` if no controller has started on this database yet.
pub(crate) async fn get(conn: &mut Conn) -> Result<Option<(FleetId, KeyFingerprints)>> {
    maybe(query("SELECT * FROM fleet").fetch_optional(conn).await?, |row| {
        let (ca, seal, host_keys) = (row.bytes("ca_hash")?, row.bytes("seal_hash")?, row.json("host_keys")?);
        Ok((row.parsed("id")?, KeyFingerprints { ca, seal, host_keys }))
    })
}

pub(crate) async fn set(tx: &mut Tx<'_>, id: &FleetId, fingerprints: &KeyFingerprints) -> Result<()> {
    query(
        "INSERT INTO fleet (id, ca_hash, seal_hash, host_keys) VALUES ($1, $2, $3, $4)
         ON CONFLICT (id) DO UPDATE SET host_keys = $4",
    )
    .bind(id.as_str())
    .bind(fingerprints.ca.clone())
    .bind(fingerprints.seal.clone())
    .bind(json(&fingerprints.host_keys))
    .execute(tx)
    .await?;
    Ok(())
}

/// The error for a data directory that belongs to a fleet, combined with a database that has no fleet.
pub(crate) fn missing_from_database(fleet: &FleetId) -> StartError {
    StartError(format!(
        "the data directory belongs to {fleet}, but the database is empty: correct --database-url, or fill the \
         database with `lastrites move-to-postgres` or `lastrites restore`"
    ))
}

/// The time of the last restore, until an operator confirms it.
pub(crate) async fn restored_at(conn: &mut Conn) -> Result<Option<Time>> {
    required(query("SELECT restored_at FROM fleet").fetch_cached(conn).await?)?.optional("restored_at", Row::time)
}

pub(crate) async fn set_restored_at(tx: &mut Tx<'_>, at: Option<Time>) -> Result<()> {
    query("UPDATE fleet SET restored_at = $1").bind(at.map(Time::as_millis)).execute(tx).await?;
    Ok(())
}
