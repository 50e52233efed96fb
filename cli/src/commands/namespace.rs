//! `lastrites namespace`: manages namespaces and their grants.

use std::collections::BTreeSet;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use lastrites_model::api::{GrantChange, Namespace, NamespaceName, NamespaceRequest, Problem};

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{cell, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a namespace.
    ///
    /// Without grants, its runbooks can have steps only on its own nodes.
    ///
    /// With --json: a Namespace.
    Create(Grants),
    /// List the namespaces that your API key may use, with their grants.
    ///
    /// With --json: an array of Namespace.
    List,
    /// Let a namespace run steps on the controller.
    ///
    /// With --json: a Namespace.
    Grant(Grants),
    /// Take grants away from a namespace.
    ///
    /// A step that needs such a grant then fails before it starts, also in a runbook that is already stored.
    ///
    /// With --json: a Namespace.
    Revoke(Grants),
    /// Delete a namespace that has no nodes, runbooks, secrets, or usable tokens and keys.
    ///
    /// Its runs, runbook versions and audit trail stay, and belong to any later namespace of the same name.
    ///
    /// With --json: a Namespace.
    Delete {
        /// The namespace's name
        name: NamespaceName,
    },
}

#[derive(Args)]
pub(crate) struct Grants {
    /// The namespace's name: 1 to 63 lower-case letters, digits or dashes
    name: NamespaceName,
    /// Scripts on the controller. They run as the controller's user, and so can do all that an admin can
    #[arg(long)]
    allow_scripts: bool,
    /// A connection in the controller's configuration, for built-in steps. `*` means all. Can be repeated
    #[arg(long = "connection", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    connections: Vec<String>,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = client(screen)?;
        match self {
            Self::Create(grants) => {
                let request = NamespaceRequest { grants: grants.change(true), name: grants.name };
                show(screen, &client.create_namespace(&request).await?);
                screen.note(format_args!(
                    "Give its team a key with `lastrites key create NAME --role maintainer --namespace {}`.",
                    request.name
                ));
            }
            Self::List => {
                let namespaces = client.namespaces().await?;
                screen.result(&namespaces, || namespace_table(&namespaces));
            }
            Self::Grant(grants) => show(screen, &client.change_namespace(&grants.name, &grants.require(true)?).await?),
            Self::Revoke(grants) => {
                show(screen, &client.change_namespace(&grants.name, &grants.require(false)?).await?)
            }
            Self::Delete { name } => {
                screen.result(&client.delete_namespace(&name).await?, || format!("Namespace {name} is deleted."));
            }
        }
        Ok(0)
    }
}

impl Grants {
    fn change(&self, granted: bool) -> GrantChange {
        let (given, none) = (BTreeSet::from_iter(self.connections.clone()), BTreeSet::new());
        let (grant_connections, revoke_connections) = if granted { (given, none) } else { (none, given) };
        GrantChange { allow_scripts: self.allow_scripts.then_some(granted), grant_connections, revoke_connections }
    }

    fn require(&self, granted: bool) -> Result<GrantChange, Problem> {
        Some(self.change(granted)).filter(|change| *change != GrantChange::default()).ok_or_else(|| {
            Problem::invalid("no grant is named, so nothing was changed")
                .hint("Add --connection NAME or --allow-scripts.")
        })
    }
}

fn show(screen: &Screen, namespace: &Namespace) {
    screen.result(namespace, || namespace_table(std::slice::from_ref(namespace)));
}

fn namespace_table(namespaces: &[Namespace]) -> String {
    let row = |Namespace { name, allow_scripts, connections }: &Namespace| {
        let connections = Vec::from_iter(connections.iter().map(String::as_str)).join(", ");
        [cell(name), cell(if *allow_scripts { "yes" } else { "no" }), cell(connections)]
    };
    table(["NAME", "CONTROLLER SCRIPTS", "CONNECTIONS"], namespaces.iter().map(row))
}
