//! Requests and shows the upgrade of a node's agent. The gateway carries it out.

use std::sync::Arc;
use std::time::Duration;

use lastrites_model::NodeId;
use lastrites_model::api::{Code, Node, NodeState, Problem, Upgrade, UpgradeRequest};
use lastrites_model::machine::{self, Event};
use lastrites_protocol::upgrade::{Order, SIGNATURE_NAMESPACE};
use russh::keys::ssh_key::SshSig;

use super::access::{Action, authorize};
use super::transaction_under;
use crate::context::Context;
use crate::engine;
use crate::error::Result;
use crate::store::wakeup::Topic;
use crate::store::{Caller, Conn, Lock, node_runtime};

const MOST_SIGNATURES: usize = 8;
const SIGNATURE_LIMIT: usize = 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) async fn request(
    context: &Context,
    caller: &Arc<Caller>,
    id: &NodeId,
    UpgradeRequest { id: upgrade, signatures, allow_downgrade, wait_ms }: UpgradeRequest,
) -> Result<Upgrade> {
    let scope = authorize(context, caller, Action::UpgradeAgent).await?;
    let order = Order { id: upgrade, signatures: check_signatures(&signatures)?, allow_downgrade };
    transaction_under(context, &scope, Lock::on(id), async |tx| {
        let (node, stored) = (scope.node(tx, id).await?, node_runtime::load(tx, id).await?);
        if stored.runtime.upgrade().is_none_or(|last| last.id != order.id) {
            refuse_unless_available(&node)?;
            let flag = if allow_downgrade { " --allow-downgrade" } else { "" };
            let (from, wait) = (node.agent_release.clone(), Duration::from_millis(wait_ms).min(LONGEST_WAIT));
            tx.audit(
                scope.namespace(),
                Some(id),
                format!("the upgrade of {} from {from} was asked for{flag}", node.node_ref()),
            );
            engine::apply_to(tx, stored, Event::Upgrade(Box::new(machine::UpgradeRequest { order, from, wait })))
                .await?;
            tx.wake(Topic::PendingActions(id.clone()));
        }
        view(tx, &node).await
    })
    .await
}

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, id: &NodeId) -> Result<Upgrade> {
    let scope = authorize(context, caller, Action::ReadNodes).await?;
    let conn = &mut context.store.read().await?;
    let node = scope.node(conn, id).await?;
    let upgrade = view(conn, &node).await?;
    // The node may have come back with another release between the two reads.
    Ok(Upgrade { release: scope.node(conn, id).await?.agent_release, ..upgrade })
}

async fn view(conn: &mut Conn, node: &Node) -> Result<Upgrade> {
    let upgrade = node_runtime::load(conn, &node.id).await?.runtime.upgrade_view(&node.agent_release);
    Ok(upgrade.ok_or_else(|| Problem::new(Code::NotFound, format!("{} has had no upgrade", node.node_ref())))?)
}

fn refuse_unless_available(node: &Node) -> Result<(), Problem> {
    if node.state != NodeState::InService {
        let message = format!("the node is {}, and only a node in service is upgraded", node.state);
        return Err(Problem::new(Code::Conflict, message));
    }
    if !node.connected {
        return Err(
            Problem::new(Code::NodeUnreachable, "the node is offline").hint("Upgrade it when it has connected.")
        );
    }
    Ok(())
}

/// Only the node verifies them. This reports a wrong file before any node has downloaded anything.
fn check_signatures(texts: &[String]) -> Result<Vec<String>, Problem> {
    let refuse = |why: &str| {
        Problem::invalid(why)
            .hint(format!("Sign each agent with `ssh-keygen -Y sign -n {SIGNATURE_NAMESPACE} -f KEY AGENT`."))
    };
    if !(1..=MOST_SIGNATURES).contains(&texts.len()) {
        return Err(refuse(&format!("an upgrade takes 1 to {MOST_SIGNATURES} signatures")));
    }
    let check = |text: &String| {
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let text = Some(lines.join("\n")).filter(|text| text.len() <= SIGNATURE_LIMIT).unwrap_or_default();
        match SshSig::from_pem(&text) {
            Ok(signature) if signature.namespace() != SIGNATURE_NAMESPACE => {
                Err(refuse("a signature was made with another -n"))
            }
            Ok(signature) if signature.public_key().is_ed25519() => Ok(text),
            _ => Err(refuse("a signature is not an SSH signature from an ed25519 key")),
        }
    };
    texts.iter().map(check).collect()
}
