//! What is needed to install an agent: the controller's details, and the agent binary.

use std::sync::Arc;

use lastrites_model::Time;
use lastrites_model::api::{Code, ControllerInfo, Problem};
use tokio::task::spawn_blocking;

use super::access::{Action, authorize};
use crate::config::AgentBinary;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, fleet, namespaces};

pub(crate) async fn describe_controller(context: &Context, caller: &Arc<Caller>) -> Result<ControllerInfo> {
    let scope = authorize(context, caller, Action::DescribeController).await?;
    let mut conn = context.store.read().await?;
    let (restored_at, has_other_namespaces) =
        (fleet::restored_at(&mut conn).await?, namespaces::are_several(&mut conn).await?);
    drop(conn);
    Ok(ControllerInfo {
        fleet_id: context.fleet.clone(),
        namespace: scope.namespace().clone(),
        has_other_namespaces,
        key: Some(scope.key().clone()),
        role: Some(scope.key().role),
        selector: scope.selector().clone(),
        restored_at,
        release: env!("CARGO_PKG_VERSION").to_owned(),
        addresses: context.addresses.clone(),
        ca_pem: context.ca_pem.clone(),
        agents: find_agents(context).await?.into_iter().map(|agent| agent.offer).collect(),
    })
}

/// `None` unless a restore is waiting to be confirmed.
pub(crate) async fn restored_at(context: &Context, caller: &Arc<Caller>) -> Result<Option<Time>> {
    authorize(context, caller, Action::DescribeController).await?;
    fleet::restored_at(&mut context.store.read().await?).await
}

pub(crate) async fn agent_binary(context: &Context, arch: &str) -> Result<AgentBinary> {
    let mut agents = find_agents(context).await?;
    match agents.iter().position(|agent| agent.offer.arch == arch) {
        Some(index) => Ok(agents.swap_remove(index)),
        None => Err(no_agent(arch, &agents).into()),
    }
}

async fn find_agents(context: &Context) -> Result<Vec<AgentBinary>, Problem> {
    let agents = context.agents.clone();
    let failed = |_| Problem::new(Code::Internal, "cannot look for agent binaries").hint("See the controller's log.");
    spawn_blocking(move || agents.find()).await.map_err(failed)
}

/// The message must contain no double quote: the script in user data prints it only up to the first one.
fn no_agent(arch: &str, agents: &[AgentBinary]) -> Problem {
    let arch: String = arch.chars().filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c)).take(32).collect();
    let others = agents.iter().map(|agent| agent.offer.arch.as_str()).collect::<Vec<_>>().join(" and ");
    let has =
        if others.is_empty() { "nor for any other architecture".to_owned() } else { format!("only for {others}") };
    Problem::new(Code::NotFound, format!("the controller has no agent for {arch}, {has}"))
        .hint("Install the controller from its package or tarball, or name a directory with `serve --agent-dir`.")
}
