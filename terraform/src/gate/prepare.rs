//! Gets the two inputs of an evaluation: the plan and the fleet.

use std::path::{Path, PathBuf};

use lastrites_client::Client;
use lastrites_model::api::{Lineage, Problem};

use super::Frontend;
use super::arguments::Arguments;
use super::session::Session;
use crate::evaluation::{self, Evaluation, FleetNeed, Rules, evaluate, fleet_need};
use crate::fleet::Fleet;
use crate::plan::{Plan, PlanFile, ShownPlan};

/// Where the plan to apply comes from.
pub enum PlanSource {
    /// The gate runs `terraform plan`.
    New,
    /// The gate runs `terraform plan -destroy`.
    NewDestroy,
    /// The user has saved a plan in this file.
    File(PathBuf),
}

/// A session that has its plan.
pub(super) struct Prepared {
    pub(super) session: Session,
    pub(super) shown: ShownPlan,
    /// From the exit code of `terraform plan`. Always true for a plan that the user has saved.
    pub(super) has_changes: bool,
}

impl Prepared {
    /// `start` is called only after a plan file has been read, so that a signal still ends a read that blocks.
    pub(super) async fn new(
        frontend: &impl Frontend,
        source: &PlanSource,
        arguments: Arguments,
        rules: &Rules,
        start: impl FnOnce(Arguments) -> Result<Session, Problem>,
    ) -> Result<Self, Problem> {
        let file = match source {
            PlanSource::File(file) => arguments.locate(file.clone()),
            PlanSource::NewDestroy => return Self::plan(start(arguments)?, &["-destroy".to_owned()]).await,
            PlanSource::New => {
                return Self::plan(start(arguments)?, &[]).await?.correct_replacements(frontend, rules).await;
            }
        };
        let saved = match PlanFile::read(&file).map_err(unusable_plan(&file))? {
            PlanFile::Saved(saved) => saved,
            PlanFile::Json(json) => return Err(json_cannot_be_applied(&file, &json)),
        };
        let mut session = start(arguments)?;
        session.use_saved_plan(&saved)?;
        if !saved.is_encrypted() {
            session.refuse_if_stale().await?;
        }
        Ok(Self { shown: ShownPlan { json: session.show().await?, saved }, session, has_changes: true })
    }

    async fn plan(mut session: Session, options: &[String]) -> Result<Self, Problem> {
        let (saved, has_changes) = session.plan(options).await?;
        Ok(Self { shown: ShownPlan { json: session.show().await?, saved }, session, has_changes })
    }

    /// Plans again if the plan needs other `-replace` flags:
    /// - A rebuilt host joins as a new node. Unless its guard and hooks are replaced, they stay bound to the old node.
    /// - An unfinished roll has done some of the replacements that were forced, and has used up their triggers.
    async fn correct_replacements(mut self, frontend: &impl Frontend, rules: &Rules) -> Result<Self, Problem> {
        let plan = parse_plan(&self.shown)?;
        let lineage = self.session.lineage();
        let may_roll = fleet_need(&plan, rules) != FleetNeed::Nothing;
        let has_roll = async { may_roll && has_roll(frontend.client().ok().as_ref(), lineage.as_ref()).await };
        if !plan.rebuilds_a_host() && !self.session.unless_interrupted(has_roll).await? {
            return Ok(self);
        }
        let (_, fleet) =
            self.session.unless_interrupted(fetch_fleet(frontend, &plan, rules, lineage.clone())).await??;
        let Evaluation { to_replace, rolling, .. } = evaluate(&plan, &fleet, rules);
        let stale: Vec<_> = to_replace.into_iter().filter(|it| it.is_rebuilt).map(|it| it.address).collect();
        let reasons = [
            (&stale, "A host is rebuilt in place. Planning again, so that its guard is replaced too."),
            (&rolling.forced_twice, "Planning again, without -replace for what the unfinished roll has replaced."),
            (&rolling.still_triggered, "Planning again, with the replacements that the unfinished roll has left."),
        ];
        if reasons.iter().all(|(addresses, _)| addresses.is_empty()) {
            return Ok(self);
        }
        reasons.iter().filter(|(addresses, _)| !addresses.is_empty()).for_each(|(_, note)| frontend.note(note));
        self.session.note_replaced(&rolling.forced_twice);
        let options: Vec<_> = stale.iter().chain(&rolling.still_triggered).map(|it| format!("-replace={it}")).collect();
        Self::plan(self.session, &options).await
    }
}

/// Returns no client if the plan cannot affect any node, because such a plan needs no controller. With a `lineage`,
/// the evaluation continues that state's unfinished roll.
pub(super) async fn fetch_fleet(
    frontend: &impl Frontend,
    plan: &Plan<'_>,
    rules: &Rules,
    lineage: Option<Lineage>,
) -> Result<(Option<Client>, Fleet), Problem> {
    let client = match (fleet_need(plan, rules), frontend.client()) {
        (FleetNeed::Nothing, _) | (FleetNeed::Hosts, Err(_)) => return Ok((None, Fleet::default())),
        (FleetNeed::Hosts, Ok(client))
            if !has_node_to_resume(frontend, &client).await && !has_roll(Some(&client), lineage.as_ref()).await =>
        {
            return Ok((None, Fleet::default()));
        }
        (FleetNeed::Optional, Err(problem)) => {
            frontend.warn(&format!(
                "{}, so the gate relies on resource types alone to see that no host is destroyed",
                problem.message
            ));
            return Ok((None, Fleet::default()));
        }
        (FleetNeed::Hosts | FleetNeed::Optional | FleetNeed::Required, client) => client?,
    };
    let fleet = evaluation::fetch_fleet(&client, plan, rules).await?;
    Ok((Some(client), Fleet { lineage, ..fleet }))
}

/// False if the controller cannot say. A plan that removes a host then fails later, and any other may go on.
async fn has_roll(client: Option<&Client>, lineage: Option<&Lineage>) -> bool {
    let Some((client, lineage)) = client.zip(lineage) else { return false };
    client.rolls().await.is_ok_and(|rolls| rolls.iter().any(|roll| roll.lineage == *lineage))
}

/// A controller that is down does not stop a plan that removes and stops nothing.
async fn has_node_to_resume(frontend: &impl Frontend, client: &Client) -> bool {
    let nodes = client.nodes(None).await.unwrap_or_else(|problem| {
        frontend.warn(&format!("cannot tell whether an earlier apply has left a host drained: {}", problem.message));
        Vec::new()
    });
    nodes.iter().any(|node| node.drain.as_ref().is_some_and(|drain| drain.by_gate))
}

pub(super) fn parse_plan(shown: &ShownPlan) -> Result<Plan<'_>, Problem> {
    shown.parse().map_err(|why| {
        Problem::invalid(format!("cannot use the plan: {why}"))
            .hint("Check that `terraform show -json` prints the plan's JSON and nothing else.")
    })
}

pub(super) fn unusable_plan(file: &Path) -> impl Fn(String) -> Problem {
    move |why| {
        Problem::invalid(format!("cannot use the plan {}: {why}", file.display()))
            .hint("Give a file that `terraform plan -out=FILE` has saved.")
    }
}

fn json_cannot_be_applied(file: &Path, json: &str) -> Problem {
    match Plan::parse(json) {
        Ok(_) => unusable_plan(file)("it is a plan's JSON, which Terraform cannot apply".to_owned())
            .hint("Give the file that `plan -out` saved. `lastrites terraform check` reads the JSON."),
        Err(why) => unusable_plan(file)(why),
    }
}
