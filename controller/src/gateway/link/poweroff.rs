//! A node that is powering off asks for its own teardown, and is told when it may go.

use lastrites_model::api::RunOptions;
use lastrites_model::machine::{NodeEvent, RunRequest};
use lastrites_protocol::message::ToAgent;

use super::{End, Link, Wire, launch};
use crate::error::Error;
use crate::fleet::membership;
use crate::store::{runbooks, runs};
use crate::wake::Topic;

impl Link<'_> {
    pub(super) async fn begin_shutdown(&mut self, wire: &mut Wire) -> Result<(), End> {
        let mark = self.context.store.mark();
        let (mut tx, stored) = self.begin(None).await?;
        let node = membership::member(&mut tx, &self.node).await?;
        // The assignment that says so may have crossed the request.
        if node.stop_expected_for(tx.now()).is_some() {
            tx.undo().await?;
            return wire.send(&ToAgent::ShutdownEnded("this stop is expected, and no removal".to_owned())).await;
        }
        let definition = runbooks::definition(&mut tx, &node.runbook).await?;
        let request = RunRequest { definition, options: RunOptions::default(), by: tx.actor() };
        let applied = match self.commit(tx, stored, NodeEvent::ShuttingDown(Box::new(request))).await {
            Err(Error::Refused(problem)) => {
                self.context.store.settle(mark).await?;
                return wire.send(&ToAgent::ShutdownEnded(problem.message)).await;
            }
            other => other?,
        };
        let Some(run) = applied.run.as_ref().map(|run| run.id.clone()) else {
            return wire.send(&ToAgent::ShutdownEnded("the runbook's on_shutdown is off".to_owned())).await;
        };
        self.last_run = Some((run.clone(), self.context.store.subscribe([Topic::Run(run)])));
        launch(wire, applied).await?;
        self.see_off(wire).await
    }

    /// Lets the node power off, once its last run is over.
    pub(super) async fn see_off(&mut self, wire: &mut Wire) -> Result<(), End> {
        let Some((id, _)) = &self.last_run else { return Ok(()) };
        let run = runs::view(&mut self.context.store.read().await?, id).await?;
        let Some(run) = run.filter(|run| run.exit_code.is_some()) else { return Ok(()) };
        self.last_run = None;
        let verdict = run.error.map_or_else(|| format!("the teardown {} has succeeded", run.id), |error| error.message);
        wire.send(&ToAgent::ShutdownEnded(verdict)).await
    }
}
