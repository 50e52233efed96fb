//! `lastrites key`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use lastrites_client::Selector;
use lastrites_model::api::{ApiKey, KeyName, KeyRequest, Problem, Role};
use lastrites_model::millis;

use super::home::{DatabaseFlag, refused};
use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::values::{self, Lifetime};
use crate::words;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create an API key, and print it alone on stdout. It is shown this once
    Create(Create),
    /// List API keys, without their secrets
    List,
    /// Stop a key at once. The runs that it has asked for go on
    Revoke {
        // Parsed later, since the parser's error would echo a key that is given here by mistake.
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct Create {
    /// What the audit trail calls it
    name: KeyName,
    /// A viewer reads. An operator also tears down and rehearses. An admin is root on every node
    #[arg(long, value_parser = role())]
    role: Role,
    /// How long it works
    #[arg(long, value_name = "DURATION", default_value = "never", value_parser = values::lifetime)]
    ttl: Lifetime,
    /// Confine it to the nodes that have all of these labels. Repeat it, or put commas between them
    #[arg(long = "selector", value_name = "K=V")]
    selectors: Vec<Selector>,
    /// Write it straight into this data folder, with no key of your own: the way back from a lost one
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
                let heads = ["NAME", "STATE", "ROLE", "SELECTOR", "EXPIRES", "CREATED", "BY"];
                screen.result(&keys, || table(heads, keys.iter().map(row)));
            }
            Self::Revoke { name } => {
                let name: KeyName = name.parse().map_err(|_| {
                    Problem::invalid("that is no key's name: give the name, not the key")
                        .hint("`lastrites key list` shows them.")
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
        let selector = values::all_of(&self.selectors)?.map(Selector::into_labels).unwrap_or_default();
        let request = KeyRequest { name: self.name, role: self.role, ttl_ms: self.ttl.0.map(millis), selector };
        let created = match self.data_dir {
            Some(folder) => self.database.with(folder).create_key(&request).await.map_err(refused)?,
            None => client(screen)?.create_key(&request).await?,
        };
        screen.result(&created, || created.api_key.expose().clone());
        let ApiKey { name, role, expires_at, .. } = &created.details;
        screen.note(format_args!("Created the {role} key {name}. It {}.", words::expiry(*expires_at)));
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
        cell(words::pairs(selector)),
        cell(expires),
        cell(created_at),
        cell(created_by),
    ]
}
