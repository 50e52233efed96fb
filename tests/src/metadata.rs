//! A stand-in for the metadata services of AWS, Azure and GCP. It refuses a request that lacks its cloud's header.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use crate::mock_server::{MockServer, Request, UNPOISONED, status};
use crate::{Host, Site, until};

const AWS_TOKEN: &str = "/latest/api/token";

pub struct MetadataService {
    address: SocketAddr,
    documents: Arc<Mutex<HashMap<String, String>>>,
    server: MockServer,
}

impl MetadataService {
    pub const SPOT: &str = "/latest/meta-data/spot/instance-action";

    pub fn start(site: &Site) -> Self {
        let (address, documents) = (site.address(), Arc::<Mutex<HashMap<String, String>>>::default());
        let served = documents.clone();
        let server = MockServer::start(address, move |request, _| {
            let documents = served.lock().expect(UNPOISONED);
            match documents.get(path(request)) {
                _ if !is_admitted(request, &documents[AWS_TOKEN]) => status(401),
                Some(document) => Some(("200 OK".to_owned(), document.clone())),
                None => status(404),
            }
        });
        let service = Self { address, documents, server };
        service.replace_aws_token("first");
        service
    }

    /// A host whose agents read this service as the one of `cloud`.
    pub fn host(&self, site: &Site, cloud: &str) -> Host {
        let url = format!("http://{}", self.address);
        site.host().env("LASTRITES_AGENT_METADATA_URL", url).env("LASTRITES_AGENT_NOTICES", cloud)
    }

    pub fn set(&self, path: &str, document: impl ToString) {
        self.documents.lock().expect(UNPOISONED).insert(path.to_owned(), document.to_string());
    }

    pub fn replace_aws_token(&self, token: &str) {
        self.set(AWS_TOKEN, token);
    }

    /// Waits until an agent has read `path` twice more, so that it has acted on what is there now.
    #[track_caller]
    pub fn await_polls(&self, wanted: &str) {
        let count = || self.server.requests().iter().filter(|request| path(request) == wanted).count();
        let before = count();
        until("the agent has polled again", || count() >= before + 2);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.server.requests()
    }
}

fn path(request: &Request) -> &str {
    request.line.split([' ', '?']).nth(1).unwrap_or_default()
}

fn is_admitted(request: &Request, aws_token: &str) -> bool {
    match path(request).split('/').nth(1) {
        _ if path(request) == AWS_TOKEN => {
            request.line.starts_with("PUT ") && request.header("X-aws-ec2-metadata-token-ttl-seconds").is_some()
        }
        Some("latest") => request.header("X-aws-ec2-metadata-token") == Some(aws_token),
        Some("metadata") => request.header("Metadata") == Some("true") && request.line.contains("api-version="),
        _ => request.header("Metadata-Flavor") == Some("Google"),
    }
}
