//! Writes a backup: a SQLite file with all records and the files of the data directory.

use std::path::Path;

use super::{Storage, new_file, with_store};
use crate::config::data_dir::{self, existing_database};
use crate::error::StartError;
use crate::store::backup_file::BackupFile;
use crate::store::copy;

impl Storage {
    /// Writes a backup to a new file, atomically. A controller may be running, even one of an earlier release:
    /// the database is only read, and the backup has the database's format.
    pub async fn back_up(&self, file: &Path) -> Result<(), StartError> {
        let database = existing_database(&self.data_dir, self.database_url.as_ref())?;
        if file.symlink_metadata().is_ok() {
            return Err(StartError::cannot("write", file)("it exists, and a backup never overwrites a file"));
        }
        let file = std::path::absolute(file).map_err(StartError::cannot("write", file))?;
        let directory = file.parent().unwrap_or(&file);
        let content = with_store(&database, async |from| {
            self.check_fleet(from, &database).await?;
            let (files, format) = (data_dir::read_backup_files(&self.data_dir)?, from.format(&database).await?);
            let mut backup = BackupFile::new(directory, format).await?;
            copy::records(from, &mut backup.conn).await?;
            if from.format(&database).await? != format {
                return Err(StartError(format!("{database} was migrated during the backup: try again")));
            }
            copy::put_files(&mut backup.conn, files).await?;
            Ok(backup.finish().await?)
        })
        .await?;
        new_file::write(content, directory, &file).await.map_err(StartError::cannot("write", &file))
    }
}
