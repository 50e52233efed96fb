//! `lastrites terraform`: arguments and output. The workflows are in the crate `terraform/`.

mod apply;
mod check;
mod frontend;
mod install;
mod reconcile;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use lastrites_terraform_core::HostType;
use lastrites_terraform_core::evaluation::{ExplicitMatch, Rules};
use lastrites_terraform_core::gate::PlanSource;

use super::{Exit, client};
use crate::screen::Screen;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Plan and apply, and tear down each host before Terraform destroys it
    ///
    /// The gate creates a plan or reads PLANFILE, shows which nodes will be torn down and why, asks for confirmation,
    /// and applies that same plan. A host that has a guard is torn down by the guard. The gate tears down every other
    /// host first, and applies nothing if that fails. Nothing is torn down if the plan is stale, the state is locked,
    /// the API key's role is too low, or an ephemeral variable is missing. Arguments in TF_CLI_ARGS and
    /// TF_CLI_ARGS_apply are handled like those after --, but do not approve the plan.
    ///
    /// If the plan stops hosts whose runbook has drain or resume steps, the gate applies it in batches: it drains a
    /// batch, applies a plan that is targeted at it, and resumes it. It also resumes what an earlier apply left drained.
    ///
    /// If the plan replaces hosts whose runbook has max_unavailable, the gate replaces them in batches, and waits until
    /// each batch's successors are ready. It exits 1 if they are not ready in time. The same command goes on from there.
    ///
    /// Exits 0 if the plan was applied, and 2 if it was refused, declined, stale or unreadable. Exits 6 if Terraform
    /// failed, also because of a guard's teardown. If a run that the gate started did not succeed, exits 1, 3, 4 or 5
    /// as `lastrites teardown` does. Also exits 3 for --require-agent, 4 if the key's role is too low, and 5 if a guard
    /// tore down a node that was to be spared.
    ///
    /// With --json, Terraform's output moves to stderr, and stdout is {rows, stops, batches, findings, resumes, warnings, refusals,
    /// survivors, drained, applied, exit_code, error}. A row is {address, node_id, node_name, reason, runbook, connected, hook_id, by},
    /// where `by` is guard, gate, hook, spared, no-agent or unknown. A stop is a host that an update powers off:
    /// {address, node_id, node_name, attributes, on_shutdown, batch, drain}. A batch of replacements is {runbook,
    /// hosts, targets, state}, where a host is {address, node_id, available, successor_id}, and `state` is pending,
    /// started, applied or done. `findings` are those of `lastrites status` for the nodes that are torn down. `resumes` has the ids of nodes that
    /// an earlier apply left drained, and `drained` those that are still drained at the end. `survivors` has the ids of nodes that are fully or
    /// partly torn down although their hosts still exist. After a failure before the plan was evaluated, stdout is only
    /// {error}.
    Apply {
        /// A plan that `terraform plan -out` has saved [default: create a plan]
        #[arg(value_name = "PLANFILE")]
        plan: Option<PathBuf>,
        #[command(flatten)]
        flags: apply::ApplyFlags,
    },
    /// Destroy everything in the state, and tear down each host first
    ///
    /// This is `lastrites terraform apply` with a plan from `terraform plan -destroy`, and has the same exit codes.
    /// Arguments in TF_CLI_ARGS and TF_CLI_ARGS_destroy are handled like those after --, but
    /// do not approve the plan.
    ///
    /// With --json, Terraform's output moves to stderr, and stdout is the same report as for `lastrites terraform
    /// apply`.
    Destroy(apply::ApplyFlags),
    /// Stand in for Terraform's binary, under a wrapper such as Terragrunt
    ///
    /// Give Terraform's whole command line after --. `apply` and `destroy` go through the gate, and have its exit codes.
    /// They ask for confirmation only where Terraform would, and the gate's own output goes to stderr. Every other
    /// command is passed to Terraform unchanged.
    ///
    /// With --json, `apply` and `destroy` print the same report as `lastrites terraform apply`.
    Wrap(apply::ApplyFlags),
    /// Check whether a plain `terraform apply` of a plan would run the right teardowns
    ///
    /// Changes nothing. Exits 1 if a plain apply would miss a teardown, a drain or a hook, run one by mistake or be stopped by
    /// the provider, or if the plan does not show enough to decide. Otherwise exits 0. Prefer a saved plan to its JSON,
    /// because the JSON of a destroy plan omits hosts that no longer exist. Output from the wrapper of the
    /// setup-terraform action is accepted.
    ///
    /// With --json, stdout is the same report as for `lastrites terraform apply`.
    Check(check::Check),
    /// Compare the hosts in a Terraform state with the live nodes
    ///
    /// Changes nothing, and does not need Terraform. Each host is matched by the first of these that finds a node:
    /// instance id, guard, MAC, IP address, name. If several nodes match a host, or several hosts match a node, the
    /// match is ambiguous. For a remote or encrypted state, pipe in `terraform state pull`.
    ///
    /// With --json, stdout is {hosts, nodes_not_in_state}. A host is {address, instance_id, node, node_name,
    /// node_state, matched_by, doubt, guarded, tainted, deposed, candidates}, where `node` and `candidates` are node
    /// ids, and `matched_by` is instance-id, guard, mac, address or name. `nodes_not_in_state` is an array of Node.
    /// With --emit and --json, stdout is {text}.
    Reconcile(reconcile::Reconcile),
    /// Install the provider where `terraform init` finds it without a registry
    ///
    /// Copies the provider into a local filesystem mirror, and prints the required_providers entry that each module
    /// needs. Warns if the CLI configuration of Terraform hides the mirror. If OpenTofu keeps its settings in XDG
    /// directories, the default mirror is terraform/plugins in $XDG_DATA_HOME or ~/.local/share. After an upgrade of
    /// lastrites, install again and run `terraform init -upgrade`.
    ///
    /// With --json, stdout is {source, version, platform, path, result, warnings}, where `result` is added, unchanged,
    /// replaced or upgraded.
    Install(install::Install),
}

// The flags of every command that evaluates a plan. A doc comment here would become the commands' help.
#[derive(Args)]
struct PlanFlags {
    /// The name or path of Terraform or OpenTofu, such as `tofu`
    #[arg(long, value_name = "PROGRAM", default_value = "terraform")]
    binary: PathBuf,
    /// Treat resources of TYPE as hosts whose instance id is in ATTRIBUTE. CLOUD is cloud-init's name for the cloud,
    /// and is needed if ids are numbers. TYPE=none declares that the type is not a host. Can be repeated
    #[arg(long = "host-type", value_name = "TYPE=ATTRIBUTE[@CLOUD]")]
    host_types: Vec<HostType>,
    /// Declare which node the resource at ADDRESS is, or with `none` that no node is removed with it. Use this when the
    /// gate cannot tell. Can be repeated
    #[arg(long = "match", value_name = "ADDRESS=NODE_ID|none")]
    matches: Vec<ExplicitMatch>,
    /// Refuse the plan if it destroys a host that has no agent
    #[arg(long)]
    require_agent: bool,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        match self {
            Self::Apply { plan, flags } => flags.execute(screen, plan.map_or(PlanSource::New, PlanSource::File)).await,
            Self::Destroy(flags) => flags.execute(screen, PlanSource::NewDestroy).await,
            Self::Wrap(flags) => flags.wrap(screen).await,
            Self::Check(check) => check.execute(screen).await,
            Self::Reconcile(reconcile) => reconcile.execute(screen).await,
            Self::Install(install) => install.execute(screen),
        }
    }
}

impl PlanFlags {
    fn rules(&self) -> Rules {
        let (host_types, matches) = (self.host_types.clone(), self.matches.clone());
        Rules { host_types, matches, require_agent: self.require_agent, ..Rules::default() }
    }
}
