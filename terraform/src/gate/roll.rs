//! What a rolling replacement adds to its batches: the record from which a later command continues, and the wait for
//! each batch's successors.

use std::time::Duration;

use lastrites_client::Client;
use lastrites_model::api::{Code, Lineage, Problem, Roll, RollHost};
use lastrites_model::runbook::Outline;
use lastrites_model::{NodeId, format_duration};

use super::batches::Batch;
use super::readiness::{self, Polled, poll};
use super::stage::Workflow;
use super::{BatchState, Frontend};
use crate::evaluation::{Evaluation, Rules, fetch_fleet, successors};
use crate::plan::Plan;
use crate::state::State;

impl<F: Frontend> Workflow<'_, F> {
    /// Call this before the first batch. It fails if another state is replacing hosts of the same runbook.
    pub(super) async fn record_roll(&mut self) -> Result<(), Problem> {
        let rolling = &self.approved.rolling;
        let Some(client) = self.client.filter(|_| !rolling.batches.is_empty()) else { return Ok(()) };
        let hosts = rolling
            .replaced_earlier
            .iter()
            .chain(rolling.hosts().map(|host| &host.record))
            .chain(&rolling.left_out)
            .cloned()
            .collect();
        let roll = Roll { lineage: self.lineage()?, hosts, forced_replacements: rolling.forced.clone() };
        self.session.unless_interrupted(client.set_roll(&roll)).await?.map(drop)
    }

    pub(super) async fn finish_roll(&mut self) -> Result<(), Problem> {
        let rolling = &self.approved.rolling;
        let Some(client) = self.client.filter(|_| rolling.is_continued || !rolling.batches.is_empty()) else {
            return Ok(());
        };
        self.await_successors(rolling.batches.len()).await?;
        if rolling.stays_unfinished {
            self.frontend.note("The roll is not finished, because -target leaves out a part of it.");
            return Ok(());
        }
        let lineage = self.lineage()?;
        match self.session.unless_interrupted(client.delete_roll(&lineage)).await? {
            Err(problem) if problem.code != Code::NotFound => {
                let message = format!("the plan was applied, but its roll is still recorded: {}", problem.message);
                Err(Problem { message, ..problem }.hint(format!("Run `lastrites roll forget {lineage}`.")))
            }
            _ if self.ready.is_empty() => Ok(()),
            _ => {
                self.frontend.note("The rolling replacement has finished, and every successor is ready.");
                Ok(())
            }
        }
    }

    /// After a failure. A roll that has changed nothing must not block other applies.
    pub(super) async fn forget_unstarted_roll(&mut self) {
        let is_unstarted = !self.approved.rolling.is_continued
            && !self.has_applied_a_batch
            && self.report.batches.first().is_some_and(|batch| matches!(batch.state, BatchState::Pending));
        if let Some((client, lineage)) = self.client.zip(self.session.lineage()).filter(|_| is_unstarted) {
            // If this fails, the status shows the record, and the next apply ends it.
            let _ = self.session.unless_interrupted(client.delete_roll(&lineage)).await;
        }
    }

    fn lineage(&self) -> Result<Lineage, Problem> {
        self.session
            .lineage()
            .ok_or_else(|| Problem::invalid("the state has no lineage, under which to record the roll"))
    }

    /// Applies the session's current plan, which replaces the roll's batch at position `at`.
    pub(super) async fn replace_batch(
        &mut self,
        at: usize,
        plan: &Plan<'_>,
        evaluation: &Evaluation<'_>,
        targeted: Option<Batch<'_>>,
    ) -> Result<(), Problem> {
        self.await_room_to_replace(plan, at).await?;
        self.report.batches[at].state = BatchState::Started;
        self.apply_stage(plan, evaluation, &[], targeted).await?;
        self.report.batches[at].state = BatchState::Applied;
        Ok(())
    }

    /// Waits until the hosts of the first `batches` batches, and those of an earlier command, have ready successors.
    pub(super) async fn await_successors(&mut self, batches: usize) -> Result<(), Problem> {
        let (rolling, frontend, rules) = (&self.approved.rolling, self.frontend, &self.options.rules);
        let own = rolling.hosts().map(|host| &host.record).filter(|host| host.batch <= batches);
        let hosts: Vec<_> =
            rolling.replaced_earlier.iter().chain(own).filter(|it| !self.ready.contains(&it.address)).collect();
        if let Some(client) = self.client.filter(|_| !hosts.is_empty()) {
            let json = self.session.show_state().await?;
            let unusable =
                |why| Problem::new(Code::TerraformFailed, format!("cannot use the output of `show -json`: {why}"));
            let state = Plan::of_state(State::parse(&json).map_err(unusable)?);
            let timeout = self.session.unless_interrupted(ready_timeout(client, &hosts)).await??;
            let ready = poll(frontend, timeout, async || find_successors(client, &state, rules, &hosts).await);
            let hint = "Fix the new host, and run this command again to go on. To replace it, correct the \
                        configuration or run `terraform taint`.";
            let nodes =
                self.session.unless_interrupted(ready).await??.map_err(|why| self.gave_up(&why, timeout, hint))?;
            for (host, node) in hosts.iter().zip(nodes) {
                frontend.note(&format!("{} is ready, as {node}.", host.address));
                let reported = self.report.batches.iter_mut().flat_map(|batch| &mut batch.hosts);
                reported.filter(|it| it.address == host.address).for_each(|it| it.successor_id = Some(node.clone()));
                self.ready.insert(host.address.clone());
            }
        }
        self.report.batches[..batches].iter_mut().for_each(|batch| batch.state = BatchState::Done);
        Ok(())
    }

    pub(super) fn gave_up(&self, why: &Problem, waited: Duration, hint: &str) -> Problem {
        let link = if self.report.applied { "but" } else { "since" };
        let message = format!("{}, {link} after {} {}", self.progress(), format_duration(waited), why.message);
        Problem::new(Code::NotReady, message)
            .hint(why.hint.iter().map(|it| format!("{it}\n")).collect::<String>() + hint)
    }
}

async fn ready_timeout(client: &Client, hosts: &[&RollHost]) -> Result<Duration, Problem> {
    let runbooks = client.runbooks().await?.into_iter().filter(|it| hosts.iter().any(|host| host.runbook == it.name));
    Ok(runbooks.map(|it| it.outline.ready_timeout()).max().unwrap_or_else(|| Outline::default().ready_timeout()))
}

async fn find_successors(client: &Client, state: &Plan<'_>, rules: &Rules, hosts: &[&RollHost]) -> Polled<Vec<NodeId>> {
    let fleet = fetch_fleet(client, state, rules).await?;
    let found = successors(state, &fleet, rules, hosts);
    if let Some((host, _)) = hosts.iter().zip(&found).find(|(_, node)| node.is_none()) {
        let hint = "The gate recognizes a new host's node by its instance id, or by its guard.";
        return Ok(Err(Problem::invalid(format!("no node has joined for {}", host.address)).hint(hint)));
    }
    let nodes: Vec<_> = found.into_iter().flatten().collect();
    Ok(match readiness::unavailable(client, &fleet, &nodes).await?.into_iter().next() {
        Some((node, why)) => {
            Err(Problem { message: format!("{} is not ready: {}", node.node_ref(), why.message), ..why })
        }
        None => Ok(nodes.iter().map(|node| node.id.clone()).collect()),
    })
}
