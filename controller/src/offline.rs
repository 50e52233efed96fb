//! What whoever holds the data folder can do with no key, and whether or not a controller serves it.

use std::path::Path;

use lastrites_model::api::{CreatedKey, KeyRequest};

use crate::StartError;
use crate::data_dir::existing_database;
use crate::fleet::access;
use crate::store::{Actor, Store};

/// The way back from a lost admin key.
pub async fn create_key(data_dir: &Path, request: &KeyRequest) -> Result<CreatedKey, StartError> {
    let store = Store::open(&existing_database(data_dir)?, Default::default(), None).await?;
    let created = async {
        let mut tx = store.begin(Actor::DataFolder).await?;
        let created = access::create_key(&mut tx, request).await?;
        tx.commit().await.map(|()| created)
    };
    let created = created.await;
    store.close().await;
    Ok(created?)
}
