//! `lastrites audit`: prints the audit trail.

use std::time::{SystemTime, UNIX_EPOCH};

use clap::Args;
use console::Style;
use lastrites_client::NodeIdentifier;
use lastrites_model::api::{AuditEntry, AuditQuery};
use lastrites_model::{Time, parse_duration};

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{Cell, cell, table};

/// Show who did what, when and from where.
///
/// Entries are listed oldest first, and include refused requests.
///
/// With --json: an array of AuditEntry.
#[derive(Args)]
pub(crate) struct Audit {
    /// Only entries about this node: a node id, an instance id or a name. For a forgotten node, use its node id
    #[arg(long)]
    node: Option<NodeIdentifier>,
    /// Only entries since then: a duration such as 24h, or a UTC date or time such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Time>,
}

impl Audit {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = client(screen)?;
        let node = match &self.node {
            Some(identifier) => Some(client.id_of(identifier).await?),
            None => None,
        };
        let entries = client.audit(&AuditQuery { node_id: node, since: self.since, after: None }).await?;
        screen.result(&entries, || table(["WHEN", "WHO", "FROM", "WHAT"], entries.iter().map(row)));
        Ok(0)
    }
}

fn parse_since(text: &str) -> Result<Time, &'static str> {
    let ago = parse_duration(text).map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH));
    let time = [text.to_owned(), format!("{text}T00:00:00Z")]
        .into_iter()
        .find_map(|text| humantime::parse_rfc3339_weak(&text).ok());
    time.or(ago.ok())
        .map(Time::from)
        .ok_or("expected a duration such as 24h, or a date or time in UTC such as 2030-01-31T12:00:00Z")
}

fn row(AuditEntry { at, actor, from, refused, what, .. }: &AuditEntry) -> [Cell; 4] {
    let what = if *refused { Cell::styled(format!("refused: {what}"), Style::new().yellow()) } else { cell(what) };
    [cell(at), cell(actor), cell(from.as_deref().unwrap_or_default()), what]
}
