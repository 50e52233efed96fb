//! `lastrites roll`: lists and forgets the gate's unfinished rolling replacements.

use std::collections::BTreeSet;

use clap::Subcommand;
use lastrites_model::api::{Lineage, Roll};

use super::client;
use crate::exit::Exit;
use crate::screen::Screen;
use crate::table::{cell, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the rolling replacements that are in progress, or have stopped.
    ///
    /// With --json: an array of Roll.
    List,
    /// Give up a rolling replacement that has stopped.
    ///
    /// The next apply no longer waits for the hosts that it has created, and applies -replace to them again.
    ///
    /// With --json: a Roll.
    Forget {
        /// The lineage of its Terraform state, from `lastrites roll list`
        lineage: Lineage,
    },
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        match self {
            Self::List => {
                let rolls = client.rolls().await?;
                let row = |Roll { lineage, hosts, .. }: &Roll| {
                    let runbooks: BTreeSet<_> = hosts.iter().map(|host| host.runbook.as_str()).collect();
                    let first = hosts.first().map(|host| host.address.as_str()).unwrap_or_default();
                    [cell(lineage), cell(Vec::from_iter(runbooks).join(", ")), cell(hosts.len()), cell(first)]
                };
                screen.result(&rolls, || table(["LINEAGE", "RUNBOOKS", "HOSTS", "FIRST HOST"], rolls.iter().map(row)));
                if rolls.is_empty() {
                    screen.note("No rolling replacement is unfinished.");
                }
            }
            Self::Forget { lineage } => {
                screen.result(&client.delete_roll(&lineage).await?, || format!("Forgot the roll of {lineage}."));
            }
        }
        Ok(0)
    }
}
