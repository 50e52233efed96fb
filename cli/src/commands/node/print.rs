//! Prints nodes, as a table or one in detail.

use console::Style;
use lastrites_model::api::{DrainState, Node, NodeState};

use crate::format;
use crate::screen::Screen;
use crate::table::{Cell, cell, fields, table};

pub(in crate::commands) fn node_table(nodes: &[Node]) -> String {
    let row = |node: &Node| {
        let Node { id, name, instance_id, runbook, labels, .. } = node;
        [
            cell(id),
            cell(name),
            cell(instance_id),
            state_cell(node),
            link_cell(node),
            cell(if node.connected { "now".to_owned() } else { format::ago(node.link_changed_at) }),
            cell(&node.agent_release),
            cell(runbook),
            cell(format::pairs(labels)),
        ]
    };
    table(["ID", "NAME", "INSTANCE", "STATE", "LINK", "LAST SEEN", "AGENT", "RUNBOOK", "LABELS"], nodes.iter().map(row))
}

pub(super) fn show(screen: &Screen, node: &Node) {
    screen.result(node, || {
        let mut lines = vec![
            ("id", cell(&node.id)),
            ("name", cell(&node.name)),
            ("instance id", cell(&node.instance_id)),
            ("state", state_cell(node)),
            ("link", link_cell(node)),
            ("link since", cell(node.link_changed_at)),
            ("runbook", cell(&node.runbook)),
        ];
        lines.extend((!node.namespace.is_default()).then(|| ("namespace", cell(&node.namespace))));
        let drainer = |by_gate| if by_gate { "the gate" } else { "hand" };
        lines.extend(node.drain.iter().map(|it| ("drain", cell(format!("{}, by {}", it.run_id, drainer(it.by_gate))))));
        lines.extend(node.teardown_id.iter().map(|run| ("teardown", cell(run))));
        lines.extend(node.stop_expected_until.map(|until| ("stop expected", cell(format!("until {until}")))));
        lines.extend(node.labels.iter().map(|(key, value)| ("label", cell(format!("{key}={value}")))));
        lines.extend(node.vars.iter().map(|(key, value)| ("var", cell(format!("{key}={value}")))));
        lines.extend(node.cloud.iter().map(|cloud| ("cloud", cell(cloud))));
        lines.extend(node.cloud_group.iter().map(|group| ("cloud group", cell(group))));
        lines.extend([
            ("host name", cell(&node.hostname)),
            ("addresses", cell(node.addresses.join(", "))),
            ("MACs", cell(node.macs.join(", "))),
            ("agent", cell(&node.agent_release)),
            ("joined", cell(format!("{} with {}", node.joined_at, node.token_id))),
        ]);
        fields(lines)
    });
    warn_about_nodes(screen, std::slice::from_ref(node));
}

/// Warns about nodes that need attention, and says what to do about each.
pub(super) fn warn_about_nodes(screen: &Screen, nodes: &[Node]) {
    let still_connected: Vec<_> =
        nodes.iter().filter(|node| node.state == NodeState::TornDown && node.connected).collect();
    if !still_connected.is_empty() {
        let id = if let [only] = still_connected[..] { only.id.as_str() } else { "ID" };
        let names = format::short_list(still_connected.iter().map(|node| format::node(node)));
        screen.warn(format_args!(
            "torn down, but still connected: {names}\n  If the host is to stay, run `lastrites node revive {id}`."
        ));
    }
    let unfinished = nodes.iter().filter_map(|node| Some((node, node.drain.as_ref()?)));
    for (node, drain) in unfinished.filter(|(_, drain)| drain.state != DrainState::Drained).take(format::LIST_LIMIT) {
        screen.warn(format_args!(
            "{} has not finished {}\n  `lastrites run show {}` shows whether that is in progress or has failed.",
            format::node(node),
            drain.state,
            drain.run_id
        ));
    }
    let mut conflicts = nodes.iter().filter_map(|node| Some((node, node.conflicts_with.as_ref()?)));
    for (candidate, current) in conflicts.by_ref().take(format::LIST_LIMIT) {
        screen.warn(format_args!(
            "{} claims the instance id of {current}, so nothing runs on it\n  \
             If it replaces that node, run `lastrites node forget {current}`.\n  \
             If not, run `lastrites node forget {}`.",
            format::node(candidate),
            candidate.id
        ));
    }
    if let more @ 1.. = conflicts.count() {
        screen.warn(format_args!(
            "and {more} more in conflict: `lastrites node show ID` shows how to resolve each conflict"
        ));
    }
}

fn state_cell(node: &Node) -> Cell {
    let style = match node.state {
        NodeState::InService => Style::new().green(),
        NodeState::TearingDown => Style::new().yellow(),
        NodeState::TornDown => Style::new().dim(),
        NodeState::Conflict => Style::new().red(),
        NodeState::Unrecognized(_) => Style::new(),
    };
    match &node.drain {
        Some(drain) => Cell::styled(format!("{}, {}", node.state, drain.state), Style::new().yellow()),
        None => Cell::styled(node.state, style),
    }
}

fn link_cell(node: &Node) -> Cell {
    let expected = node.connected != (node.state == NodeState::TornDown);
    let style = if expected { Style::new() } else { Style::new().yellow() };
    Cell::styled(if node.connected { "connected" } else { "offline" }, style)
}
