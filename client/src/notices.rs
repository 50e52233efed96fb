//! The calls for removal notices and groups.

use lastrites_model::api::{
    Group, GroupName, GroupRemoval, GroupRequest, Key, Notice, NoticeId, NoticeQuery, NoticeRequest, NoticeState,
    NoticeWait, Problem,
};
use reqwest::Method;

use crate::Client;
use crate::retry::RetryPolicy;

/// Shorter than the timeout of a call.
const WAIT_PER_CALL_MS: u64 = 20_000;

impl Client {
    /// Retried through a controller restart.
    pub async fn create_notice(&self, request: &NoticeRequest) -> Result<Notice, Problem> {
        let request = NoticeRequest { key: request.key.clone().or_else(|| Some(Key::random())), ..request.clone() };
        RetryPolicy::new(self, None).run(|| self.call(self.request(Method::POST, "notices").json(&request))).await
    }

    pub async fn notice(&self, id: &NoticeId) -> Result<Notice, Problem> {
        self.call(self.request(Method::GET, &format!("notices/{id}"))).await
    }

    /// Returns the notice once it differs from `known`. Retried through a controller restart.
    pub async fn changed_notice(&self, known: &Notice) -> Result<Notice, Problem> {
        let (retry, path) = (RetryPolicy::new(self, None), format!("notices/{}", known.id));
        // The first call does not wait, because the notice may have changed already. That also bounds how long a change
        // between two calls can go unseen.
        let mut wait_ms = 0;
        loop {
            let query = NoticeWait { wait_ms: Some(wait_ms) };
            let notice: Notice = retry.run(|| self.call(self.request(Method::GET, &path).query(&query))).await?;
            if notice != *known {
                return Ok(notice);
            }
            wait_ms = WAIT_PER_CALL_MS.min(wait_ms * 2 + 100);
        }
    }

    /// Returns the newest `limit` notices.
    pub async fn notices(&self, state: Option<NoticeState>, limit: usize) -> Result<Vec<Notice>, Problem> {
        self.pages(limit, |after| self.request(Method::GET, "notices").query(&NoticeQuery { state, after })).await
    }

    pub async fn release_notice(&self, id: &NoticeId) -> Result<Notice, Problem> {
        self.call(self.request(Method::POST, &format!("notices/{id}/release"))).await
    }

    pub async fn groups(&self) -> Result<Vec<Group>, Problem> {
        self.pages(usize::MAX, |_| self.request(Method::GET, "groups")).await
    }

    pub async fn group(&self, name: &GroupName) -> Result<Group, Problem> {
        self.call(self.request(Method::GET, &format!("groups/{name}"))).await
    }

    pub async fn set_group(&self, name: &GroupName, request: &GroupRequest) -> Result<Group, Problem> {
        self.call(self.request(Method::PUT, &format!("groups/{name}")).json(request)).await
    }

    pub async fn remove_group(&self, name: &GroupName, options: &GroupRemoval) -> Result<Group, Problem> {
        self.call(self.request(Method::DELETE, &format!("groups/{name}")).query(options)).await
    }

    /// Suspends or resumes the launch of instances. Retried through a controller restart.
    pub async fn suspend_group(&self, name: &GroupName, is_suspended: bool) -> Result<Group, Problem> {
        let path = format!("groups/{name}/{}", if is_suspended { "suspend" } else { "resume" });
        RetryPolicy::new(self, None).run(|| self.call(self.request(Method::POST, &path))).await
    }
}
