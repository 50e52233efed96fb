//! Records a notice that an agent has read from its own host's metadata service.

use std::time::Duration;

use lastrites_model::api::{Group, Node, Notice, NoticeAction, NoticeSource, Problem, Reason};
use lastrites_model::{Time, millis};
use lastrites_protocol::BootId;
use lastrites_protocol::message::{HostAction, HostNotice};

use super::{NewNotice, record_in};
use crate::error::Result;
use crate::store::{Tx, groups, runbooks};

/// How long the EC2 API gets to confirm a spot interruption, so that the first step has its secrets.
const CONFIRMATION_WAIT: Duration = Duration::from_millis(700);
/// No cloud gives more warning than this.
const HOLD: Duration = Duration::from_secs(15 * 60);

pub(crate) async fn record_from_host(
    tx: &mut Tx<'_>,
    node: &Node,
    boot: Option<&BootId>,
    HostNotice { action, is_preemption, deadline_ms }: HostNotice,
) -> Result<Notice> {
    let action = match action {
        HostAction::AtRisk => NoticeAction::AtRisk,
        HostAction::Stop => NoticeAction::Stop,
        HostAction::Terminate => NoticeAction::Terminate,
    };
    let outline = runbooks::definition(tx, &node.namespace, &node.runbook).await?.outline;
    let has_node = |group: &Group| group.members.iter().any(|member| member.instance_id == node.instance_id);
    let group = groups::list(tx, &node.namespace).await?.into_iter().find(has_node);
    let ignored_because = match &group {
        _ if action != NoticeAction::Terminate => None,
        // The metadata changes before the group's load balancers have drained the instance.
        Some(group) if !is_preemption && group.error.is_none() => {
            Some(Problem::invalid(format!("the lifecycle hook of group {} starts this teardown", group.name)))
        }
        _ if outline.on_notice.is_off() => Some(
            Problem::invalid(format!("runbook {} does not let a node start its own teardown", node.runbook))
                .hint("Set `on_notice` in the runbook."),
        ),
        _ => None,
    };
    let awaits_secrets = group.is_some() && outline.steps.iter().any(|step| !step.secrets.is_empty());
    let reason = if is_preemption { Reason::Preempt } else { Reason::ScaleIn };
    // This also limits how many notices one boot of a node can record.
    let event = format!("{} {} {action} {reason}", node.id, boot.map_or("", BootId::as_str));
    let new = NewNotice {
        reason,
        cloud: node.cloud.clone(),
        deadline: deadline_ms.map(Time::from_millis),
        wait: if awaits_secrets { CONFIRMATION_WAIT } else { Duration::ZERO },
        hold_ms: millis(HOLD),
        ..NewNotice::new(NoticeSource::Host, event, action, node.instance_id.clone())
    };
    record_in(tx, &node.namespace, new, Some(node), ignored_because).await
}
