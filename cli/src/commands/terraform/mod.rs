//! `lastrites terraform`.

mod check;
mod gate;
mod install;
mod reconcile;
mod report;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use lastrites_client::Client;
use lastrites_model::api::Problem;
use lastrites_terraform_core::HostType;
use lastrites_terraform_core::plan::Plan;
use lastrites_terraform_core::verdict::{Match, Need, Rules, need};
use lastrites_terraform_core::{Fleet, survey};

use super::{Exit, client};
use crate::screen::Screen;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Plan and apply, with each host that goes torn down first
    Apply {
        /// A saved plan to apply [default: plan now]
        #[arg(value_name = "PLANFILE")]
        plan: Option<PathBuf>,
        #[command(flatten)]
        flags: gate::Flags,
    },
    /// Destroy, with each host torn down first
    Destroy(gate::Flags),
    /// Exit 1 if a plain apply of a plan would miss a teardown, or make a wrong one
    Check(check::Check),
    /// Compare the hosts of a state with the live nodes, and change neither
    Reconcile(reconcile::Reconcile),
    /// Put the provider where `terraform init` finds it with no registry
    Install(install::Install),
}

/// How to read a plan.
#[derive(Args)]
struct Reading {
    /// Terraform or OpenTofu, by name or path
    #[arg(long, value_name = "PROGRAM", default_value = "terraform")]
    binary: PathBuf,
    /// Count this type as a host, with its instance id in this attribute, or with `none` as no host. May repeat
    #[arg(long = "host-type", value_name = "TYPE=ATTRIBUTE[@CLOUD]")]
    host_types: Vec<HostType>,
    /// Say which node a resource is, where the gate cannot tell. May repeat
    #[arg(long = "match", value_name = "ADDRESS=NODE_ID|none")]
    matches: Vec<Match>,
    /// Refuse if a host goes that has no agent
    #[arg(long)]
    require_agent: bool,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        match self {
            Self::Apply { plan, flags } => {
                flags.execute(screen, plan.map_or(gate::Source::Plan, gate::Source::File)).await
            }
            Self::Destroy(flags) => flags.execute(screen, gate::Source::DestroyPlan).await,
            Self::Check(check) => check.execute(screen).await,
            Self::Reconcile(reconcile) => reconcile.execute(screen).await,
            Self::Install(install) => install.execute(screen),
        }
    }
}

impl Reading {
    fn rules(&self) -> Rules {
        let (host_types, matches) = (self.host_types.clone(), self.matches.clone());
        Rules { host_types, matches, require_agent: self.require_agent, ..Rules::default() }
    }
}

/// A plan that can touch no node needs no controller.
async fn look(screen: &Screen, plan: &Plan<'_>, rules: &Rules) -> Result<(Option<Client>, Fleet), Problem> {
    let (client, named) = match (need(plan, rules), client(screen)) {
        (Need::Nothing, _) => return Ok((None, Fleet::default())),
        (Need::Strays, Err(problem)) => {
            screen.warn(format_args!("{}, so only the types of the resources show that no host goes", problem.message));
            return Ok((None, Fleet::default()));
        }
        (Need::Strays, Ok(client)) => (client, Vec::new()),
        (Need::Nodes(named), client) => (client?, named),
    };
    let fleet = survey(&client, None, &named).await?;
    Ok((Some(client), fleet))
}

fn unusable(plan: &Path) -> impl Fn(String) -> Problem {
    move |why| Problem::invalid(format!("cannot use the plan {}: {why}", plan.display()))
}
