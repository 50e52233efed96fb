//! On one thread, changes that are joined all take their turn before the commit does, and so share it.

use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::join;

use crate::error::Result;
use crate::store::row::each;
use crate::store::sql::query;
use crate::store::{Actor, Database, Store, Tx};
use crate::wake::Topic;

async fn store() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("test.db");
    std::fs::File::create(&file).unwrap();
    (folder, Store::open(&Database::Sqlite(file), None).await.unwrap())
}

async fn add<'a>(store: &'a Store, name: &str) -> Result<Tx<'a>> {
    let mut tx = store.begin(Actor::Controller).await?;
    query("INSERT INTO runbooks (name, version) VALUES ($1, 1)").bind(name).execute(&mut tx).await?;
    tx.wake(Topic::Runbook(name.parse().unwrap()));
    Ok(tx)
}

async fn keep(store: &Store, name: &str) -> Result<()> {
    add(store, name).await?.commit().await
}

async fn on_disk(store: &Store) -> Vec<String> {
    let rows = query("SELECT name FROM runbooks ORDER BY name").fetch_all(&mut store.read().await.unwrap()).await;
    each(rows.unwrap(), |row| row.text("name")).unwrap()
}

#[tokio::test]
async fn a_change_is_neither_seen_nor_told_of_until_the_commit_that_it_shares() {
    let (_folder, store) = store().await;
    let mut news = store.subscribe([Topic::Runbook("a".parse().unwrap())]);
    let second = async {
        let tx = add(&store, "b").await?;
        assert!(on_disk(&store).await.is_empty() && news.next().now_or_never().is_none());
        tx.commit().await
    };
    let first = async {
        keep(&store, "a").await.unwrap();
        on_disk(&store).await
    };
    let (seen_by_first, second) = join!(first, second);
    second.unwrap();
    assert_eq!(seen_by_first, ["a", "b"]);
    assert!(news.next().now_or_never().is_some());
}

#[tokio::test]
async fn a_change_that_is_dropped_undone_or_fails_leaves_nothing_and_spares_the_others() {
    let (_folder, store) = store().await;
    let mut news = store.subscribe(["dropped", "undone"].map(|name| Topic::Runbook(name.parse().unwrap())));
    let (first, (), twice, middle, undone) = join!(
        keep(&store, "a"),
        async { drop(add(&store, "dropped").await.unwrap()) },
        keep(&store, "a"),
        keep(&store, "b"),
        async { add(&store, "undone").await?.undo().await },
    );
    assert_eq!([first, twice, middle, undone].map(|result| result.is_ok()), [true, false, true, true]);
    assert_eq!(on_disk(&store).await, ["a", "b"]);
    assert!(news.next().now_or_never().is_none());
}

#[tokio::test]
async fn when_a_batch_is_lost_all_who_shared_or_read_it_are_told_and_the_next_one_works() {
    let fails_at_commit = "PRAGMA defer_foreign_keys = ON; INSERT INTO step_notes VALUES ('no-run', '', '')";
    // As SQLite does by itself on a full disk.
    let undoes_all = "ROLLBACK";
    for fault in [fails_at_commit, undoes_all] {
        let (_folder, store) = store().await;
        let (mark, mut news) = (store.mark(), store.subscribe([Topic::Runbook("a".parse().unwrap())]));
        let spoil = async {
            let mut tx = store.begin(Actor::Controller).await?;
            tx.run(fault).await.unwrap();
            tx.commit().await
        };
        let read = async { store.begin(Actor::Controller).await?.undo().await };
        let results: [Result<()>; 4] = join!(keep(&store, "a"), read, spoil, keep(&store, "b")).into();
        assert!(results.iter().all(Result::is_err), "{fault}: {results:?}");
        assert!(store.settle(mark).await.is_err() && news.next().now_or_never().is_none());

        keep(&store, "c").await.unwrap();
        assert_eq!(on_disk(&store).await, ["c"]);
        store.settle(store.mark()).await.unwrap();
    }
}
