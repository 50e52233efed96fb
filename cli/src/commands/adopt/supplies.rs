//! What hosts need from the controller: an agent for each architecture, and a token each.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::future::join_all;
use lastrites_client::Client;
use lastrites_model::TokenId;
use lastrites_model::api::{CreatedToken, Problem, TokenRequest, TokenState};
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;

pub(super) struct Binary {
    pub(super) bytes: Vec<u8>,
    /// SHA-256, as `sha256sum` prints it.
    pub(super) digest: String,
}

pub(super) struct Supplies<'a> {
    client: &'a Client,
    binaries: Mutex<HashMap<String, Rc<Binary>>>,
    /// Those that may still admit a host.
    open_tokens: RefCell<Vec<TokenId>>,
}

impl<'a> Supplies<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, binaries: Mutex::default(), open_tokens: RefCell::default() }
    }

    /// Downloads it once, however many hosts ask at a time.
    pub(super) async fn binary(&self, arch: &str) -> Result<Rc<Binary>, Problem> {
        let mut binaries = self.binaries.lock().await;
        if let Some(binary) = binaries.get(arch) {
            return Ok(binary.clone());
        }
        let bytes = self.client.agent(arch).await?;
        let digest = hex::encode(digest(&SHA256, &bytes));
        Ok(binaries.entry(arch.to_owned()).or_insert(Rc::new(Binary { bytes, digest })).clone())
    }

    pub(super) async fn token(&self, request: &TokenRequest) -> Result<CreatedToken, Problem> {
        let created = self.client.create_token(request).await?;
        self.open_tokens.borrow_mut().push(created.details.id.clone());
        Ok(created)
    }

    /// Revokes a token unless it is spent. Returns whether a node has joined with it, if that is known.
    pub(super) async fn close(&self, id: &TokenId) -> Option<bool> {
        let mut token = self.client.token(id).await.ok()?;
        if token.state == TokenState::Active {
            token = self.client.revoke_token(id).await.ok()?;
        }
        self.open_tokens.borrow_mut().retain(|open| open != id);
        Some(token.used > 0)
    }

    pub(super) async fn close_all(&self) {
        join_all(self.open_tokens().iter().map(|id| self.close(id))).await;
    }

    pub(super) fn open_tokens(&self) -> Vec<TokenId> {
        self.open_tokens.borrow().clone()
    }
}
