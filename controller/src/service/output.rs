//! Reads the output of a run by attempt and offset.

use std::ops::Range;
use std::sync::Arc;

use lastrites_model::RunId;

use super::access::{Action, authorize};
use crate::context::Context;
use crate::error::Result;
use crate::store::Caller;
use crate::store::output;
pub(crate) use crate::store::output::AttemptOutput;

/// The output of a run that the caller may read.
pub(crate) struct RunOutput {
    context: Arc<Context>,
    run: RunId,
    /// The attempts that have written something.
    pub(crate) attempts: Vec<AttemptOutput>,
}

pub(crate) async fn open(context: &Arc<Context>, caller: &Arc<Caller>, run: &RunId) -> Result<RunOutput> {
    let scope = authorize(context, caller, Action::ReadRuns).await?;
    let conn = &mut context.store.read().await?;
    scope.run(conn, run).await?;
    Ok(RunOutput { context: context.clone(), run: run.clone(), attempts: output::attempts(conn, run).await? })
}

impl RunOutput {
    pub(crate) async fn read(&self, attempt: &AttemptOutput, offsets: Range<i64>) -> Result<Vec<u8>> {
        output::read(&mut self.context.store.read().await?, &self.run, attempt, offsets).await
    }
}
