//! Downloads the agent binary from the controller, once for each architecture.

use std::collections::HashMap;
use std::rc::Rc;

use lastrites_client::Client;
use lastrites_model::api::Problem;
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;

pub(super) struct AgentBinary {
    pub(super) bytes: Vec<u8>,
    /// The SHA-256, as `sha256sum` prints it.
    pub(super) digest: String,
}

pub(super) struct AgentBinaries<'a> {
    client: &'a Client,
    by_arch: Mutex<HashMap<String, Rc<AgentBinary>>>,
}

impl<'a> AgentBinaries<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, by_arch: Mutex::default() }
    }

    pub(super) async fn get(&self, arch: &str) -> Result<Rc<AgentBinary>, Problem> {
        // The lock is kept during the download, so that concurrent hosts share one download.
        let mut by_arch = self.by_arch.lock().await;
        if let Some(binary) = by_arch.get(arch) {
            return Ok(binary.clone());
        }
        let bytes = self.client.agent(arch).await?;
        let digest = hex::encode(digest(&SHA256, &bytes));
        Ok(by_arch.entry(arch.to_owned()).or_insert(Rc::new(AgentBinary { bytes, digest })).clone())
    }
}
