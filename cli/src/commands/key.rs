//! `lastrites key`: manages API keys.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use lastrites_client::Selector;
use lastrites_model::api::{ApiKey, KeyName, KeyRequest, Problem, Role};
use lastrites_model::millis;

use super::data_dir::{DatabaseFlag, to_problem};
use super::{Exit, client};
use crate::format;
use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::values::{self, Lifetime};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create an API key, and print only the key on stdout.
    ///
    /// The key cannot be shown again.
    ///
    /// With --json: an ApiKey, plus `api_key`.
    Create(Create),
    /// List API keys, without their secrets.
    ///
    /// With --json: an array of ApiKey.
    List,
    /// Revoke an API key immediately.
    ///
    /// Runs that were requested with the key continue.
    ///
    /// With --json: an ApiKey.
    Revoke {
        /// The key's name, from `key list`
        // Parsed later, because clap's error would print a key that is given here by accident.
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct Create {
    /// The key's name, which appears in the audit trail
    name: KeyName,
    /// A viewer can read. An operator can also tear down and rehearse. An admin is root on every node
    #[arg(long, value_parser = role())]
    role: Role,
    /// How long the key is valid: a duration, or `never`
    #[arg(long, value_name = "DURATION", default_value = "never", value_parser = values::lifetime)]
    ttl: Lifetime,
    /// Limit the key to the nodes that have all of these labels. Repeat the flag, or separate labels with commas.
    /// Not for an admin key
    #[arg(long = "selector", value_name = "K=V")]
    selectors: Vec<Selector>,
    /// Write the key directly into this data directory, on the controller's host.
    ///
    /// This needs no API key, so use it if you have lost yours.
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    database: DatabaseFlag,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        match self {
            Self::Create(create) => create.execute(screen).await?,
            Self::List => {
                let keys = client(screen)?.keys().await?;
                let headers = ["NAME", "STATE", "ROLE", "SELECTOR", "EXPIRES", "CREATED", "BY"];
                screen.result(&keys, || table(headers, keys.iter().map(row)));
            }
            Self::Revoke { name } => {
                let name: KeyName = name.parse().map_err(|_| {
                    Problem::invalid("that is not a key's name: give the name, not the key")
                        .hint("`lastrites key list` shows the names.")
                })?;
                let key = client(screen)?.revoke_key(&name).await?;
                screen.result(&key, || format!("Key {name} is revoked. `lastrites audit` shows what it did."));
            }
        }
        Ok(0)
    }
}

impl Create {
    async fn execute(self, screen: &Screen) -> Result<(), Problem> {
        let selector = values::combine_selectors(&self.selectors)?.map(Selector::into_labels).unwrap_or_default();
        let request = KeyRequest { name: self.name, role: self.role, ttl_ms: self.ttl.0.map(millis), selector };
        let created = match self.data_dir {
            Some(data_dir) => self.database.storage(data_dir).create_key(&request).await.map_err(to_problem)?,
            None => client(screen)?.create_key(&request).await?,
        };
        screen.result(&created, || created.api_key.expose().clone());
        let ApiKey { name, role, expires_at, .. } = &created.details;
        screen.note(format_args!("Created the {role} key {name}. It {}.", format::expiry(*expires_at)));
        Ok(())
    }
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.iter().map(|role| role.as_str())).try_map(|name| name.parse::<Role>())
}

fn row(ApiKey { name, state, role, selector, expires_at, created_at, created_by }: &ApiKey) -> [Cell; 7] {
    let expires = expires_at.map_or("never".to_owned(), |at| at.to_string());
    [
        cell(name),
        cell(state),
        cell(role),
        cell(format::pairs(selector)),
        cell(expires),
        cell(created_at),
        cell(created_by),
    ]
}
