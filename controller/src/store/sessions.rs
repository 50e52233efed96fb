//! The console's sessions and sign-in links. Only the hashes of their secrets are stored.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lastrites_model::Time;
use lastrites_protocol::{Secret, random_bytes};

use super::keys::KeyHash;
use super::row::maybe;
use super::sql::query;
use super::{Conn, Tx, hash};
use crate::error::Result;

/// For each key and kind. Beyond it, the oldest ends.
const LIMIT: i64 = 100;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Cookie,
    Link,
}

pub(crate) struct StoredSession {
    pub(crate) key_hash: KeyHash,
    pub(crate) expires_at: Time,
}

impl Kind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Cookie => "cookie",
            Self::Link => "link",
        }
    }
}

pub(crate) async fn create(tx: &mut Tx<'_>, kind: Kind, key: &KeyHash, expires_at: Time) -> Result<Secret<String>> {
    let secret = URL_SAFE_NO_PAD.encode(random_bytes::<32>());
    query("DELETE FROM sessions WHERE expires_at <= $1").bind(tx.now().as_millis()).execute(tx).await?;
    let trim = query(
        "DELETE FROM sessions WHERE key_hash = $1 AND kind = $2 AND hash NOT IN
            (SELECT hash FROM sessions WHERE key_hash = $1 AND kind = $2 ORDER BY expires_at DESC LIMIT $3)",
    );
    trim.bind(&key.0[..]).bind(kind.as_str()).bind(LIMIT - 1).execute(tx).await?;
    let insert = query("INSERT INTO sessions (hash, kind, key_hash, expires_at) VALUES ($1, $2, $3, $4)");
    let insert = insert.bind(hash(secret.as_bytes())).bind(kind.as_str()).bind(&key.0[..]);
    insert.bind(expires_at.as_millis()).execute(tx).await?;
    Ok(Secret::new(secret))
}

/// `None` if it has expired.
pub(crate) async fn get(
    conn: &mut Conn,
    kind: Kind,
    secret: &Secret<String>,
    now: Time,
) -> Result<Option<StoredSession>> {
    let found = query("SELECT key_hash, expires_at FROM sessions WHERE hash = $1 AND kind = $2 AND expires_at > $3");
    let found = found.bind(hash(secret.expose().as_bytes())).bind(kind.as_str()).bind(now.as_millis());
    maybe(found.fetch_optional(conn).await?, |row| {
        Ok(StoredSession { key_hash: KeyHash(row.bytes("key_hash")?), expires_at: row.time("expires_at")? })
    })
}

/// Returns whether it existed.
pub(crate) async fn delete(tx: &mut Tx<'_>, secret: &Secret<String>) -> Result<bool> {
    Ok(query("DELETE FROM sessions WHERE hash = $1").bind(hash(secret.expose().as_bytes())).execute(tx).await? > 0)
}

pub(crate) async fn delete_all(tx: &mut Tx<'_>) -> Result<()> {
    query("DELETE FROM sessions").execute(tx).await.map(drop)
}
