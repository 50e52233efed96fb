//! Creates a join token for each new host, and revokes the tokens that were not used.

use std::cell::RefCell;

use futures_util::future::join_all;
use lastrites_client::Client;
use lastrites_model::TokenId;
use lastrites_model::api::{CreatedToken, Problem, TokenRequest, TokenState};

pub(super) struct JoinTokens<'a> {
    client: &'a Client,
    /// The tokens that a host may still be able to join with.
    outstanding: RefCell<Vec<TokenId>>,
}

impl<'a> JoinTokens<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, outstanding: RefCell::default() }
    }

    pub(super) async fn create(&self, request: &TokenRequest) -> Result<CreatedToken, Problem> {
        let created = self.client.create_token(request).await?;
        self.outstanding.borrow_mut().push(created.details.id.clone());
        Ok(created)
    }

    /// Returns whether a node has joined with the token, or None if the controller could not be asked.
    pub(super) async fn revoke_if_unused(&self, id: &TokenId) -> Option<bool> {
        let mut token = self.client.token(id).await.ok()?;
        if may_admit_hosts(token.state) {
            token = self.client.revoke_token(id).await.ok()?;
        }
        self.outstanding.borrow_mut().retain(|other| other != id);
        Some(token.used > 0)
    }

    pub(super) async fn revoke_all_unused(&self) {
        join_all(self.outstanding().iter().map(|id| self.revoke_if_unused(id))).await;
    }

    pub(super) fn outstanding(&self) -> Vec<TokenId> {
        self.outstanding.borrow().clone()
    }
}

fn may_admit_hosts(state: TokenState) -> bool {
    match state {
        TokenState::Active | TokenState::Unrecognized(_) => true,
        TokenState::Expired | TokenState::UsedUp | TokenState::Revoked => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_in_an_unrecognized_state_is_treated_as_active() {
        assert!(may_admit_hosts(serde_json::from_str("\"suspended\"").unwrap()));
    }
}
