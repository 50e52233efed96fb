//! `lastrites audit`.

use std::time::{SystemTime, UNIX_EPOCH};

use clap::Args;
use console::Style;
use lastrites_client::NodeIdentifier;
use lastrites_model::api::{AuditEntry, AuditQuery};
use lastrites_model::{Time, parse_duration};

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{Cell, cell, table};

#[derive(Args)]
pub(crate) struct Audit {
    /// Only what concerns this node. One that was forgotten goes by its node id
    #[arg(long)]
    node: Option<NodeIdentifier>,
    /// Only from then on: a duration such as 24h, or a date or time in UTC such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = when)]
    since: Option<Time>,
}

impl Audit {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = client(screen)?;
        let node = match &self.node {
            Some(word) => Some(client.id_of(word).await?),
            None => None,
        };
        let entries = client.audit(&AuditQuery { node_id: node, since: self.since, after: None }).await?;
        screen.result(&entries, || table(["WHEN", "WHO", "FROM", "WHAT"], entries.iter().map(row)));
        Ok(0)
    }
}

fn when(text: &str) -> Result<Time, &'static str> {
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
