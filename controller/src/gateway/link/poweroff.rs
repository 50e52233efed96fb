//! Handles a node that is powering off: it requests its own teardown, and is told when it may continue.

use lastrites_model::api::RunOptions;
use lastrites_model::machine::{NodeEvent, RunRequest};
use lastrites_protocol::message::ToAgent;

use super::{Disconnect, Link, Wire, launch};
use crate::error::Error;
use crate::service::nodes;
use crate::store::wakeup::Topic;
use crate::store::{runbooks, runs};

impl Link<'_> {
    pub(super) async fn begin_shutdown(&mut self, wire: &mut Wire) -> Result<(), Disconnect> {
        let (mut tx, stored) = self.begin(None).await?;
        let node = nodes::existing(&mut tx, &self.node).await?;
        // The node may have sent its request before it received the assignment that announces the expected stop.
        if node.expects_stop(tx.now()) {
            tx.rollback().await?;
            return wire
                .send(&ToAgent::ShutdownEnded("this stop is expected, so there is no teardown".to_owned()))
                .await;
        }
        let definition = runbooks::definition(&mut tx, &node.namespace, &node.runbook).await?;
        let request = RunRequest { definition, options: RunOptions::default(), by: tx.actor() };
        let applied = match self.commit(tx, stored, NodeEvent::ShuttingDown(Box::new(request))).await {
            Err(Error::Refused(problem)) => return wire.send(&ToAgent::ShutdownEnded(problem.message)).await,
            other => other?,
        };
        let Some(run) = applied.run.as_ref().map(|run| run.id.clone()) else {
            return wire.send(&ToAgent::ShutdownEnded("the runbook's on_shutdown is off".to_owned())).await;
        };
        self.poweroff_run = Some((run.clone(), self.context.store.subscribe([Topic::Run(run)])));
        launch(wire, applied).await?;
        self.release_poweroff(wire).await
    }

    /// Lets the node power off, if its teardown has ended.
    pub(super) async fn release_poweroff(&mut self, wire: &mut Wire) -> Result<(), Disconnect> {
        let Some((id, _)) = &self.poweroff_run else { return Ok(()) };
        let run = runs::view(&mut self.context.store.look_up().await?, id).await?;
        let Some(run) = run.filter(|run| run.exit_code.is_some()) else { return Ok(()) };
        self.poweroff_run = None;
        let result = run.error.map_or_else(|| format!("the teardown {} has succeeded", run.id), |error| error.message);
        wire.send(&ToAgent::ShutdownEnded(result)).await
    }
}
