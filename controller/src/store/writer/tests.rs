//! Tests of group commit. On one thread, all changes in a `join!` run before the commit does, so they share it.

use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::join;

use crate::error::Result;
use crate::store::row::each;
use crate::store::sql::query;
use crate::store::wakeup::Topic;
use crate::store::{Actor, Database, Lock, Store, Tx};

async fn store() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("test.db");
    std::fs::File::create(&file).unwrap();
    (directory, Store::open(&Database::Sqlite(file), None).await.unwrap())
}

async fn add<'a>(store: &'a Store, name: &str) -> Result<Tx<'a>> {
    let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
    query("INSERT INTO runbooks (name, version) VALUES ($1, 1)").bind(name).execute(&mut tx).await?;
    tx.wake(Topic::Runbook(Default::default(), name.parse().unwrap()));
    Ok(tx)
}

async fn add_and_commit(store: &Store, name: &str) -> Result<()> {
    add(store, name).await?.commit().await
}

async fn on_disk(store: &Store) -> Vec<String> {
    let rows = query("SELECT name FROM runbooks ORDER BY name").fetch_all(&mut store.read().await.unwrap()).await;
    each(rows.unwrap(), |row| row.text("name")).unwrap()
}

#[tokio::test]
async fn a_change_is_not_visible_and_wakes_nobody_until_its_batch_commits() {
    let (_directory, store) = store().await;
    let mut wakeups = store.subscribe([Topic::Runbook(Default::default(), "a".parse().unwrap())]);
    let second = async {
        let tx = add(&store, "b").await?;
        assert!(on_disk(&store).await.is_empty() && wakeups.next().now_or_never().is_none());
        tx.commit().await
    };
    let first = async {
        add_and_commit(&store, "a").await.unwrap();
        on_disk(&store).await
    };
    let (seen_by_first, second) = join!(first, second);
    second.unwrap();
    assert_eq!(seen_by_first, ["a", "b"]);
    assert!(wakeups.next().now_or_never().is_some());
}

#[tokio::test]
async fn a_dropped_rolled_back_or_failed_change_does_not_affect_the_rest_of_its_batch() {
    let (_directory, store) = store().await;
    let mut wakeups =
        store.subscribe(["dropped", "undone"].map(|name| Topic::Runbook(Default::default(), name.parse().unwrap())));
    let (first, (), twice, middle, undone) = join!(
        add_and_commit(&store, "a"),
        async { drop(add(&store, "dropped").await.unwrap()) },
        add_and_commit(&store, "a"),
        add_and_commit(&store, "b"),
        async { add(&store, "undone").await?.rollback().await },
    );
    assert_eq!([first, twice, middle, undone].map(|result| result.is_ok()), [true, false, true, true]);
    assert_eq!(on_disk(&store).await, ["a", "b"]);
    assert!(wakeups.next().now_or_never().is_none());
}

#[tokio::test]
async fn a_failed_batch_fails_all_of_its_writers_and_readers_and_the_next_batch_works() {
    let fails_at_commit = "PRAGMA defer_foreign_keys = ON; INSERT INTO step_notes VALUES ('no-run', '', '')";
    // SQLite does this automatically on a full disk.
    let undoes_all = "ROLLBACK";
    for fault in [fails_at_commit, undoes_all] {
        let (_directory, store) = store().await;
        let mut wakeups = store.subscribe([Topic::Runbook(Default::default(), "a".parse().unwrap())]);
        let fail = async {
            let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
            query("DELETE FROM rolls").execute(&mut tx).await.unwrap();
            tx.run(fault).await.unwrap();
            tx.commit().await
        };
        let read = async { store.begin(Lock::Fleet, Actor::Controller).await?.rollback().await };
        let results: [Result<()>; 4] =
            join!(add_and_commit(&store, "a"), read, fail, add_and_commit(&store, "b")).into();
        assert!(results.iter().all(Result::is_err), "{fault}: {results:?}");
        assert!(wakeups.next().now_or_never().is_none());

        add_and_commit(&store, "c").await.unwrap();
        assert_eq!(on_disk(&store).await, ["c"]);
    }
}

#[tokio::test]
async fn a_deferred_write_is_read_back_by_its_change_and_by_later_ones_unless_its_change_is_dropped() {
    let (_directory, store) = store().await;
    let change = async |name: &str, reads: bool, keeps: bool| {
        let mut tx = store.begin(Lock::Fleet, Actor::Controller).await.unwrap();
        query("INSERT INTO runbooks (name, version) SELECT $1, 1 /*rows*/").bind(name).defer(&mut tx).unwrap();
        let seen = match reads {
            true => query("SELECT name FROM runbooks ORDER BY name").fetch_all(&mut tx).await.unwrap(),
            false => Vec::new(),
        };
        if keeps { tx.commit().await } else { tx.rollback().await }.unwrap();
        each(seen, |row| row.text("name")).unwrap().concat()
    };
    let seen =
        join!(change("a", false, true), change("b", false, false), change("c", true, false), change("d", true, true));
    assert_eq!(<[String; 4]>::from(seen), ["", "", "ac", "ad"]);
    assert_eq!(on_disk(&store).await, ["a", "d"]);
}

#[tokio::test]
async fn a_cached_row_does_not_outlive_a_write_or_the_rollback_of_that_write() {
    let (_directory, store) = store().await;
    let exists = async |tx: &mut Tx<'_>| query("SELECT name FROM runbooks").fetch_cached(tx).await.unwrap().is_some();
    let read = async || exists(&mut store.begin(Lock::Fleet, Actor::Controller).await.unwrap()).await;
    let undone = async { exists(&mut add(&store, "a").await.unwrap()).await };
    assert_eq!(join!(read(), undone, read()), (false, true, false));
}

#[tokio::test]
async fn a_deferred_write_that_finds_no_row_fails_its_batch() {
    let (_directory, store) = store().await;
    let raced = async {
        let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
        query("UPDATE runbooks SET version = 2 /*rows*/ WHERE name = $1").bind("b").defer_needing_row(&mut tx)?;
        tx.commit().await
    };
    let (first, raced) = join!(add_and_commit(&store, "a"), raced);
    assert!(first.is_err() && raced.is_err() && on_disk(&store).await.is_empty());
}
