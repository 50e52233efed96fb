//! `lastrites node drain` and `node resume`.

use std::time::Duration;

use clap::Args;
use lastrites_client::{BatchRequest, Client, Purpose, Target};
use lastrites_model::api::{DrainRequest, Node, NodeState, RunOptions};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::{StepName, millis, parse_duration};

use crate::commands::results::{self, BatchOptions, NodeResult};
use crate::commands::targets::NodeArgs;
use crate::exit::Exit;
use crate::screen::Screen;
use crate::{format, values};

#[derive(Args)]
pub(crate) struct DrainFlags {
    #[command(flatten)]
    nodes: NodeArgs,
    /// How long to wait for a node that is offline [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// What to do if the node is still offline after --wait: fail, or skip its steps and run only the controller's
    /// steps [default: the runbook's setting for a drain, and fail for a resume]
    #[arg(long, value_name = "ACTION", value_parser = values::if_unreachable())]
    if_unreachable: Option<IfUnreachable>,
    /// Run a step again if its outcome is unknown, and keep progress that is stale.
    ///
    /// This can run a step twice, so check the host first.
    #[arg(long)]
    resume: bool,
    /// Start from the first step, even if steps were done before
    #[arg(long, conflicts_with = "resume")]
    restart: bool,
    /// Skip this step. Can be repeated
    #[arg(long, value_name = "STEP")]
    skip: Vec<StepName>,
    /// Do not ask for confirmation, which a drain with --selector needs
    #[arg(long, short)]
    yes: bool,
}

impl DrainFlags {
    pub(super) async fn drain(self, client: &Client, screen: &Screen) -> Exit {
        let targets = self.nodes.find(client, screen, Purpose::Maintenance, self.wait, false).await?;
        if !self.nodes.selectors.is_empty() && !self.yes {
            let count = format::count(targets.len(), "node");
            screen
                .require_confirmation(&format!("Drain {count}, all at the same time?"), &format!("draining {count}"))?;
        }
        let is_the_gates = |node: &&Node| node.drain.as_ref().is_some_and(|drain| drain.by_gate);
        let nodes = targets.iter().flat_map(|target| &target.found).map(|found| &found.node);
        let of_the_gate: Vec<_> = nodes.filter(is_the_gates).map(|node| node.id.clone()).collect();
        let request = BatchRequest::Drain(self.request());
        let results = results::run_batch(client, screen, request, targets, BatchOptions::default()).await?;
        let mut runs = results.iter().filter_map(NodeResult::run);
        if let Some(run) = runs.find(|run| run.steps.is_empty()) {
            screen.warn(format_args!("runbook {} has no step with `when = \"drain\"`, so no step ran", run.runbook));
        }
        for id in &of_the_gate {
            if let Ok(Some(node)) = client.effective_node_with_retries(id).await
                && is_the_gates(&&node)
            {
                screen.warn(format_args!(
                    "this drain of {} is the gate's, so the next apply resumes the node. To keep it drained, run \
                     `lastrites node drain {id}` again once the drain has succeeded",
                    format::node(&node)
                ));
            }
        }
        results::print_json(screen, &results)
    }

    pub(super) async fn resume(self, client: &Client, screen: &Screen) -> Exit {
        let targets = self.nodes.find(client, screen, Purpose::Maintenance, self.wait, false).await?;
        let is_at_work = |node: &Node| node.drain.is_none() && node.state == NodeState::InService;
        let (at_work, drained): (Vec<_>, Vec<Target>) =
            targets.into_iter().partition(|target| target.found.as_ref().is_ok_and(|found| is_at_work(&found.node)));
        if !at_work.is_empty() {
            let names = at_work.iter().flat_map(|target| &target.found).map(|found| format::node(&found.node));
            screen.note(format_args!("Not drained, so there is nothing to resume: {}", format::short_list(names)));
        }
        let request = BatchRequest::Resume(self.request());
        let mut results = results::run_batch(client, screen, request, drained, BatchOptions::default()).await?;
        results.extend(at_work.into_iter().map(NodeResult::without_run));
        results::print_json(screen, &results)
    }

    fn request(&self) -> DrainRequest {
        let &Self { wait, if_unreachable, resume, restart, ref skip, .. } = self;
        let options = RunOptions {
            wait_ms: wait.map(millis),
            if_unreachable,
            resume,
            skip: skip.clone(),
            ..RunOptions::default()
        };
        DrainRequest { options, restart, by_gate: false }
    }
}
