//! The API's calls, typed. Each is sent once unless it says otherwise, and lists are read page by page.

use std::time::Duration;

use lastrites_model::api::{
    Accepted, ApiKey, AuditEntry, AuditQuery, BindRequest, Claim, Confirmed, ControllerInfo, CreatedKey, CreatedToken,
    EffectiveNode, Forgotten, KeyName, KeyRequest, Node, NodeChange, NodeQuery, Page, Problem, ResolveQuery, Resolved,
    Run, RunQuery, Runbook, RunbookSummary, SecretName, SecretRequest, SecretSummary, Token, TokenRequest,
};
use lastrites_model::runbook::{RunbookName, Source};
use lastrites_model::{NodeId, RunId, TokenId, millis};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;

use crate::patience::Patience;
use crate::{BatchRequest, Client, NodeIdentifier, Selector};

impl Client {
    pub async fn controller(&self) -> Result<ControllerInfo, Problem> {
        self.call(self.request(Method::GET, "controller")).await
    }

    /// The agent's binary for hosts whose `uname -m` says `arch`.
    pub async fn agent(&self, arch: &str) -> Result<Vec<u8>, Problem> {
        // It is a host's word, and must stay one segment of the path.
        let arch: String = arch.chars().filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c)).take(32).collect();
        let response = self.open(self.request(Method::GET, &format!("agents/{arch}"))).await?;
        Ok(response.bytes().await.map_err(|error| self.failed(&error))?.into())
    }

    pub async fn confirm_restore(&self) -> Result<Confirmed, Problem> {
        self.call(self.request(Method::POST, "restore/confirm")).await
    }

    pub async fn keys(&self) -> Result<Vec<ApiKey>, Problem> {
        self.all("keys").await
    }

    pub async fn create_key(&self, request: &KeyRequest) -> Result<CreatedKey, Problem> {
        self.call(self.request(Method::POST, "keys").json(request)).await
    }

    pub async fn revoke_key(&self, name: &KeyName) -> Result<ApiKey, Problem> {
        self.call(self.request(Method::DELETE, &format!("keys/{name}"))).await
    }

    pub async fn audit(&self, query: &AuditQuery) -> Result<Vec<AuditEntry>, Problem> {
        self.pages(usize::MAX, |after| self.request(Method::GET, "audit").query(&AuditQuery { after, ..query.clone() }))
            .await
    }

    pub async fn secrets(&self) -> Result<Vec<SecretSummary>, Problem> {
        self.all("secrets").await
    }

    pub async fn set_secret(&self, name: &SecretName, request: &SecretRequest) -> Result<SecretSummary, Problem> {
        self.call(self.request(Method::PUT, &format!("secrets/{name}")).json(request)).await
    }

    pub async fn delete_secret(&self, name: &SecretName) -> Result<SecretSummary, Problem> {
        self.call(self.request(Method::DELETE, &format!("secrets/{name}"))).await
    }

    pub async fn runbooks(&self) -> Result<Vec<RunbookSummary>, Problem> {
        self.all("runbooks").await
    }

    pub async fn runbook(&self, name: &RunbookName) -> Result<Runbook, Problem> {
        self.call(self.request(Method::GET, &format!("runbooks/{name}"))).await
    }

    pub async fn set_runbook(&self, name: &RunbookName, source: &Source) -> Result<RunbookSummary, Problem> {
        self.call(self.request(Method::PUT, &format!("runbooks/{name}")).json(source)).await
    }

    pub async fn delete_runbook(&self, name: &RunbookName) -> Result<RunbookSummary, Problem> {
        self.call(self.request(Method::DELETE, &format!("runbooks/{name}"))).await
    }

    /// [`Self::set_runbook`] for its owner, through a restart of the controller.
    pub async fn claim_runbook(
        &self,
        name: &RunbookName,
        source: &Source,
        claim: &Claim,
    ) -> Result<RunbookSummary, Problem> {
        let send = || self.call(self.request(Method::PUT, &format!("runbooks/{name}")).query(claim).json(source));
        Patience::new(self, None).retry(send).await
    }

    pub async fn delete_claimed_runbook(&self, name: &RunbookName, claim: &Claim) -> Result<RunbookSummary, Problem> {
        self.call(self.request(Method::DELETE, &format!("runbooks/{name}")).query(claim)).await
    }

    pub async fn create_token(&self, request: &TokenRequest) -> Result<CreatedToken, Problem> {
        self.call(self.request(Method::POST, "tokens").json(request)).await
    }

    pub async fn tokens(&self) -> Result<Vec<Token>, Problem> {
        self.all("tokens").await
    }

    pub async fn token(&self, id: &TokenId) -> Result<Token, Problem> {
        self.call(self.request(Method::GET, &format!("tokens/{id}"))).await
    }

    pub async fn change_token(&self, id: &TokenId, request: &TokenRequest) -> Result<Token, Problem> {
        self.call(self.request(Method::PUT, &format!("tokens/{id}")).json(request)).await
    }

    pub async fn revoke_token(&self, id: &TokenId) -> Result<Token, Problem> {
        self.call(self.request(Method::DELETE, &format!("tokens/{id}"))).await
    }

    pub async fn nodes(&self, selector: Option<&Selector>) -> Result<Vec<Node>, Problem> {
        let query =
            |after| NodeQuery { selector: selector.map(|selector| selector.joined("\n")), token_id: None, after };
        self.pages(usize::MAX, |after| self.request(Method::GET, "nodes").query(&query(after))).await
    }

    pub async fn nodes_admitted_by(&self, token: &TokenId) -> Result<Vec<Node>, Problem> {
        let query = |after| NodeQuery { selector: None, token_id: Some(token.clone()), after };
        self.pages(usize::MAX, |after| self.request(Method::GET, "nodes").query(&query(after))).await
    }

    pub async fn resolve(&self, word: &NodeIdentifier) -> Result<Resolved, Problem> {
        self.resolve_waiting(word, None).await
    }

    /// An id needs no look-up, and so still means a node that is forgotten.
    pub async fn id_of(&self, word: &NodeIdentifier) -> Result<NodeId, Problem> {
        match word.to_string().parse() {
            Ok(id) => Ok(id),
            Err(_) => Ok(self.resolve(word).await?.node.id),
        }
    }

    pub(crate) async fn resolve_waiting(
        &self,
        word: &NodeIdentifier,
        wait: Option<Duration>,
    ) -> Result<Resolved, Problem> {
        let query = ResolveQuery { node: word.to_string(), wait_ms: wait.map(millis) };
        self.call(self.request(Method::GET, "resolve").query(&query)).await
    }

    pub(crate) async fn bind_waiting(&self, request: &BindRequest, wait: Duration) -> Result<Node, Problem> {
        let request = BindRequest { wait_ms: Some(millis(wait)), ..request.clone() };
        self.call(self.request(Method::POST, "bind").json(&request)).await
    }

    /// The node, or the claimant that was promoted in its place. None if it was forgotten with none.
    pub async fn effective_node(&self, id: &NodeId) -> Result<Option<Node>, Problem> {
        Ok(self.call::<EffectiveNode>(self.request(Method::GET, &format!("nodes/{id}/heir"))).await?.node)
    }

    pub async fn change_node(&self, id: &NodeId, change: &NodeChange) -> Result<Node, Problem> {
        self.call(self.request(Method::PATCH, &format!("nodes/{id}")).json(change)).await
    }

    /// Says that the node's host is to stop and start again, or that this is over.
    pub async fn expect_stop(&self, id: &NodeId, expected: bool) -> Result<Node, Problem> {
        let method = if expected { Method::PUT } else { Method::DELETE };
        let send = || self.call(self.request(method.clone(), &format!("nodes/{id}/expected-stop")));
        Patience::new(self, None).retry(send).await
    }

    pub async fn revive_node(&self, id: &NodeId) -> Result<Node, Problem> {
        self.call(self.request(Method::POST, &format!("nodes/{id}/revive"))).await
    }

    pub async fn forget_node(&self, id: &NodeId) -> Result<Forgotten, Problem> {
        self.call(self.request(Method::DELETE, &format!("nodes/{id}"))).await
    }

    pub(crate) async fn order(&self, node: &NodeId, order: &BatchRequest) -> Result<Accepted, Problem> {
        let post = |what| self.request(Method::POST, &format!("nodes/{node}/{what}"));
        let request = match order {
            BatchRequest::Teardown(request) => post("teardown").json(request),
            BatchRequest::Task(request) => post("tasks").json(request),
            BatchRequest::Rehearsal(request) => post("rehearsals").json(request),
        };
        self.call(request).await
    }

    /// The newest `limit` runs, of one node or of all.
    pub async fn runs(&self, node: Option<&NodeId>, limit: usize) -> Result<Vec<Run>, Problem> {
        let query = |after| RunQuery { node_id: node.cloned(), after };
        self.pages(limit, |after| self.request(Method::GET, "runs").query(&query(after))).await
    }

    pub async fn run(&self, id: &RunId) -> Result<Run, Problem> {
        self.call(self.request(Method::GET, &format!("runs/{id}"))).await
    }

    /// The run that comes back may still be stopping.
    pub async fn cancel_run(&self, id: &RunId) -> Result<Run, Problem> {
        self.call(self.request(Method::POST, &format!("runs/{id}/cancel"))).await
    }

    async fn all<T: DeserializeOwned>(&self, list: &str) -> Result<Vec<T>, Problem> {
        self.pages(usize::MAX, |after| self.request(Method::GET, list).query(&[("after", after)])).await
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        limit: usize,
        request: impl Fn(Option<String>) -> RequestBuilder,
    ) -> Result<Vec<T>, Problem> {
        let (mut items, mut after) = (Vec::new(), None);
        loop {
            let page: Page<T> = self.call(request(after)).await?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() || items.len() >= limit {
                items.truncate(limit);
                return Ok(items);
            }
        }
    }
}
