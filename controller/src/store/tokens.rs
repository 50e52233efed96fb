//! Join tokens. Only the hashes of their secrets are stored.

use lastrites_model::api::{NamespaceName, Page, Token, TokenRequest, TokenState};
use lastrites_model::{Secret, Time, TokenId};

use super::namespaces::{qualified, unqualified};
use super::paging::{PAGE_SIZE, page, position};
use super::row::{Row, each, json, maybe};
use super::sql::query;
use super::{Conn, Lock, Tx, hash, search};
use crate::error::Result;

pub(crate) async fn insert(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    id: &TokenId,
    secret: &Secret<[u8; 32]>,
    request: &TokenRequest,
) -> Result<()> {
    query(
        "INSERT INTO tokens (id, hash, runbook, labels, name_pattern, uses, used, expires_at, created_at, created_by,
                             namespace)
         VALUES ($1, $2, $3, $4, $5, $6, 0, $7, $8, $9, $10)",
    )
    .bind(id.as_str())
    .bind(hash(secret.expose()))
    .bind(qualified(namespace, &request.runbook))
    .bind(json(&request.labels))
    .bind(request.name_pattern.clone())
    .bind(request.uses.map(i64::from))
    .bind(expiry(tx.now(), request))
    .bind(tx.now().as_millis())
    .bind(tx.actor())
    .bind(namespace.as_str())
    .execute(tx)
    .await?;
    Ok(())
}

pub(crate) async fn update(tx: &mut Tx<'_>, token: &Token, request: &TokenRequest) -> Result<()> {
    query("UPDATE tokens SET runbook = $2, labels = $3, name_pattern = $4, uses = $5, expires_at = $6 WHERE id = $1")
        .bind(token.id.as_str())
        .bind(qualified(&token.namespace, &request.runbook))
        .bind(json(&request.labels))
        .bind(request.name_pattern.clone())
        .bind(request.uses.map(i64::from))
        .bind(expiry(token.created_at, request))
        .execute(tx)
        .await?;
    Ok(())
}

fn expiry(created_at: Time, request: &TokenRequest) -> Option<i64> {
    request.ttl_ms.map(|ttl| (created_at + std::time::Duration::from_millis(ttl)).as_millis())
}

pub(crate) async fn get(conn: &mut Conn, namespace: &NamespaceName, id: &TokenId, now: Time) -> Result<Option<Token>> {
    let found =
        query("SELECT * FROM tokens WHERE id = $1 AND namespace = $2").bind(id.as_str()).bind(namespace.as_str());
    maybe(found.fetch_optional(conn).await?, |row| read(row, now))
}

/// Returns the token if the secret is correct.
pub(crate) async fn with_secret(
    conn: &mut Conn,
    id: &TokenId,
    secret: &Secret<[u8; 32]>,
    now: Time,
) -> Result<Option<Token>> {
    let found = query("SELECT * FROM tokens WHERE id = $1 AND hash = $2").bind(id.as_str()).bind(hash(secret.expose()));
    match maybe(found.clone().fetch_cached(conn).await?, |row| read(row, now))? {
        // Only `used` changes without the fleet lock.
        Some(token) if token.uses.is_some() && conn.lock().is_some() => {
            maybe(found.fetch_optional(conn).await?, |row| read(row, now))
        }
        token => Ok(token),
    }
}

/// One short page, and the number of all tokens.
pub(crate) async fn newest(
    conn: &mut Conn,
    namespace: &NamespaceName,
    offset: u32,
    now: Time,
) -> Result<(Vec<Token>, u64)> {
    let counted = query("SELECT COUNT(*) AS total FROM tokens WHERE namespace = $1").bind(namespace.as_str());
    let total = counted.fetch_one(conn).await?.number("total")?;
    let found = query("SELECT * FROM tokens WHERE namespace = $1 ORDER BY created_at DESC, id DESC LIMIT $2 OFFSET $3");
    let found = found.bind(namespace.as_str()).bind(search::PAGE_SIZE as i64).bind(i64::from(offset));
    Ok((each(found.scan(conn).await?, |row| read(row, now))?, total))
}

pub(crate) async fn list(
    conn: &mut Conn,
    namespace: &NamespaceName,
    after: Option<&str>,
    now: Time,
) -> Result<Page<Token>> {
    let (time, id) = position(after, -1)?;
    let sql =
        "SELECT * FROM tokens WHERE namespace = $4 AND (created_at, id) > ($1, $2) ORDER BY created_at, id LIMIT $3";
    let rows = query(sql).bind(time).bind(id).bind(PAGE_SIZE).bind(namespace.as_str()).fetch_all(conn).await?;
    Ok(page(each(rows, |row| read(row, now))?, |token| (token.created_at, token.id.as_str())))
}

pub(crate) fn count_use(tx: &mut Tx<'_>, id: &TokenId) -> Result<()> {
    tx.require(&Lock::Joins)?;
    query("UPDATE tokens SET used = used + 1 /*rows*/ WHERE id = $1").bind(id.as_str()).defer_needing_row(tx)
}

pub(crate) async fn revoke(tx: &mut Tx<'_>, id: &TokenId) -> Result<()> {
    let sql = "UPDATE tokens SET revoked_by = $2 WHERE id = $1 AND revoked_by IS NULL";
    query(sql).bind(id.as_str()).bind(tx.actor()).execute(tx).await?;
    Ok(())
}

fn read(row: &Row, now: Time) -> Result<Token> {
    let (uses, used) = (row.optional("uses", Row::number)?, row.number("used")?);
    let expires_at = row.optional("expires_at", Row::time)?;
    let state = if row.optional("revoked_by", Row::text)?.is_some() {
        TokenState::Revoked
    } else if uses.is_some_and(|uses| used >= uses) {
        TokenState::UsedUp
    } else if expires_at.is_some_and(|at| at <= now) {
        TokenState::Expired
    } else {
        TokenState::Active
    };
    Ok(Token {
        id: row.parsed("id")?,
        state,
        namespace: row.parsed("namespace")?,
        runbook: unqualified(row, "runbook")?,
        labels: row.json("labels")?,
        uses,
        used,
        name_pattern: row.optional("name_pattern", Row::text)?,
        expires_at,
        created_at: row.time("created_at")?,
        created_by: row.text("created_by")?,
    })
}
