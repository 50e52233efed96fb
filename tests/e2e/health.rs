//! `/healthz` checks that the store can be written, not only read.

use lastrites_tests::{Fleet, until};
use sqlx::{AnyConnection, Connection, Executor};
use tokio::runtime::Builder;

use crate::https::Https;

#[test]
fn the_controller_is_unhealthy_while_another_process_locks_its_store() {
    let fleet = Fleet::new(&[]);
    let https = Https::new(&fleet.controller).with_key(None);
    assert_eq!(https.get("/healthz").status, 200);

    let (url, lock) = match fleet.controller.database_url.clone() {
        Some(url) => (url, "BEGIN; LOCK TABLE fleet IN EXCLUSIVE MODE"),
        None => (format!("sqlite://{}/lastrites.db", fleet.controller.data_dir.display()), "BEGIN IMMEDIATE"),
    };
    sqlx::any::install_default_drivers();
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let mut holder = runtime.block_on(AnyConnection::connect(&url)).unwrap();
    runtime.block_on(holder.execute(lock)).unwrap();
    assert_eq!(https.get("/healthz").status, 500);

    runtime.block_on(holder.close()).unwrap();
    until("the controller is healthy", || https.get("/healthz").status == 200);
}
