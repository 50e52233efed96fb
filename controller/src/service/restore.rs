//! Confirms a restore from a backup.

use lastrites_model::api::Confirmed;

use super::transaction;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Actor, fleet};

/// Records that every live node has connected since the restore. Does nothing if no restore is unconfirmed.
pub(crate) async fn confirm(context: &Context, actor: &Actor) -> Result<Confirmed> {
    transaction(context, actor, async |tx| {
        let restored_at = fleet::restored_at(tx).await?;
        if let Some(at) = restored_at {
            fleet::set_restored_at(tx, None).await?;
            tx.audit(None, format!("the restore of {at} was confirmed"));
        }
        Ok(Confirmed { restored_at })
    })
    .await
}
