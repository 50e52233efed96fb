//! `lastrites terraform check`.

use std::path::PathBuf;

use clap::Args;
use lastrites_model::printable;
use lastrites_terraform_core::gate::{self, CheckResult};

use super::frontend::Terminal;
use super::{Exit, PlanFlags};
use crate::format;
use crate::screen::{Screen, paint};

#[derive(Args)]
pub(crate) struct Check {
    /// A saved plan, or its JSON from `terraform show -json`. `-` reads stdin
    plan: PathBuf,
    #[command(flatten)]
    plan_flags: PlanFlags,
}

impl Check {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let rules = self.plan_flags.rules();
        let CheckResult { report, errors } =
            gate::check(&Terminal(screen), &self.plan, self.plan_flags.binary, &rules).await?;
        for (address, error) in errors.iter().take(format::LIST_LIMIT) {
            screen.note(format_args!(
                "{} {}: a plain apply would {error}",
                paint("✗").red().bold(),
                printable(address)
            ));
        }
        if !errors.is_empty() {
            screen.note(format_args!(
                "Found {}. Apply the plan with `lastrites terraform apply`.",
                format::count(errors.len(), "problem")
            ));
        } else if report.refusals.is_empty() {
            screen.note(format_args!(
                "{} A plain apply would run every teardown that is needed, and no other.",
                paint("✓").green()
            ));
        }
        screen.document(&report);
        Ok(report.exit_code)
    }
}
