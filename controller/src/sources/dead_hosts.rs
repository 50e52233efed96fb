//! Finds offline nodes whose instances EC2 shows as `terminated`. An instance that EC2 does not mention may be in
//! another account or region, so that proves nothing.
//!
//! A node with a guard or a hook is left to Terraform, where a user may have chosen to run nothing for it.

use std::time::Duration;

use lastrites_model::api::{Node, NoticeAction, NoticeSource, Problem};

use super::{Source, Watched};
use crate::aws::ec2;
use crate::error::{Error, Result};
use crate::service::groups::update;
use crate::service::notices::NewNotice;
use crate::store::{nodes, notices};

const EVENT_PREFIX: &str = "terminated ";
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct DeadHosts;

impl Source for DeadHosts {
    async fn poll(&mut self, watched: &Watched<'_>) -> Result<Vec<NewNotice>> {
        let found = find(watched).await;
        let error = if let Err(Error::Refused(problem)) = &found { Some(problem.clone()) } else { None };
        for group in watched.groups.iter().filter(|group| group.dead_hosts_error != error) {
            update(watched.context, watched.namespace, group, |group| group.dead_hosts_error = error.clone()).await?;
        }
        found
    }
}

async fn find(watched: &Watched<'_>) -> Result<Vec<NewNotice>> {
    let (client, Watched { context, namespace, .. }) = (watched.client().await?, watched);
    let (events, since) = ((NoticeSource::Ec2, EVENT_PREFIX), context.store.now().minus(MINUTE));
    let recent = notices::count_since(&mut context.store.read().await?, namespace, events, since).await?;
    let allowed = client.settings.dead_hosts_per_minute.saturating_sub(recent);
    let (mut found, mut after) = (Vec::new(), String::new());
    while found.len() < allowed {
        let offline = nodes::offline_and_unbound(&mut context.store.read().await?, namespace, &after).await?;
        let Some(last) = offline.last() else { break };
        after = last.id.to_string();
        let ids: Vec<_> =
            offline.iter().filter(|node| may_be_instance(node)).map(|node| node.instance_id.as_str()).collect();
        for id in ec2::terminated(&client, &ids).await.map_err(Problem::from)? {
            let new = NewNotice::new(NoticeSource::Ec2, format!("{EVENT_PREFIX}{id}"), NoticeAction::Terminated, id);
            // A node whose controller steps have failed stays, and must not use up the limit.
            if notices::of_event(&mut context.store.read().await?, namespace, new.source, &new.event).await?.is_none() {
                found.push(NewNotice { cloud: Some("aws".to_owned()), ..new });
            }
        }
    }
    found.truncate(allowed);
    Ok(found)
}

/// A filter's value may have wildcards, and a node chooses its own instance id.
fn may_be_instance(node: &Node) -> bool {
    let digits = node.instance_id.strip_prefix("i-").unwrap_or_default();
    node.cloud.as_deref().is_none_or(|cloud| cloud.starts_with("aws"))
        && !digits.is_empty()
        && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}
