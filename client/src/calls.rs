//! One typed method for each API call. A call is sent once unless its comment says that it is retried. Lists are
//! read page by page.

use std::time::Duration;

use lastrites_model::api::{
    Accepted, ApiKey, AuditEntry, AuditQuery, BindRequest, Claim, Code, Confirmed, ControllerInfo, CreatedKey,
    CreatedToken, DiffQuery, EffectiveNode, Forgotten, GrantChange, HistoryEntry, HostIdentifiers, KeyName, KeyRequest,
    LocateRequest, Located, LocatedHost, Namespace, NamespaceName, NamespaceRequest, Node, NodeChange, NodeQuery, Page,
    Problem, ResolveQuery, Resolved, RollbackRequest, Run, RunQuery, Runbook, RunbookDiff, RunbookSummary, SecretName,
    SecretRequest, SecretSummary, SignInLink, Token, TokenRequest,
};
use lastrites_model::runbook::{RunbookName, Source};
use lastrites_model::{NodeId, RunId, Secret, Time, TokenId, millis};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;

use crate::retry::RetryPolicy;
use crate::{BatchRequest, Client, NodeIdentifier, Selector};

impl Client {
    pub async fn controller(&self) -> Result<ControllerInfo, Problem> {
        self.call(self.request(Method::GET, "controller")).await
    }

    /// Downloads the agent binary for hosts whose `uname -m` prints `arch`.
    pub async fn agent(&self, arch: &str) -> Result<Vec<u8>, Problem> {
        // `arch` comes from an untrusted host, and must remain one segment of the path.
        let arch: String = arch.chars().filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c)).take(32).collect();
        let response = self.open(self.request(Method::GET, &format!("agents/{arch}"))).await?;
        Ok(response.bytes().await.map_err(|error| self.diagnose(&error))?.into())
    }

    /// A URL that signs a browser in to the console once, and when it expires.
    pub async fn sign_in_link(&self) -> Result<(Secret<String>, Time), Problem> {
        let SignInLink { console_url, path, expires_at } =
            self.call(self.request(Method::POST, "sign-in-links")).await?;
        Ok((Secret::new(format!("{}{}", console_url.as_deref().unwrap_or(self.url()), path.expose())), expires_at))
    }

    pub async fn confirm_restore(&self) -> Result<Confirmed, Problem> {
        self.call(self.request(Method::POST, "restore/confirm")).await
    }

    pub async fn namespaces(&self) -> Result<Vec<Namespace>, Problem> {
        self.list_all("namespaces").await
    }

    pub async fn create_namespace(&self, request: &NamespaceRequest) -> Result<Namespace, Problem> {
        self.call(self.request(Method::POST, "namespaces").json(request)).await
    }

    pub async fn change_namespace(&self, name: &NamespaceName, change: &GrantChange) -> Result<Namespace, Problem> {
        self.call(self.request(Method::PATCH, &format!("namespaces/{name}")).json(change)).await
    }

    pub async fn delete_namespace(&self, name: &NamespaceName) -> Result<Namespace, Problem> {
        self.call(self.request(Method::DELETE, &format!("namespaces/{name}"))).await
    }

    /// Returns those of `hosts` that are live nodes in another namespace.
    pub async fn locate(&self, hosts: &[HostIdentifiers]) -> Result<Vec<LocatedHost>, Problem> {
        let mut found = Vec::new();
        for (hosts, first) in hosts.chunks(LocateRequest::LIMIT).zip((0..).step_by(LocateRequest::LIMIT)) {
            let request = self.request(Method::POST, "locate").json(&LocateRequest { hosts: hosts.to_vec() });
            let located = self.call::<Located>(request).await?.hosts.into_iter().filter(|it| it.index < hosts.len());
            found.extend(located.map(|host| LocatedHost { index: first + host.index, ..host }));
        }
        Ok(found)
    }

    pub async fn keys(&self) -> Result<Vec<ApiKey>, Problem> {
        self.list_all("keys").await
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
        self.list_all("secrets").await
    }

    pub async fn set_secret(&self, name: &SecretName, request: &SecretRequest) -> Result<SecretSummary, Problem> {
        self.call(self.request(Method::PUT, &format!("secrets/{name}")).json(request)).await
    }

    pub async fn delete_secret(&self, name: &SecretName) -> Result<SecretSummary, Problem> {
        self.call(self.request(Method::DELETE, &format!("secrets/{name}"))).await
    }

    pub async fn runbooks(&self) -> Result<Vec<RunbookSummary>, Problem> {
        self.list_all("runbooks").await
    }

    pub async fn runbook(&self, name: &RunbookName) -> Result<Runbook, Problem> {
        self.call(self.request(Method::GET, &format!("runbooks/{name}"))).await
    }

    /// Newest first.
    pub async fn runbook_history(&self, name: &RunbookName) -> Result<Vec<HistoryEntry>, Problem> {
        self.list_all(&format!("runbooks/{name}/versions")).await
    }

    pub async fn runbook_version(&self, name: &RunbookName, version: u32) -> Result<Runbook, Problem> {
        self.call(self.request(Method::GET, &format!("runbooks/{name}/versions/{version}"))).await
    }

    pub async fn runbook_diff(&self, name: &RunbookName, query: &DiffQuery) -> Result<RunbookDiff, Problem> {
        self.call(self.request(Method::GET, &format!("runbooks/{name}/diff")).query(query)).await
    }

    pub async fn roll_back_runbook(&self, name: &RunbookName, version: u32) -> Result<RunbookSummary, Problem> {
        let request = self.request(Method::POST, &format!("runbooks/{name}/rollback"));
        self.call(request.json(&RollbackRequest { version })).await
    }

    pub async fn set_runbook(&self, name: &RunbookName, source: &Source) -> Result<RunbookSummary, Problem> {
        self.call(self.request(Method::PUT, &format!("runbooks/{name}")).json(source)).await
    }

    pub async fn delete_runbook(&self, name: &RunbookName) -> Result<RunbookSummary, Problem> {
        self.call(self.request(Method::DELETE, &format!("runbooks/{name}"))).await
    }

    /// [`Self::set_runbook`] on behalf of the runbook's owner. Retried through a controller restart.
    pub async fn claim_runbook(
        &self,
        name: &RunbookName,
        source: &Source,
        claim: &Claim,
    ) -> Result<RunbookSummary, Problem> {
        let send = || self.call(self.request(Method::PUT, &format!("runbooks/{name}")).query(claim).json(source));
        RetryPolicy::new(self, None).run(send).await
    }

    pub async fn delete_claimed_runbook(&self, name: &RunbookName, claim: &Claim) -> Result<RunbookSummary, Problem> {
        self.call(self.request(Method::DELETE, &format!("runbooks/{name}")).query(claim)).await
    }

    pub async fn create_token(&self, request: &TokenRequest) -> Result<CreatedToken, Problem> {
        self.call(self.request(Method::POST, "tokens").json(request)).await
    }

    pub async fn tokens(&self) -> Result<Vec<Token>, Problem> {
        self.list_all("tokens").await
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

    pub async fn resolve(&self, identifier: &NodeIdentifier) -> Result<Resolved, Problem> {
        self.resolve_waiting(identifier, None).await
    }

    /// Like [`Self::resolve`], but a name also finds a torn-down node. For commands that only read.
    pub async fn find_node(&self, identifier: &NodeIdentifier) -> Result<Node, Problem> {
        let found = match self.resolve(identifier).await {
            Err(unknown) if unknown.code == Code::UnknownNode => {
                let query = ResolveQuery { node: identifier.to_string(), wait_ms: None, torn_down: Some(true) };
                self.call(self.request(Method::GET, "resolve").query(&query)).await.map_err(|_| unknown)
            }
            found => found,
        };
        found.map(|found| found.node)
    }

    /// Like [`Self::find_node`]. A node id is returned without a lookup, so it also works for a forgotten node.
    pub async fn id_of(&self, identifier: &NodeIdentifier) -> Result<NodeId, Problem> {
        match identifier.to_string().parse() {
            Ok(id) => Ok(id),
            Err(_) => Ok(self.find_node(identifier).await?.id),
        }
    }

    pub(crate) async fn resolve_waiting(
        &self,
        identifier: &NodeIdentifier,
        wait: Option<Duration>,
    ) -> Result<Resolved, Problem> {
        let query = ResolveQuery { node: identifier.to_string(), wait_ms: wait.map(millis), torn_down: None };
        self.call(self.request(Method::GET, "resolve").query(&query)).await
    }

    pub(crate) async fn bind_waiting(&self, request: &BindRequest, wait: Duration) -> Result<Node, Problem> {
        let request = BindRequest { wait_ms: Some(millis(wait)), ..request.clone() };
        self.call(self.request(Method::POST, "bind").json(&request)).await
    }

    /// Returns the node, or the candidate that was promoted in its place. Returns None if the node was forgotten
    /// and no candidate was promoted.
    pub async fn effective_node(&self, id: &NodeId) -> Result<Option<Node>, Problem> {
        Ok(self.call::<EffectiveNode>(self.request(Method::GET, &format!("nodes/{id}/heir"))).await?.node)
    }

    pub async fn change_node(&self, id: &NodeId, change: &NodeChange) -> Result<Node, Problem> {
        self.call(self.request(Method::PATCH, &format!("nodes/{id}")).json(change)).await
    }

    /// Sets or clears the expectation that the node's host will stop and start again. Retried through a
    /// controller restart.
    pub async fn expect_stop(&self, id: &NodeId, expected: bool) -> Result<Node, Problem> {
        let method = if expected { Method::PUT } else { Method::DELETE };
        let send = || self.call(self.request(method.clone(), &format!("nodes/{id}/expected-stop")));
        RetryPolicy::new(self, None).run(send).await
    }

    pub async fn revive_node(&self, id: &NodeId) -> Result<Node, Problem> {
        self.call(self.request(Method::POST, &format!("nodes/{id}/revive"))).await
    }

    pub async fn forget_node(&self, id: &NodeId) -> Result<Forgotten, Problem> {
        self.call(self.request(Method::DELETE, &format!("nodes/{id}"))).await
    }

    pub(crate) async fn request_run(&self, node: &NodeId, request: &BatchRequest) -> Result<Accepted, Problem> {
        let post = |path| self.request(Method::POST, &format!("nodes/{node}/{path}"));
        let request = match request {
            BatchRequest::Teardown(body) => post("teardown").json(body),
            BatchRequest::Task(body) => post("tasks").json(body),
            BatchRequest::Rehearsal(body) => post("rehearsals").json(body),
            BatchRequest::Drain(body) => post("drain").json(body),
            BatchRequest::Resume(body) => post("resume").json(body),
        };
        self.call(request).await
    }

    /// Returns the newest `limit` runs, of one node or of all nodes.
    pub async fn runs(&self, node: Option<&NodeId>, limit: usize) -> Result<Vec<Run>, Problem> {
        let query = |after| RunQuery { node_id: node.cloned(), after };
        self.pages(limit, |after| self.request(Method::GET, "runs").query(&query(after))).await
    }

    pub async fn run(&self, id: &RunId) -> Result<Run, Problem> {
        self.call(self.request(Method::GET, &format!("runs/{id}"))).await
    }

    /// The returned run may still be stopping.
    pub async fn cancel_run(&self, id: &RunId) -> Result<Run, Problem> {
        self.call(self.request(Method::POST, &format!("runs/{id}/cancel"))).await
    }

    async fn list_all<T: DeserializeOwned>(&self, list: &str) -> Result<Vec<T>, Problem> {
        self.pages(usize::MAX, |after| self.request(Method::GET, list).query(&[("after", after)])).await
    }

    pub(crate) async fn pages<T: DeserializeOwned>(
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
