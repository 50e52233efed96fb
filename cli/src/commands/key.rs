//! `lastrites key`: manages API keys.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use futures_util::future::OptionFuture;
use lastrites_client::Selector;
use lastrites_model::api::{ApiKey, CreatedKey, KeyName, KeyRequest, NamespaceName, Problem, Role};
use lastrites_model::{Secret, millis};
use serde::Serialize;

use super::{Exit, client};
use crate::format;
use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::values::{self, Lifetime};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create an API key, and print only the key on stdout.
    ///
    /// The key cannot be shown again. It belongs to the selected namespace, and works only there.
    ///
    /// With --json: an ApiKey, plus `api_key`, and `config` with --print-config.
    Create(Create),
    /// List the API keys of the namespace, without their secrets.
    ///
    /// With --json: an array of ApiKey.
    List,
    /// Revoke an API key immediately.
    ///
    /// Select the namespace that the key was created in. Runs that were requested with the key continue.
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
    /// A viewer can read. An operator can also tear down, drain and rehearse. A maintainer can also manage runbooks,
    /// tokens, secrets and nodes, and is root on the namespace's nodes. An admin can do everything in every namespace
    #[arg(long, value_parser = role())]
    role: Role,
    /// How long the key is valid: a duration, or `never`
    #[arg(long, value_name = "DURATION", default_value = "never", value_parser = values::lifetime)]
    ttl: Lifetime,
    /// Limit the key to the nodes that have all of these labels. Repeat the flag, or separate labels with commas.
    /// Only for a viewer or an operator
    #[arg(long = "selector", value_name = "K=V")]
    selectors: Vec<Selector>,
    /// Give the key its role in this namespace too. Can be repeated
    #[arg(long = "also-namespace", value_name = "NAME")]
    other_namespaces: Vec<NamespaceName>,
    /// Print a complete configuration file instead of the key alone, to save as ~/.config/lastrites/config.toml
    #[arg(long)]
    print_config: bool,
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    directly: super::data_dir::KeyFlags,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    key: &'a CreatedKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<&'a Secret<String>>,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        match self {
            Self::Create(create) => create.execute(screen).await?,
            Self::List => {
                let keys = client(screen)?.keys().await?;
                let headers = ["NAME", "STATE", "ROLE", "NAMESPACES", "SELECTOR", "EXPIRES", "CREATED", "BY"];
                screen.result(&keys, || table(headers, keys.iter().map(row)));
            }
            Self::Revoke { name } => {
                let name: KeyName = name.parse().map_err(|_| {
                    Problem::invalid("that is not a key's name: give the name, not the key")
                        .hint("`lastrites key list` shows the names.")
                })?;
                let key = client(screen)?.revoke_key(&name).await?;
                let namespaces = format::namespaces(&key);
                screen.result(&key, || {
                    format!("Key {name} for {namespaces} is revoked. `lastrites audit` shows what it did.")
                });
            }
        }
        Ok(0)
    }
}

impl Create {
    async fn execute(self, screen: &Screen) -> Result<(), Problem> {
        let selector = values::combine_selectors(&self.selectors)?.map(Selector::into_labels).unwrap_or_default();
        let (ttl_ms, other_namespaces) = (self.ttl.0.map(millis), self.other_namespaces.into_iter().collect());
        let request = KeyRequest { name: self.name, role: self.role, ttl_ms, selector, other_namespaces };
        #[cfg(target_os = "linux")]
        let written_directly = self.directly.create_key(&request).await?;
        #[cfg(not(target_os = "linux"))]
        let written_directly = None;
        let (created, config) = match written_directly {
            Some(created) => (created, None),
            None => {
                let client = client(screen)?;
                // Before the key exists, because a failure afterwards would lose it.
                let controller =
                    OptionFuture::from(self.print_config.then(|| client.controller())).await.transpose()?;
                let created = client.create_key(&request).await?;
                let config = controller.map(|controller| client.config_file_for(&controller, &created));
                (created, config)
            }
        };
        let printed = Printed { key: &created, config: config.as_ref() };
        screen.result(&printed, || printed.config.unwrap_or(&created.api_key).expose().clone());
        let ApiKey { name, role, expires_at, .. } = &created.details;
        let (namespaces, expiry) = (format::namespaces(&created.details), format::expiry(*expires_at));
        screen.note(format_args!("Created the {role} key {name} for {namespaces}. It {expiry}."));
        Ok(())
    }
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.iter().map(|role| role.as_str())).try_map(|name| name.parse::<Role>())
}

fn row(key @ ApiKey { name, state, role, selector, expires_at, created_at, created_by, .. }: &ApiKey) -> [Cell; 8] {
    let expires = expires_at.map_or("never".to_owned(), |at| at.to_string());
    [
        cell(name),
        cell(state),
        cell(role),
        cell(format::namespaces(key)),
        cell(format::pairs(selector)),
        cell(expires),
        cell(created_at),
        cell(created_by),
    ]
}
