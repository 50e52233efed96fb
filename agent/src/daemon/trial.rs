//! What a new program does while the agent that it is to replace [tries](crate::upgrade::trial) it.

use lastrites_protocol::NodeId;
use lastrites_protocol::message::{RefusalCause, ToAgent, ToController};

use super::Daemon;
use crate::link::{Connector, Link, LinkError};
use crate::upgrade::trial;
use crate::{Error, host};

impl Daemon {
    pub(super) async fn try_out(mut self, mut connector: Connector, node_id: &NodeId) -> Result<(), Error> {
        // Connecting with a new key would join a second node.
        if self.state.identity().node_id.as_ref() != Some(node_id) {
            return Err(Error::NotTheSameNode(node_id.clone()));
        }
        loop {
            let link_error = match connector.connect(&self.credentials()).await {
                Ok(link) if link.node_id() != node_id => return Err(Error::NotTheSameNode(node_id.clone())),
                Ok(link) => match self.receive_assignment(link).await {
                    Ok(()) => return trial::pass(&self.state),
                    Err(link_error) => link_error,
                },
                Err(link_error) => link_error,
            };
            if matches!(&link_error, LinkError::Refused(refusal) if refusal.cause != RefusalCause::Other) {
                return Err(Error::CannotJoin(link_error));
            }
            self.handle_link_error(link_error)?;
        }
    }

    async fn receive_assignment(&mut self, mut link: Link) -> Result<(), LinkError> {
        link.outbox().send_first(&ToController::Trial(()));
        link.outbox().send_first(&ToController::Report(self.journal.report(host::uptime(), host::details())));
        let ToAgent::Assignment(assignment) = link.next().await? else {
            return Err(LinkError::Connection(format!("{} sent an unexpected message", link.address())));
        };
        self.state.store_assignment(assignment);
        Ok(())
    }
}
