//! Handles what an agent reads from its host's metadata service.

use lastrites_model::api::{NamespaceName, NoticeAction, NoticeId, NoticeState};
use lastrites_model::excerpt;
use lastrites_protocol::message::{HostNotice, ToAgent};

use super::{Disconnect, Link, REASON_CHARS, Wire};
use crate::service;
use crate::store::wakeup::{Subscription, Topic};
use crate::store::{Lock, nodes, notices};

/// A notice whose end the node waits for.
pub(super) struct AwaitedNotice {
    namespace: NamespaceName,
    id: NoticeId,
    pub(super) changes: Subscription,
}

impl Link<'_> {
    pub(super) async fn record_notice(&mut self, reported: HostNotice, wire: &mut Wire) -> Result<(), Disconnect> {
        let (mut tx, stored) = self.begin_under(Lock::Fleet, None).await?;
        let node = service::nodes::existing(&mut tx, &self.node).await?;
        let notice = service::notices::record_from_host(&mut tx, &node, stored.runtime.boot(), reported).await?;
        tx.commit().await?;
        if notice.action == NoticeAction::Terminate {
            let changes = self.context.store.subscribe([Topic::Notice(notice.id.clone())]);
            self.notice = Some(Box::new(AwaitedNotice { namespace: node.namespace, id: notice.id, changes }));
        }
        self.report_notice_end(wire).await
    }

    /// Tells the node if its notice has ended.
    pub(super) async fn report_notice_end(&mut self, wire: &mut Wire) -> Result<(), Disconnect> {
        let Some(awaited) = &self.notice else { return Ok(()) };
        let notice = notices::get(&mut self.context.store.read().await?, &awaited.namespace, &awaited.id).await?;
        let Some(notice) = notice.filter(|notice| notice.ended_at.is_some()) else { return Ok(()) };
        self.notice = None;
        // A lifecycle hook may start the teardown later, so the node must still be able to act alone.
        if notice.state == NoticeState::Ignored {
            return Ok(());
        }
        wire.send(&ToAgent::NoticeEnded(notice.state == NoticeState::Succeeded)).await
    }

    pub(super) async fn record_cloud_group(&self, group: Option<String>) -> Result<(), Disconnect> {
        let (mut tx, _) = self.begin(None).await?;
        nodes::set_cloud_group(&mut tx, &self.node, group.map(|group| excerpt(&group, REASON_CHARS)))?;
        Ok(tx.commit().await?)
    }
}
