//! Where a controller keeps its records. Nothing else in the tests knows which database that is.

use std::fs;
use std::path::{Path, PathBuf};

use sqlx::{AnyConnection, Connection};

const FILES: [&str; 2] = ["lastrites.db", "lastrites.db-wal"];

/// SQLite, in the data folder.
pub struct Store {
    data_dir: PathBuf,
}

impl Store {
    pub(crate) fn of(data_dir: &Path) -> Self {
        Self { data_dir: data_dir.to_owned() }
    }

    /// What `serve` needs to find it.
    pub(crate) fn arguments(&self) -> Vec<String> {
        vec!["--data-dir".to_owned(), self.data_dir.display().to_string()]
    }

    /// All that a thief of the database would have.
    pub fn dump(&self) -> Vec<u8> {
        FILES.iter().flat_map(|file| fs::read(self.data_dir.join(file)).unwrap_or_default()).collect()
    }

    /// Copies the records to `folder`. The controller must be stopped.
    pub fn back_up(&self, folder: &Path) {
        fs::create_dir_all(folder).expect("the folder is writable");
        replace(&self.data_dir, folder);
    }

    /// The controller must be stopped.
    pub fn restore(&self, folder: &Path) {
        let _ = fs::remove_file(self.data_dir.join("lastrites.db-shm"));
        replace(folder, &self.data_dir);
    }

    /// Runs SQL behind the controller's back, and gives the number of rows changed.
    pub fn execute(&self, sql: &'static str) -> u64 {
        sqlx::any::install_default_drivers();
        let url = format!("sqlite://{}", self.data_dir.join(FILES[0]).display());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let changed = runtime.block_on(async {
            let mut connection = AnyConnection::connect(&url).await?;
            let changed = sqlx::raw_sql(sql).execute(&mut connection).await?.rows_affected();
            connection.close().await.map(|()| changed)
        });
        changed.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }
}

fn replace(from: &Path, to: &Path) {
    for file in FILES {
        let _ = fs::remove_file(to.join(file));
        if from.join(file).exists() {
            fs::copy(from.join(file), to.join(file)).expect("the folder is writable");
        }
    }
}
