//! `lastrites terraform check`.

use std::path::PathBuf;

use clap::Args;
use lastrites_model::printable;
use lastrites_terraform_core::gate::{Arguments, Gate};
use lastrites_terraform_core::plan::{Plan, PlanFile, SavedPlan};
use lastrites_terraform_core::verdict::judge;
use lastrites_terraform_core::verdict_file::read_plan_variable;

use super::report::{self, Report};
use super::{Exit, Reading, look, unusable};
use crate::screen::{Screen, paint};
use crate::words;

#[derive(Args)]
pub(crate) struct Check {
    /// A saved plan, or its JSON from `terraform show -json`. `-` is stdin
    plan: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

impl Check {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let (json, saved, mut gate) = match PlanFile::read(&self.plan).map_err(unusable(&self.plan))? {
            PlanFile::Json(json) => (json, SavedPlan::default(), None),
            PlanFile::Saved(saved) => {
                let mut gate = Gate::open(self.reading.binary.clone(), Arguments::default(), true)?;
                gate.take(&saved)?;
                (gate.show().await?, saved, Some(gate))
            }
        };
        let plan = Plan::parse_with(&json, &saved).map_err(unusable(&self.plan))?;
        let rules = self.reading.rules();
        let (_, fleet) = match &mut gate {
            Some(gate) => gate.unless_interrupted(look(screen, &plan, &rules)).await??,
            None => look(screen, &plan, &rules).await?,
        };
        let judgement = judge(&plan, &fleet, &rules);
        report::show(screen, &judgement);

        let reads_plan = plan.provider_reads_plan() && read_plan_variable()? != Some(false);
        let faults = judgement.faults_of_a_plain_apply(reads_plan);
        for (address, fault) in faults.iter().take(words::NAMED_AT_MOST) {
            screen.note(format_args!(
                "{} {}: a plain apply would {fault}",
                paint("✗").red().bold(),
                printable(address)
            ));
        }
        if !faults.is_empty() {
            screen.note(format_args!(
                "Found {}. Apply the plan with `lastrites terraform apply`.",
                words::count(faults.len(), "fault")
            ));
        } else if judgement.refusals.is_empty() {
            screen.note(format_args!(
                "{} A plain apply would miss no teardown, and make no wrong one.",
                paint("✓").green()
            ));
        }
        let exit_code = u8::from(!faults.is_empty() || !judgement.refusals.is_empty());
        screen.document(&Report { exit_code, ..Report::of(&judgement) });
        Ok(exit_code)
    }
}
