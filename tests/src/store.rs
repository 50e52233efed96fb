//! Where a controller keeps its records. Nothing else in the tests knows which database that is.

use std::path::{Path, PathBuf};
use std::{env, fs};

use lastrites_protocol::random_id;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};

const FILES: [&str; 2] = ["lastrites.db", "lastrites.db-wal"];
/// Names a PostgreSQL database, as its superuser, in which each controller then gets a schema.
const POSTGRES: &str = "LASTRITES_TEST_DATABASE_URL";

pub struct Store {
    pub(crate) data_dir: PathBuf,
    /// None for SQLite, in the data folder.
    pub(crate) url: Option<String>,
}

/// That of a new, empty store, if the tests are to use PostgreSQL.
pub(crate) fn new_url() -> Option<String> {
    let (url, schema) = (env::var(POSTGRES).ok()?, random_id("fleet").replace('-', "_"));
    run(&url, &format!("CREATE SCHEMA {schema}; CREATE SCHEMA {schema}_copy"));
    Some(format!("{url}?options=-csearch_path%3D{schema}"))
}

impl Store {
    /// What `serve` and `backup` need to find it.
    pub fn arguments(&self) -> Vec<String> {
        let url = self.url.iter().map(|url| format!("--database-url={url}"));
        [format!("--data-dir={}", self.data_dir.display())].into_iter().chain(url).collect()
    }

    /// All that a thief of the database would have.
    pub fn dump(&self) -> Vec<u8> {
        let Some(url) = &self.url else {
            return FILES.iter().flat_map(|file| fs::read(self.data_dir.join(file)).unwrap_or_default()).collect();
        };
        let rows =
            run(url, &format!("SET bytea_output = escape; {}", each_table(url, "SELECT t::TEXT FROM {table} t")));
        rows.iter().flat_map(|row| row.get::<String, _>(0).into_bytes()).collect()
    }

    /// Copies the records to `folder`, or beside themselves. The controller must be stopped.
    pub fn back_up(&self, folder: &Path) {
        if let Some(url) = &self.url {
            return drop(run(url, &each_table(url, "CREATE TABLE {schema}_copy.{table} AS TABLE {table}")));
        }
        fs::create_dir_all(folder).expect("the folder is writable");
        replace(&self.data_dir, folder);
    }

    /// The controller must be stopped.
    pub fn restore(&self, folder: &Path) {
        if let Some(url) = &self.url {
            let copy = each_table(url, "DELETE FROM {table}; INSERT INTO {table} TABLE {schema}_copy.{table}");
            // Foreign keys are not checked in that role.
            return drop(run(url, &format!("SET session_replication_role = replica; {copy}")));
        }
        let _ = fs::remove_file(self.data_dir.join("lastrites.db-shm"));
        replace(folder, &self.data_dir);
    }

    /// Runs SQL behind the controller's back, and gives the number of rows that it returns.
    pub fn execute(&self, sql: &str) -> usize {
        self.url.as_ref().map_or_else(|| execute_on_file(&self.data_dir.join(FILES[0]), sql), |url| run(url, sql).len())
    }
}

/// As [`Store::execute`], on any SQLite database.
pub fn execute_on_file(file: &Path, sql: &str) -> usize {
    run(&format!("sqlite://{}", file.display()), sql).len()
}

fn each_table(url: &str, template: &str) -> String {
    let tables =
        "SELECT schemaname::TEXT, tablename::TEXT FROM pg_tables WHERE schemaname = current_schema() ORDER BY 2";
    let fill = |row: &AnyRow| template.replace("{schema}", row.get(0)).replace("{table}", row.get(1)) + ";";
    run(url, tables).iter().map(fill).collect()
}

fn run(url: &str, sql: &str) -> Vec<AnyRow> {
    sqlx::any::install_default_drivers();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let rows = runtime.block_on(async {
        let mut connection = AnyConnection::connect(url).await?;
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
        connection.close().await.map(|()| rows)
    });
    rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn replace(from: &Path, to: &Path) {
    for file in FILES {
        let _ = fs::remove_file(to.join(file));
        if from.join(file).exists() {
            fs::copy(from.join(file), to.join(file)).expect("the folder is writable");
        }
    }
}
