//! What the gate does with an evaluation: the runs that it starts, and its checks before and after the apply.

use std::collections::{BTreeMap, HashMap, HashSet};

use lastrites_client::BatchRequest;
use lastrites_model::api::{Node, Reason, RunOptions, TaskRequest, TeardownRequest};
use lastrites_model::runbook::IfUnreachable;

use super::{By, Evaluation, Row, StopBatch};
use crate::fleet::is_live;
use crate::provider_contract::records;

/// Nodes whose state after the apply contradicts the evaluation.
pub(crate) struct Deviations<'n> {
    /// A guard or a group should have torn these down.
    pub(crate) not_torn_down: Vec<&'n Node>,
    /// These should have been spared.
    pub(crate) wrongly_torn_down: Vec<&'n Node>,
}

impl<'f> Evaluation<'f> {
    /// The rows that the gate runs before the apply. They include the hooks of every node that the gate tears down,
    /// because those hooks must run before the teardown.
    pub(crate) fn rows_before_apply(&self) -> Vec<&Row<'f>> {
        let id = |row: &Row<'f>| row.node.map(|node| &node.id);
        let ending: HashSet<_> =
            self.rows.iter().filter(|row| row.by == By::Gate && row.hook.is_none()).map(id).collect();
        self.rows.iter().filter(|row| row.by == By::Gate || (row.by == By::Hook && ending.contains(&id(row)))).collect()
    }

    /// The requests for [`Self::rows_before_apply`], in order: hooks, then teardowns. Each batch has a single reason.
    pub fn batches(&self, options: &RunOptions) -> Vec<(BatchRequest, Vec<&'f Node>)> {
        let rows = self.rows_before_apply();
        let has_vanished = |node: &Node| self.verdicts.vanished.contains(&node.id);
        let options = |reason, has_vanished: bool| match has_vanished {
            true => without_waiting(RunOptions { reason, ..options.clone() }),
            false => RunOptions { reason, ..options.clone() },
        };
        let hooks = rows.iter().filter_map(|row| {
            let (key, records::Hook { runbook, vars, .. }) = row.hook.clone()?;
            let options = options(row.reason, has_vanished(row.node?));
            Some((BatchRequest::Task(TaskRequest { runbook, key, vars, options }), vec![row.node?]))
        });
        let teardowns = rows.iter().filter(|row| row.hook.is_none());
        let teardowns: BTreeMap<_, _> =
            teardowns.filter_map(|row| Some((&row.node?.id, (row.node?, row.reason)))).collect();
        let kinds = Reason::ALL.iter().flat_map(|&reason| [(Some(reason), false), (Some(reason), true)]);
        let teardowns = kinds.map(|kind| {
            let nodes = teardowns.values().filter(|(node, reason)| (*reason, has_vanished(node)) == kind);
            let request = TeardownRequest { options: options(kind.0, kind.1), ..TeardownRequest::default() };
            (BatchRequest::Teardown(request), nodes.map(|(node, _)| *node).collect())
        });
        hooks.chain(teardowns).filter(|(_, nodes)| !nodes.is_empty()).collect()
    }

    /// The hooks whose `before` value may change in the batch's plan, which `targeted` evaluates. That plan leaves them
    /// out, so the gate runs them. The last plan destroys them, and finds their runs done.
    pub(crate) fn hooks_before_batch(
        &self,
        batch: Option<&StopBatch<'_>>,
        targeted: &Evaluation<'_>,
        options: &RunOptions,
    ) -> Vec<(BatchRequest, Vec<&'f Node>)> {
        let stops = |batch: &StopBatch<'_>, node: &Node| {
            self.stops
                .iter()
                .any(|it| it.node.is_some_and(|it| it.id == node.id) && batch.addresses.contains(&it.address))
        };
        // A hook on a host that has a batch waits for that batch.
        let is_due = |row: &Row<'_>, node: &Node| match self.drains.batches.iter().any(|batch| stops(batch, node)) {
            true => batch.is_some_and(|batch| stops(batch, node)),
            false => targeted.bypassed_hooks.contains(&row.address),
        };
        let request = |row: &Row<'f>| {
            let node = row.node.filter(|node| row.is_before_update && is_due(row, node))?;
            let (key, records::Hook { runbook, vars, .. }) = row.hook.clone()?;
            let options = RunOptions { reason: row.reason, ..options.clone() };
            Some((BatchRequest::Task(TaskRequest { runbook, key, vars, options }), vec![node]))
        };
        self.rows.iter().filter_map(request).collect()
    }

    /// `nodes` are the nodes as they are after the apply.
    pub(crate) fn deviations<'n>(&self, nodes: &'n [Node]) -> Deviations<'n> {
        let now: HashMap<_, _> = nodes.iter().map(|node| (&node.id, node)).collect();
        let before_and_after = |by| {
            let rows = self.rows.iter().filter(move |row| row.by == by && row.hook.is_none());
            rows.filter_map(|row| Some((row.node?, *now.get(&row.node?.id)?)))
        };
        let missed = before_and_after(By::Guard).chain(before_and_after(By::Group)).filter(|(_, after)| is_live(after));
        let wrong = before_and_after(By::Spared).filter(|(before, after)| is_live(before) && !is_live(after));
        Deviations {
            not_torn_down: missed.map(|(_, node)| node).collect(),
            wrongly_torn_down: wrong.map(|(_, node)| node).collect(),
        }
    }

    /// Whether both evaluations tear down the same nodes in the same way.
    pub fn has_same_decisions(&self, other: &Self) -> bool {
        let decision = |row: &Row<'_>| (row.address.clone(), row.node.map(|node| node.id.clone()), row.by);
        let notified = |it: &Self| it.nodes_to_notify().map(|node| node.id.clone()).collect::<Vec<_>>();
        let drained = |it: &Self| it.drains.nodes().map(|node| node.id.clone()).collect::<Vec<_>>();
        let deleted = |it: &Self| it.deleted_groups.iter().map(|it| it.group.id.clone()).collect::<Vec<_>>();
        // A group's members come and go. What is approved is the group.
        let rows = |it: &Self| it.rows.iter().filter(|row| row.by != By::Group).map(decision).collect::<Vec<_>>();
        let rolled = |it: &Self| it.rolling.hosts().map(|host| host.record.address.clone()).collect::<HashSet<_>>();
        let limits = |it: &Self| it.rolling.limits.values().map(|limit| limit.hosts).collect::<Vec<_>>();
        rows(self) == rows(other)
            && (rolled(self), limits(self)) == (rolled(other), limits(other))
            && deleted(self) == deleted(other)
            && drained(self) == drained(other)
            && self.refusals.iter().map(|it| &it.problem).eq(other.refusals.iter().map(|it| &it.problem))
            && (&self.verdicts, &self.edits, notified(self)) == (&other.verdicts, &other.edits, notified(other))
    }

    /// The nodes that would tear themselves down when their hosts are stopped.
    pub(crate) fn nodes_to_notify(&self) -> impl Iterator<Item = &'f Node> {
        self.stops.iter().filter(|stop| stop.on_shutdown).filter_map(|stop| stop.node)
    }
}

/// Options for a node whose host no longer exists: the controller's steps run at once, and the node's steps are
/// skipped.
pub fn without_waiting(options: RunOptions) -> RunOptions {
    RunOptions { wait_ms: Some(0), if_unreachable: Some(IfUnreachable::Skip), ..options }
}
