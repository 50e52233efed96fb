//! Confirms a restore from a backup.

use std::sync::Arc;

use lastrites_model::api::Confirmed;

use super::access::{Action, authorize};
use super::transaction;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, fleet, namespaces};

/// Records that every live node has connected since the restore. Does nothing if no restore is unconfirmed.
pub(crate) async fn confirm(context: &Context, caller: &Arc<Caller>) -> Result<Confirmed> {
    let scope = authorize(context, caller, Action::ConfirmRestore).await?;
    transaction(context, &scope, async |tx| {
        let restored_at = fleet::restored_at(tx).await?;
        if let Some(at) = restored_at {
            fleet::set_restored_at(tx, None).await?;
            for namespace in namespaces::list(tx).await? {
                tx.audit(&namespace.name, None, format!("the restore of {at} was confirmed"));
            }
        }
        Ok(Confirmed { restored_at })
    })
    .await
}
