//! Secrets for steps. They are sealed (encrypted and authenticated) with a key that is in the data directory, not
//! in the database.

use lastrites_model::Secret;
use lastrites_model::api::{NamespaceName, Page, SecretName, SecretSummary};
use lastrites_protocol::random_bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::namespaces::{qualified, unqualified};
use super::paging::{PAGE_SIZE, page_by_name};
use super::row::{Row, each, maybe};
use super::sql::query;
use super::{Conn, Tx};
use crate::error::{Error, Result};

pub(crate) struct SealingKey(LessSafeKey);

impl SealingKey {
    pub(crate) fn new(bytes: &[u8]) -> Option<Self> {
        UnboundKey::new(&CHACHA20_POLY1305, bytes).ok().map(LessSafeKey::new).map(Self)
    }

    /// Returns a random nonce followed by the ciphertext. The qualified name is authenticated too, so that rows
    /// cannot be swapped.
    fn seal(&self, name: &str, value: &str) -> Option<Vec<u8>> {
        let (nonce, mut sealed) = (random_bytes::<NONCE_LEN>(), Vec::from(value));
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut sealed).ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    fn open(&self, name: &str, mut sealed: Vec<u8>) -> Option<String> {
        let (nonce, text) = sealed.split_first_chunk_mut()?;
        let value = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), text).ok()?;
        String::from_utf8(value.to_vec()).ok()
    }
}

pub(crate) async fn set(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    name: &SecretName,
    value: &Secret<String>,
) -> Result<SecretSummary> {
    let stored_name = qualified(namespace, name);
    let sealed = tx.store.sealing_key.as_ref().and_then(|key| key.seal(&stored_name, value.expose()));
    let sealed = sealed.ok_or_else(|| Error::Corrupt(format!("cannot seal the secret {name}")))?;
    let summary = SecretSummary { name: name.clone(), set_at: tx.now(), set_by: tx.actor() };
    query(
        "INSERT INTO secrets (name, sealed, set_at, set_by, namespace) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (name) DO UPDATE SET sealed = $2, set_at = $3, set_by = $4",
    )
    .bind(stored_name)
    .bind(sealed)
    .bind(summary.set_at.as_millis())
    .bind(summary.set_by.as_str())
    .bind(namespace.as_str())
    .execute(tx)
    .await?;
    Ok(summary)
}

/// Returns a secret's value. Use this only to dispatch a step. The inner error is why the value is not available.
pub(crate) async fn open(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    name: &SecretName,
) -> Result<Result<Secret<String>, String>> {
    let stored_name = qualified(namespace, name);
    let row = query("SELECT sealed FROM secrets WHERE name = $1").bind(stored_name.as_str()).fetch_cached(tx).await?;
    let Some(sealed) = maybe(row, |row| row.bytes("sealed"))? else {
        return Ok(Err(format!("there is no secret {name}: `lastrites secret set {name}` creates it")));
    };
    let value = tx.store.sealing_key.as_ref().and_then(|key| key.open(&stored_name, sealed));
    Ok(value
        .map(Secret::new)
        .ok_or_else(|| format!("the secret {name} is damaged, or sealed with another key: set it again")))
}

pub(crate) async fn names(conn: &mut Conn, namespace: &NamespaceName) -> Result<std::collections::HashSet<SecretName>> {
    let rows = query("SELECT name FROM secrets WHERE namespace = $1").bind(namespace.as_str()).scan(conn).await?;
    rows.iter().map(|row| unqualified(row, "name")).collect()
}

pub(crate) async fn list(
    conn: &mut Conn,
    namespace: &NamespaceName,
    after: Option<&str>,
) -> Result<Page<SecretSummary>> {
    let order = conn.bytewise();
    let found = query(format!(
        "SELECT name, set_at, set_by FROM secrets WHERE namespace = $3 AND name {order} > $1
         ORDER BY name {order} LIMIT $2"
    ));
    let after = qualified(namespace, &after.unwrap_or_default());
    let rows = found.bind(after).bind(PAGE_SIZE).bind(namespace.as_str()).fetch_all(conn).await?;
    Ok(page_by_name(each(rows, summary)?, |secret| secret.name.to_string()))
}

pub(crate) async fn delete(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    name: &SecretName,
) -> Result<Option<SecretSummary>> {
    let deleted =
        query("DELETE FROM secrets WHERE name = $1 RETURNING name, set_at, set_by").bind(qualified(namespace, name));
    maybe(deleted.fetch_optional(tx).await?, summary)
}

fn summary(row: &Row) -> Result<SecretSummary> {
    Ok(SecretSummary { name: unqualified(row, "name")?, set_at: row.time("set_at")?, set_by: row.text("set_by")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_with_its_key_and_under_its_name() {
        let [key, other_key] = [1, 2].map(|byte| SealingKey::new(&[byte; 32]).unwrap());
        let [name, other_name] = ["a", "team/a"];
        let sealed = key.seal(name, "value").unwrap();
        assert_ne!(sealed, key.seal(name, "value").unwrap());
        assert_eq!(key.open(name, sealed.clone()).as_deref(), Some("value"));
        assert_eq!(
            [key.open(other_name, sealed.clone()), other_key.open(name, sealed), key.open(name, vec![0; 3])],
            [None, None, None]
        );
    }
}
