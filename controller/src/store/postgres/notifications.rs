//! Carries wake-ups between controllers, with `LISTEN` and `NOTIFY`.
//!
//! PostgreSQL commits transactions that notify one at a time. So only a batch that has the fleet to itself notifies
//! in its transaction. The wake-ups of other batches are sent after their commits, many in one statement. If a
//! controller dies in between, the one that cleans up after it sends [`Topic::All`].

use std::collections::BTreeSet;
use std::sync::Mutex;

use lastrites_model::random_id;
use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{AssertSqlSafe, Executor};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{Access, RETRY_PAUSE, Server, within};
use crate::error::Result;
use crate::lock::lock;
use crate::store::row::json;
use crate::store::sql::{self, query};
use crate::store::wakeup::{Topic, Wakeups};

/// The channel includes the schema, so that fleets in different schemas of one database do not wake each other.
macro_rules! channel {
    () => {
        "'lastrites_' || left(current_schema(), 50)"
    };
}

/// Its parameter has one payload on each line. A payload is its sender and then topics, separated by tabs.
const SEND: &str =
    concat!("SELECT pg_notify(", channel!(), ", line)::TEXT FROM unnest(string_to_array($1, '\n')) line");
/// PostgreSQL's limit is 8,000 bytes.
const PAYLOAD_LIMIT: usize = 7900;

pub(super) struct Notifications {
    sender: String,
    unsent: Mutex<BTreeSet<Topic>>,
    has_unsent: Notify,
}

impl Notifications {
    pub(super) fn new() -> Self {
        Self { sender: random_id("from"), unsent: Mutex::default(), has_unsent: Notify::new() }
    }

    /// In a transaction, they are delivered when it commits.
    pub(super) async fn send_on(&self, conn: &mut sql::Conn, topics: &BTreeSet<Topic>) -> Result<()> {
        if !topics.is_empty() {
            query(SEND).bind(self.payloads(topics)).execute(conn).await?;
        }
        Ok(())
    }

    pub(super) fn send_later(&self, topics: impl IntoIterator<Item = Topic>) {
        lock(&self.unsent).extend(topics);
        self.has_unsent.notify_one();
    }

    /// Sends this controller's wake-ups, and forwards those of others to local subscribers. Calls `on_outage`
    /// when it loses its connection, and when another controller announces an outage. Never returns.
    pub(super) async fn exchange(&self, server: &Server, wakeups: &Wakeups, on_outage: impl Fn()) {
        loop {
            if let Err(error) = self.exchange_until_disconnected(server, wakeups, &on_outage).await {
                tracing::debug!(%error, "cannot listen to the database");
            }
            on_outage();
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn exchange_until_disconnected(
        &self,
        server: &Server,
        wakeups: &Wakeups,
        on_outage: &impl Fn(),
    ) -> Result<()> {
        let limit = server.timeout();
        let mut listener = within(limit, listen(server)).await??;
        // Any wake-up may have been missed while there was no connection.
        wakeups.wake(&Topic::All);
        loop {
            tokio::select! {
                received = listener.try_recv() => match received? {
                    Some(notification) => self.forward(notification.payload(), wakeups, on_outage),
                    None => return Ok(()),
                },
                () = self.has_unsent.notified() => self.send_unsent(&mut listener, server).await?,
                () = sleep(limit * 3 / 4) => within(limit / 4, listener.execute("SELECT 1")).await?.map(drop)?,
            }
        }
    }

    async fn send_unsent(&self, listener: &mut PgListener, server: &Server) -> Result<()> {
        let topics = std::mem::take(&mut *lock(&self.unsent));
        if topics.is_empty() {
            return Ok(());
        }
        let send = listener.execute(sqlx::query(SEND).bind(self.payloads(&topics)));
        let sent = async { Ok(within(server.timeout(), send).await?.map(drop)?) };
        sent.await.inspect_err(|_| self.send_later(topics))
    }

    fn payloads(&self, topics: &BTreeSet<Topic>) -> String {
        let (mut text, mut line_start) = (self.sender.clone(), 0);
        for topic in topics.iter().map(json) {
            if text.len() - line_start + topic.len() > PAYLOAD_LIMIT {
                line_start = text.len();
                text.extend(["\n", &self.sender]);
            }
            text.extend(["\t", &topic]);
        }
        text
    }

    /// This controller's subscribers have had its own wake-ups already, except for the one that tests this path.
    fn forward(&self, payload: &str, wakeups: &Wakeups, on_outage: &impl Fn()) {
        let mut fields = payload.split('\t');
        let (is_own, leases) = (fields.next() == Some(&self.sender), json(&Topic::Leases));
        let topics = fields.filter(|field| !is_own || *field == leases).flat_map(serde_json::from_str);
        topics.for_each(|topic| if topic == Topic::Outage { on_outage() } else { wakeups.wake(&topic) });
    }
}

async fn listen(server: &Server) -> sqlx::Result<PgListener> {
    let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
    let mut listener = PgListener::connect_with(&pool.connect_lazy_with(server.options.clone())).await?;
    listener.eager_reconnect(false);
    listener.execute(AssertSqlSafe(server.settings(Access::Read))).await?;
    let channel: String = sqlx::query_scalar(concat!("SELECT ", channel!())).fetch_one(&mut listener).await?;
    listener.listen(&channel).await.map(|()| listener)
}
