//! Repairs the runtime state of nodes after a controller dies, and after a restore.

use lastrites_model::machine::Event;
use lastrites_model::{Monotonic, NodeId};

use crate::engine;
use crate::error::Result;
use crate::store::wakeup::Topic;
use crate::store::{Tx, controllers, fleet, namespaces, node_runtime, nodes, runs, sessions};

/// Cleans up after each controller whose lease ended before `before`, or that had this data directory lock.
pub(crate) async fn clean_up(tx: &mut Tx<'_>, before: Monotonic, lock_id: Option<&str>) -> Result<()> {
    for dead in controllers::remove(tx, before, lock_id).await? {
        for node in runs::nodes_with_open_runs(tx).await? {
            engine::apply(tx, &node, Event::ControllerDied(dead.clone())).await?;
        }
        node_runtime::unlink_all(tx, &dead).await?;
        // It may have died between a commit and the wake-ups for it.
        tx.wake(Topic::All);
        tx.after_commit(move |_| tracing::info!(controller = %dead, "cleaned up after a stopped controller"));
    }
    Ok(())
}

/// Applies the restore to every node. Returns the nodes that had an open run.
pub(crate) async fn after_restore(tx: &mut Tx<'_>) -> Result<Vec<NodeId>> {
    let (open, now) = (runs::nodes_with_open_runs(tx).await?, tx.now());
    for node in &nodes::ids(tx).await? {
        engine::apply(tx, node, Event::Restored).await?;
    }
    fleet::set_restored_at(tx, Some(now)).await?;
    // Since the backup, a session may have been ended, a link used, or a form submitted.
    sessions::delete_all(tx).await?;
    for namespace in namespaces::list(tx).await? {
        tx.audit(&namespace.name, None, "the fleet was restored from a backup".to_owned());
    }
    Ok(open)
}
