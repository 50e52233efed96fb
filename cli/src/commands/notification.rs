//! `lastrites notification`: lists and tests the receivers in the controller's config.

use clap::Subcommand;
use lastrites_model::api::Receiver;
use lastrites_model::printable;

use super::client;
use crate::exit::Exit;
use crate::screen::Screen;
use crate::table::{cell, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the receivers, and the notifications that each has not accepted yet.
    ///
    /// With --json: an array of Receiver.
    List,
    /// Send a test alert, and then its resolution. On PagerDuty this opens an incident and resolves it.
    ///
    /// With --json: an Alert.
    ///
    /// Exits 1 if the receiver does not accept it.
    Test {
        /// The NAME of a [notifications.NAME] table in the controller's config
        receiver: String,
    },
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        match self {
            Self::List => {
                let receivers = client.receivers().await?;
                let row = |Receiver { name, format, pending, error }: &Receiver| {
                    [cell(name), cell(format), cell(pending), cell(error.as_deref().unwrap_or_default())]
                };
                screen.result(&receivers, || table(["NAME", "FORMAT", "PENDING", "ERROR"], receivers.iter().map(row)));
                if receivers.is_empty() {
                    screen.note("No receivers. Add a [notifications.NAME] table to the controller's config.");
                }
            }
            Self::Test { receiver } => {
                let alert = client.test_receiver(&receiver).await?;
                screen.result(&alert, || {
                    format!("{} has accepted a test alert and its resolution.", printable(&receiver))
                });
            }
        }
        Ok(0)
    }
}
