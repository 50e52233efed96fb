//! Alerts. Each is fired or resolved in the transaction of the change that causes it.

use lastrites_model::api::{Alert, AlertKind};
use lastrites_model::{NodeId, Time};

use super::row::{Row, each, json};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx};
use crate::error::Result;
use crate::telemetry::metrics::FleetGauges;

/// How many changes are read at once.
pub(crate) const CHANGE_LIMIT: usize = 5000;

/// An alert that has been fired or resolved since the last notifications.
pub(crate) struct Change {
    pub(crate) id: String,
    pub(crate) alert: Alert,
    /// None if the alert has not been announced yet. Otherwise the change is its resolution.
    pub(crate) incident: Option<String>,
    pub(crate) at: Time,
}

/// An alert that is already firing is not announced again.
pub(crate) async fn fire(tx: &mut Tx<'_>, alert: &Alert) -> Result<()> {
    let node = alert.node_id.as_ref().map(NodeId::to_string);
    let subject = match alert.kind {
        AlertKind::RunFailed | AlertKind::NeedsDecision => alert.run_id.as_ref().map(ToString::to_string),
        AlertKind::Missed => alert.notice_id.as_ref().map(ToString::to_string),
        _ => node.clone(),
    };
    let fired = query(
        "INSERT INTO alerts (id, kind, node, is_resolved, changed_at, record) VALUES ($1, $2, $3, 0, $4, $5)
         ON CONFLICT (id) DO UPDATE SET is_resolved = 0",
    );
    let fired = fired.bind(id(alert.kind, &subject.unwrap_or_default())).bind(alert.kind.as_str());
    // A missed teardown is never resolved, so nothing that happens to its node may find it.
    let fired = fired.bind(node.filter(|_| alert.kind != AlertKind::Missed));
    fired.bind(tx.now().as_millis()).bind(json(alert)).execute(tx).await?;
    tx.wake(Topic::Alerts);
    Ok(())
}

/// `subject` is the id of the run, or else of the node.
pub(crate) async fn resolve(tx: &mut Tx<'_>, kind: AlertKind, subject: &str) -> Result<()> {
    resolve_where(tx, "id", &id(kind, subject)).await
}

pub(crate) async fn resolve_all_of(tx: &mut Tx<'_>, node: &NodeId) -> Result<()> {
    resolve_where(tx, "node", node.as_str()).await
}

async fn resolve_where(tx: &mut Tx<'_>, column: &str, value: &str) -> Result<()> {
    let sql = format!("UPDATE alerts SET is_resolved = 1, changed_at = $2 WHERE {column} = $1 AND is_resolved = 0");
    if query(sql).bind(value).bind(tx.now().as_millis()).execute(tx).await? > 0 {
        tx.wake(Topic::Alerts);
    }
    Ok(())
}

fn id(kind: AlertKind, subject: &str) -> String {
    format!("{kind} {subject}")
}

/// Oldest first.
pub(crate) async fn changes(conn: &mut Conn) -> Result<Vec<Change>> {
    let found = query(format!(
        "SELECT * FROM alerts WHERE incident IS NULL OR is_resolved = 1 ORDER BY changed_at, id LIMIT {CHANGE_LIMIT}"
    ));
    each(found.scan(conn).await?, |row| {
        Ok(Change {
            id: row.text("id")?,
            alert: row.json("record")?,
            incident: row.optional("incident", Row::text)?,
            at: row.time("changed_at")?,
        })
    })
}

pub(crate) async fn set_incident(tx: &mut Tx<'_>, id: &str, incident: &str) -> Result<()> {
    query("UPDATE alerts SET incident = $2 WHERE id = $1").bind(id).bind(incident).execute(tx).await.map(drop)
}

pub(crate) async fn delete(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    query("DELETE FROM alerts WHERE id = $1").bind(id).execute(tx).await.map(drop)
}

pub(crate) async fn is_open(conn: &mut Conn, incident: &str) -> Result<bool> {
    Ok(query("SELECT id FROM alerts WHERE incident = $1 LIMIT 1").bind(incident).fetch_optional(conn).await?.is_some())
}

pub(crate) async fn count(conn: &mut Conn, gauges: &FleetGauges) -> Result<()> {
    let rows =
        query("SELECT kind, COUNT(*) AS total FROM alerts WHERE is_resolved = 0 GROUP BY kind").scan(conn).await?;
    let counts = each(rows, |row| Ok((row.parsed::<AlertKind>("kind")?, row.number::<i64>("total")?)))?;
    for kind in [AlertKind::RunFailed, AlertKind::NeedsDecision, AlertKind::Conflict, AlertKind::RehearsalFailed] {
        let total = counts.iter().find(|count| count.0 == kind).map_or(0, |count| count.1);
        gauges.alerts.get_or_create(&[("kind", kind.label())]).set(total);
    }
    Ok(())
}
