//! Moves a fleet's records from SQLite to PostgreSQL.

use std::path::PathBuf;

use lastrites_model::api::NamespaceName;

use super::{Storage, begin_in_empty, fleet_in, not_empty, with_store};
use crate::config::data_dir::{self, DataDir, existing_database};
use crate::error::StartError;
use crate::store::{Database, copy};

impl Storage {
    /// Copies the data directory's SQLite database to an empty PostgreSQL database. Returns the new path of the
    /// SQLite file. If this is interrupted at any point, it can be run again.
    pub async fn move_to_postgres(&self) -> Result<PathBuf, StartError> {
        let url = self
            .database_url
            .as_ref()
            .ok_or_else(|| StartError("the target database is missing: give --database-url".to_owned()))?;
        let (target, set_aside) = (Database::postgres(url)?, data_dir::database_set_aside(&self.data_dir));
        let is_retry = set_aside.is_some();
        let source = set_aside.map_or_else(|| existing_database(&self.data_dir, None), Ok)?;
        let directory = DataDir::open(&self.data_dir).await?;
        with_store(&target, async |to| match fleet_in(to, &target).await? {
            Some(_) if is_retry => self.check_fleet(to, &target).await,
            Some(id) => Err(not_empty(&id)),
            None => {
                let tx = with_store(&source, async |from| {
                    self.check_fleet(from, &source).await?;
                    let mut tx = begin_in_empty(to, &target).await?;
                    from.migrate(&source).await?;
                    from.checkpoint().await?;
                    copy::records(from, &mut tx).await?;
                    tx.audit(&NamespaceName::default(), None, "the fleet was moved from SQLite".to_owned());
                    Ok(tx)
                })
                .await?;
                // Rename before the commit, so that a crash never leaves two databases that can be served.
                if !is_retry {
                    directory.set_database_aside()?;
                }
                tx.commit().await.map_err(|error| StartError(format!("{error}. Run the same command again")))
            }
        })
        .await?;
        directory.retire_database()
    }
}
