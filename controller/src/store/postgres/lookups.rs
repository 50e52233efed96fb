//! Coalesces reads. Tasks that wait for the same query share one statement, whatever their parameters.
//!
//! The statement starts after the last of them has asked, so each sees every commit from before its request.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Access, Pace, Pool, Server, arrays};
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::store::row::{Row, Value};
use crate::store::sql::Query;

const CONNECTIONS: u32 = 3;
const MOST_AT_ONCE: usize = 256;
/// Much shorter than the shortest timeout for a node's reply.
const OVERDUE_AFTER: Duration = Duration::from_secs(2);

type Request = (Vec<Value>, oneshot::Sender<Result<Vec<Row>, String>>);

pub(in crate::store) struct Lookups {
    pool: Arc<Pool>,
    state: Mutex<State>,
    /// Each overdue lookup has a clone.
    overdue: Arc<()>,
}

#[derive(Default)]
struct State {
    /// The queries take turns, so a caller's key is not looked up behind a whole fleet's assignments.
    queues: VecDeque<(Cow<'static, str>, VecDeque<Request>)>,
    workers: u32,
}

impl Lookups {
    pub(in crate::store) fn new(server: Arc<Server>) -> Arc<Self> {
        let (pool, (state, overdue)) = (Pool::new(server, CONNECTIONS, Access::ReadByKey), Default::default());
        Arc::new(Self { pool, state, overdue })
    }

    pub(in crate::store) async fn fetch(self: &Arc<Self>, query: Query) -> Result<Vec<Row>> {
        let (reply, mut rows) = oneshot::channel();
        self.push(query.sql, (query.values, reply));
        let rows = match timeout(OVERDUE_AFTER, &mut rows).await {
            Ok(rows) => rows,
            Err(_) => {
                let _overdue = self.overdue.clone();
                rows.await
            }
        };
        rows.unwrap_or_else(|_| Err("the controller is stopping".to_owned())).map_err(Error::Store)
    }

    pub(in crate::store) fn is_overdue(&self) -> bool {
        Arc::strong_count(&self.overdue) > 1
    }

    pub(in crate::store) async fn close(&self) {
        self.pool.close().await;
    }

    fn push(self: &Arc<Self>, sql: Cow<'static, str>, request: Request) {
        let mut state = lock(&self.state);
        let at = state.queues.iter().position(|(other, _)| *other == sql).unwrap_or_else(|| {
            state.queues.push_back((sql, VecDeque::new()));
            state.queues.len() - 1
        });
        let (_, queue) = &mut state.queues[at];
        queue.push_back(request);
        let needs_statement = queue.len() % MOST_AT_ONCE == 1;
        if needs_statement && state.workers < CONNECTIONS {
            state.workers += 1;
            tokio::spawn(self.clone().work());
        }
    }

    /// `None` ends the worker.
    fn take(&self) -> Option<(Cow<'static, str>, Vec<Request>)> {
        let mut state = lock(&self.state);
        let Some((sql, mut queue)) = state.queues.pop_front() else {
            state.workers -= 1;
            return None;
        };
        let taken = queue.drain(..queue.len().min(MOST_AT_ONCE)).collect();
        if !queue.is_empty() {
            state.queues.push_back((sql.clone(), queue));
        }
        Some((sql, taken))
    }

    async fn work(self: Arc<Self>) {
        while let Some((sql, requests)) = self.take() {
            let mut replies = HashMap::<_, Vec<_>>::new();
            requests.into_iter().for_each(|(values, reply)| replies.entry(values).or_default().push(reply));
            let (executions, replies): (Vec<_>, Vec<_>) = replies.into_iter().unzip();
            match self.read(&sql, executions).await {
                Ok(results) => results.into_iter().zip(replies).for_each(|(rows, replies)| {
                    let copies = std::iter::repeat_n(rows, replies.len());
                    replies.into_iter().zip(copies).for_each(|(reply, rows)| _ = reply.send(Ok(rows)));
                }),
                Err(error) => replies.into_iter().flatten().for_each(|reply| _ = reply.send(Err(error.cause()))),
            }
        }
    }

    async fn read(&self, sql: &str, executions: Vec<Vec<Value>>) -> Result<Vec<Vec<Row>>> {
        let (count, statement) = (executions.len(), arrays::read_each(sql, executions));
        arrays::split(statement.fetch_or_retry(&mut self.pool.acquire().await?, Pace::Quick).await?, count)
    }
}
