//! `lastrites terraform apply`, `destroy` and `wrap`.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;
use lastrites_client::Config;
use lastrites_model::parse_duration;
use lastrites_model::runbook::IfUnreachable;
use lastrites_terraform_core::evaluation::Rules;
use lastrites_terraform_core::gate::{self, ApplyOptions, PlanSource, wrapper};

use super::frontend::Terminal;
use super::{Exit, PlanFlags};
use crate::commands::NAMESPACE;
use crate::screen::Screen;
use crate::values;

#[derive(Args)]
pub(crate) struct ApplyFlags {
    #[command(flatten)]
    plan_flags: PlanFlags,
    /// Allow a host with create_before_destroy to be torn down before its replacement exists. Without this flag, such a
    /// host needs a guard that also has create_before_destroy
    #[arg(long)]
    before_replacement: bool,
    /// How long to wait for a node that is offline. Overrides `wait` in the provider, guards and hooks [default: 2m,
    /// and 10m for a host to start again before its resume]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// What to do if a node is still offline after --wait: fail, or skip the node's steps and run only the
    /// controller's. Overrides the provider's setting. `skip` also confirms that a host which Terraform cannot find is
    /// already destroyed [default: the runbook's setting]
    #[arg(long, value_name = "ACTION", value_parser = values::if_unreachable())]
    if_unreachable: Option<IfUnreachable>,
    /// How many hosts of one runbook are drained and stopped at a time, up to its max_unavailable [default: the
    /// runbook's max_parallel, or else 1]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Show what would be torn down, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation. Terraform's -auto-approve does the same
    #[arg(long, short)]
    yes: bool,
    /// Arguments for Terraform, such as -var-file=prod.tfvars or -chdir=DIR. With a saved plan, only the flags that
    /// `terraform apply` accepts are allowed. -out, -state, -state-out and -detailed-exitcode are refused
    #[arg(last = true, value_name = "TERRAFORM ARGS")]
    terraform: Vec<String>,
}

impl ApplyFlags {
    pub(super) async fn execute(self, screen: &Screen, source: PlanSource) -> Exit {
        run(screen, &self.into_options(screen, source)).await
    }

    /// Runs Terraform's own command line: through the gate if it applies a plan, and otherwise unchanged.
    pub(super) async fn wrap(self, screen: &Screen) -> Exit {
        let mut options = ApplyOptions { is_wrapped: true, ..self.into_options(screen, PlanSource::New) };
        options.environment.push(wrapper::depth_variable(&options.binary)?);
        let Some((source, terraform_arguments)) = wrapper::as_apply(&options.terraform_arguments) else {
            return Err(wrapper::pass_through(&options.binary, &options.terraform_arguments, options.environment));
        };
        run(&screen.on_stderr(), &ApplyOptions { source, terraform_arguments, ..options }).await
    }

    fn into_options(self, screen: &Screen, source: PlanSource) -> ApplyOptions {
        let Self { plan_flags, before_replacement, wait, if_unreachable, batch_size, dry_run, yes, terraform } = self;
        let namespace = NAMESPACE.get().map(|name| (Config::NAMESPACE_VARIABLE.to_owned(), name.to_string()));
        ApplyOptions {
            source,
            rules: Rules { before_replacement, if_unreachable, batch_size, ..plan_flags.rules() },
            binary: plan_flags.binary,
            terraform_arguments: terraform,
            environment: namespace.into_iter().collect(),
            output_to_stderr: screen.is_json(),
            wait,
            dry_run,
            approved: yes,
            is_wrapped: false,
        }
    }
}

async fn run(screen: &Screen, options: &ApplyOptions) -> Exit {
    let report = gate::apply(&Terminal(screen), options).await?;
    screen.document(&report);
    Ok(report.exit_code)
}
