//! Direct access to a controller's database. It hides from the tests whether that is SQLite or PostgreSQL.

use std::path::{Path, PathBuf};
use std::{env, fs};

use lastrites_protocol::random_id;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};

const FILES: [&str; 2] = ["lastrites.db", "lastrites.db-wal"];
/// Names a superuser's PostgreSQL URL. If it is set, each controller gets its own schema in that database.
const POSTGRES_URL_VARIABLE: &str = "LASTRITES_TEST_DATABASE_URL";

pub struct Store {
    pub(crate) data_dir: PathBuf,
    /// `None` for SQLite, which is stored in the data directory.
    pub(crate) url: Option<String>,
}

/// The URL of a new, empty store, if the tests are configured to use PostgreSQL.
pub(crate) fn new_url() -> Option<String> {
    let (url, schema) = (env::var(POSTGRES_URL_VARIABLE).ok()?, random_id("fleet").replace('-', "_"));
    run(&url, &format!("CREATE SCHEMA {schema}; CREATE SCHEMA {schema}_copy"));
    Some(format!("{url}?options=-csearch_path%3D{schema}"))
}

impl Store {
    /// The arguments with which `serve`, `backup` and `restore` find this store.
    pub fn arguments(&self) -> Vec<String> {
        let url = self.url.iter().map(|url| format!("--database-url={url}"));
        [format!("--data-dir={}", self.data_dir.display())].into_iter().chain(url).collect()
    }

    /// [`Self::arguments`] as part of a command line.
    pub fn flags(&self) -> String {
        self.arguments().join(" ")
    }

    /// Everything that someone with a copy of the database could read.
    pub fn dump(&self) -> Vec<u8> {
        let Some(url) = &self.url else {
            return FILES.iter().flat_map(|file| fs::read(self.data_dir.join(file)).unwrap_or_default()).collect();
        };
        let rows =
            run(url, &format!("SET bytea_output = escape; {}", each_table(url, "SELECT t::TEXT FROM {table} t")));
        rows.iter().flat_map(|row| row.get::<String, _>(0).into_bytes()).collect()
    }

    /// Copies the records to `dir` (SQLite) or to a second schema (PostgreSQL). The controller must be stopped.
    pub fn back_up(&self, dir: &Path) {
        if let Some(url) = &self.url {
            return drop(run(url, &each_table(url, "CREATE TABLE {schema}_copy.{table} AS TABLE {table}")));
        }
        fs::create_dir_all(dir).expect("the directory is writable");
        replace(&self.data_dir, dir);
    }

    /// Replaces the records with the copy from [`Self::back_up`]. The controller must be stopped.
    pub fn restore(&self, dir: &Path) {
        if let Some(url) = &self.url {
            let copy = each_table(url, "DELETE FROM {table}; INSERT INTO {table} TABLE {schema}_copy.{table}");
            // The `replica` role disables foreign key checks.
            return drop(run(url, &format!("SET session_replication_role = replica; {copy}")));
        }
        let _ = fs::remove_file(self.data_dir.join("lastrites.db-shm"));
        replace(dir, &self.data_dir);
    }

    /// Runs SQL directly on the database, and returns the number of result rows.
    pub fn execute(&self, sql: &str) -> usize {
        self.url.as_ref().map_or_else(|| execute_on_file(&self.data_dir.join(FILES[0]), sql), |url| run(url, sql).len())
    }
}

/// Like [`Store::execute`], for any SQLite file.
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
            fs::copy(from.join(file), to.join(file)).expect("the directory is writable");
        }
    }
}
