//! `lastrites terraform apply` and `destroy`: plan, show, ask, tear down, apply.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use lastrites_client::Client;
use lastrites_model::api::{Code, Node, Problem, RunOptions};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::{millis, parse_duration, printable};
use lastrites_terraform_core::gate::{Arguments, Gate};
use lastrites_terraform_core::plan::{Plan, PlanFile, SavedPlan};
use lastrites_terraform_core::verdict::{By, Judgement, Rules, judge};
use lastrites_terraform_core::verdict_file::Verdicts;

use super::report::{self, Report};
use super::{Exit, Reading, look, unusable};
use crate::screen::Screen;
use crate::{live, values, words};

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    reading: Reading,
    /// Tear down a host with no guard although create_before_destroy has yet to make its replacement
    #[arg(long)]
    before_replacement: bool,
    /// How long to wait for a node that is not connected [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// After that wait: fail, or skip its steps and run the controller's [default: the runbook's]
    #[arg(long, value_name = "ACTION", value_parser = values::if_unreachable())]
    if_unreachable: Option<IfUnreachable>,
    /// Show what would be torn down, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Passed on to Terraform, such as -var-file=prod.tfvars
    #[arg(last = true, value_name = "TERRAFORM ARGS")]
    terraform: Vec<String>,
}

pub(super) enum Source {
    Plan,
    DestroyPlan,
    File(PathBuf),
}

impl Flags {
    pub(super) async fn execute(mut self, screen: &Screen, source: Source) -> Exit {
        let arguments = Arguments::share_out(std::mem::take(&mut self.terraform), matches!(source, Source::File(_)))?;
        let arguments = arguments.inherit(if matches!(source, Source::DestroyPlan) { "destroy" } else { "apply" })?;
        self.yes |= arguments.approved;
        let (before_replacement, if_unreachable) = (self.before_replacement, self.if_unreachable);
        let rules = Rules { before_replacement, if_unreachable, ..self.reading.rules() };
        let Opened { mut gate, saved, json, has_changes } = self.open(screen, arguments, source, &rules).await?;
        let plan = parse(&json, &saved)?;
        let (client, fleet) = gate.unless_interrupted(look(screen, &plan, &rules)).await??;
        let judgement = judge(&plan, &fleet, &rules);
        report::show(screen, &judgement);

        let mut report = Report::of(&judgement);
        let mut begun = false;
        let outcome = async {
            if let Some(exit_code) = judgement.refusals.iter().map(|refusal| refusal.problem.exit_code).max() {
                let refused = Problem::invalid("the gate refuses this plan, so nothing was torn down or applied");
                return Err(Problem { exit_code, ..refused });
            }
            let required = judgement.verdicts.required_role.as_ref().filter(|_| !plan.provider_has_own_key());
            let ready =
                required.map_or(Ok(()), |required| required.check(fleet.role)).and(gate.require_variables(&plan));
            let acts_first = !judgement.first().is_empty() || !judgement.edits.is_empty();
            if self.dry_run {
                // The apply may be run with another key, and with more variables.
                ready.unwrap_or_else(|problem| screen.warn(problem.message));
                if acts_first {
                    gate.refuse_if_stale().await?;
                }
                return Ok(());
            }
            ready?;
            if !self.yes && (has_changes || plan.changes_resources() || !judgement.rows.is_empty()) {
                ask(screen, &mut gate).await?;
                // The question may have stood for hours.
                let (_, now) = gate.unless_interrupted(look(screen, &plan, &rules)).await??;
                if !judge(&plan, &now, &rules).decides_as(&judgement) {
                    return Err(Problem::invalid("the nodes have changed since the table was shown")
                        .hint("Nothing was torn down or applied. Run the command again."));
                }
            }
            gate.unless_interrupted(expect_stops(client.as_ref(), &judgement, true)).await??;
            if let Some(client) = client.as_ref().filter(|_| acts_first) {
                gate.refuse_if_locked().await?;
                gate.refuse_if_stale().await?;
                for edit in &judgement.edits {
                    gate.unless_interrupted(edit.make(client)).await??;
                    screen.note(format_args!("Runbook {} has its planned text.", edit.name));
                }
                begun = true;
                self.run_first(screen, client, &judgement).await?;
            }
            begun = true;
            let verdicts = Verdicts { if_unreachable, wait_ms: self.wait.map(millis), ..judgement.verdicts.clone() };
            // After a failure or an interrupt a stop may yet come, so its node stays told.
            gate.apply(&verdicts).await?;
            report.applied = true;
            if let Err(problem) = gate.unless_interrupted(expect_stops(client.as_ref(), &judgement, false)).await? {
                screen.warn(format_args!("on_shutdown stays suspended for up to 24 hours: {}", problem.message));
            }
            match &client {
                Some(client) => gate.unless_interrupted(compare(screen, client, &judgement, &mut report)).await?,
                None => Ok(()),
            }
        };
        if let Err(problem) = outcome.await {
            screen.error(&problem);
            if let Some(client) = client.as_ref().filter(|_| begun && !report.applied) {
                let survivors = list_survivors(screen, &mut gate, client, &judgement).await;
                report.survivors = survivors.into_iter().map(|node| node.id).collect();
            }
            (report.exit_code, report.error) = (problem.exit_code.max(1), Some(problem));
        }
        screen.document(&report);
        Ok(report.exit_code)
    }

    async fn open(
        &self,
        screen: &Screen,
        arguments: Arguments,
        source: Source,
        rules: &Rules,
    ) -> Result<Opened, Problem> {
        let open = |arguments| Gate::open(self.reading.binary.clone(), arguments, screen.is_json());
        let file = match source {
            Source::File(file) => arguments.locate(file),
            Source::DestroyPlan => return Opened::plan(open(arguments)?, &["-destroy".to_owned()]).await,
            Source::Plan => return Opened::plan(open(arguments)?, &[]).await?.with_new_guards(screen, rules).await,
        };
        let saved = match PlanFile::read(&file).map_err(unusable(&file))? {
            PlanFile::Saved(saved) => saved,
            PlanFile::Json(json) => return Err(only_json(&file, &json)),
        };
        let mut gate = open(arguments)?;
        gate.take(&saved)?;
        if !saved.is_encrypted() {
            gate.refuse_if_stale().await?;
        }
        Ok(Opened { json: gate.show().await?, gate, saved, has_changes: true })
    }

    /// No order begins after one has failed.
    async fn run_first(&self, screen: &Screen, client: &Client, judgement: &Judgement<'_>) -> Result<(), Problem> {
        let options =
            RunOptions { wait_ms: self.wait.map(millis), if_unreachable: self.if_unreachable, ..RunOptions::default() };
        for (order, nodes) in judgement.orders(&options) {
            let outcomes = live::run_batch(client, screen, order, &nodes, false).await?;
            let failures = nodes.iter().zip(&outcomes).filter(|(_, outcome)| outcome.exit_code() != 0);
            if let Some((_, worst)) = failures.clone().max_by_key(|(_, outcome)| outcome.exit_code()) {
                let names = words::some_of(failures.map(|(node, _)| words::node(node)));
                let code = worst.error.as_ref().map_or(Code::Other, |error| error.code);
                let problem =
                    Problem::new(code, format!("nothing was applied, since the run on {names} did not succeed"));
                let hint = "Deal with that, and run this command again: steps that are done do not run twice.";
                return Err(Problem { exit_code: worst.exit_code(), ..problem.hint(hint) });
            }
        }
        Ok(())
    }
}

/// A gate that has its plan.
struct Opened {
    gate: Gate,
    saved: SavedPlan,
    json: String,
    /// As far as Terraform's exit code shows.
    has_changes: bool,
}

impl Opened {
    async fn plan(mut gate: Gate, options: &[String]) -> Result<Self, Problem> {
        let (saved, has_changes) = gate.plan(options).await?;
        Ok(Self { json: gate.show().await?, gate, saved, has_changes })
    }

    /// A host that is rebuilt joins as a new node, and its guard and hooks would stay on the old one.
    async fn with_new_guards(mut self, screen: &Screen, rules: &Rules) -> Result<Self, Problem> {
        let plan = parse(&self.json, &self.saved)?;
        if !plan.rebuilds_a_host() {
            return Ok(self);
        }
        let (_, fleet) = self.gate.unless_interrupted(look(screen, &plan, rules)).await??;
        let stale = judge(&plan, &fleet, rules).to_replace.into_iter().filter(|it| it.is_rebuilt);
        let options: Vec<_> = stale.map(|it| format!("-replace={}", it.address)).collect();
        if options.is_empty() {
            return Ok(self);
        }
        screen.note("A host is rebuilt in place. Planning again, so that its guard is replaced too.");
        Self::plan(self.gate, &options).await
    }
}

fn parse<'a>(json: &'a str, saved: &'a SavedPlan) -> Result<Plan<'a>, Problem> {
    Plan::parse_with(json, saved).map_err(|why| Problem::invalid(format!("cannot use the plan: {why}")))
}

/// Tells the nodes whose hosts are stopped that this is no removal, or that it is over.
async fn expect_stops(client: Option<&Client>, judgement: &Judgement<'_>, expected: bool) -> Result<(), Problem> {
    for (client, node) in judgement.nodes_to_tell().filter_map(|node| Some((client?, node))) {
        client.expect_stop(&node.id, expected).await?;
    }
    Ok(())
}

fn only_json(file: &Path, json: &str) -> Problem {
    match Plan::parse(json) {
        Ok(_) => unusable(file)("it is a plan's JSON, which Terraform cannot apply".to_owned())
            .hint("Give the file that `plan -out` saved. `lastrites terraform check` reads the JSON."),
        Err(why) => unusable(file)(why),
    }
}

async fn ask(screen: &Screen, gate: &mut Gate) -> Result<(), Problem> {
    let screen = screen.clone();
    let answer = tokio::task::spawn_blocking(move || screen.confirm("Apply this plan, with these teardowns?"));
    match gate.unless_interrupted(answer).await?.unwrap_or(Some(false)) {
        Some(true) => Ok(()),
        Some(false) => Err(Problem::invalid("not confirmed, so nothing was torn down or applied")),
        None => Err(Problem::invalid("there is no terminal to confirm the plan").hint("Add --yes to go ahead.")),
    }
}

/// The guards did not ask the gate if the verdicts never reached them, or `skip_nodes` named them.
async fn compare(
    screen: &Screen,
    client: &Client,
    judgement: &Judgement<'_>,
    report: &mut Report<'_>,
) -> Result<(), Problem> {
    if !judgement.rows.iter().any(|row| matches!(row.by, By::Guard | By::Spared)) {
        return Ok(());
    }
    // The apply may have destroyed the controller too.
    let nodes = client.nodes(None).await.unwrap_or_else(|problem| {
        screen.warn(format_args!("cannot compare the nodes with the table: {}", problem.message));
        Vec::new()
    });
    let (missed, wronged) = judgement.strayed(&nodes);
    if !missed.is_empty() {
        let names = words::some_of(missed.into_iter().map(words::node));
        let warning = format!("the guard of {names} went with no teardown, as the provider's `skip_nodes` allows");
        screen.warn(&warning);
        report.warnings.push(warning);
    }
    if wronged.is_empty() {
        return Ok(());
    }
    report.survivors = wronged.iter().map(|node| node.id.clone()).collect();
    let names = words::some_of(wronged.into_iter().map(words::node));
    Err(Problem::new(
        Code::OutcomeUnknown,
        format!("the plan was applied, but {names} was to be spared and has been torn down"),
    )
    .hint(
        "Start its services, and run `lastrites node revive`. If --binary is a wrapper, it must pass on \
         LASTRITES_VERDICTS and the file that it names. `require_gate` on the provider prevents this.",
    ))
}

async fn list_survivors(screen: &Screen, gate: &mut Gate, client: &Client, judgement: &Judgement<'_>) -> Vec<Node> {
    let survivors = gate.survivors(client, &judgement.rows).await.unwrap_or_else(|problem| {
        screen.warn(format_args!("cannot tell which hosts outlive their teardown: {}", problem.message));
        screen.note("`lastrites node list` points them out, and `lastrites node revive` returns one to service.");
        Vec::new()
    });
    if !survivors.is_empty() {
        screen.warn("these hosts still exist, and are wholly or partly torn down. Run the command again to finish.");
        screen.note("To keep one instead, start its services, and return it to service:");
        for node in &survivors {
            screen.note(format_args!(
                "  lastrites node revive {}  # {}, {}",
                node.id,
                printable(&node.name),
                node.state
            ));
        }
    }
    survivors
}
