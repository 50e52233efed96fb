//! Clears up after controllers that have died.

use lastrites_model::machine::{ControllerId, Event};

use super::engine;
use crate::error::Result;
use crate::store::{Actor, Store, controllers, ledgers, runs};

/// Takes over as the fleet's only controller. The caller must know that all others are dead.
pub(crate) async fn succeed_all(store: &Store, id: &ControllerId) -> Result<()> {
    let mut tx = store.begin(Actor::Controller).await?;
    for dead in controllers::list(&mut tx).await? {
        for node in runs::nodes_with_open_runs(&mut tx).await? {
            engine::apply(&mut tx, &node, Event::ControllerGone(dead.clone())).await?;
        }
        ledgers::unlink_all(&mut tx, &dead).await?;
        controllers::remove(&mut tx, &dead).await?;
    }
    controllers::add(&mut tx, id).await?;
    tx.commit().await
}
