//! Clears up after controllers that have died, and after a restore.

use lastrites_model::machine::{ControllerId, Event};
use lastrites_model::{Monotonic, NodeId};

use super::engine;
use crate::error::Result;
use crate::store::{Tx, controllers, fleet, node_runtime, nodes, runs};

/// After every lease.
pub(crate) const EVER: i64 = i64::MAX;

/// After those whose lease ended before that time, and any that had this seat.
pub(crate) async fn clear_up(tx: &mut Tx<'_>, before: Monotonic, seat: Option<&str>) -> Result<()> {
    for dead in controllers::remove(tx, before, seat).await? {
        for node in runs::nodes_with_open_runs(tx).await? {
            engine::apply(tx, &node, Event::ControllerGone(dead.clone())).await?;
        }
        node_runtime::unlink_all(tx, &dead).await?;
        tx.announce(move |_| tracing::info!("cleared up after {dead}"));
    }
    Ok(())
}

/// Returns the nodes that had a run that was open.
pub(crate) async fn after_restore(tx: &mut Tx<'_>) -> Result<Vec<NodeId>> {
    let (open, now) = (runs::nodes_with_open_runs(tx).await?, tx.now());
    for node in &nodes::ids(tx).await? {
        engine::apply(tx, node, Event::Restored(ControllerId::random())).await?;
    }
    fleet::set_restored_at(tx, Some(now)).await?;
    tx.audit(None, "the fleet was restored from a backup".to_owned());
    Ok(open)
}
