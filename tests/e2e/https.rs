//! Calls a controller's API directly, with none of the checks that the command line makes first.

use lastrites_tests::Controller;
use reqwest::{Certificate, Client, ClientBuilder, Method};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

pub(crate) struct Https {
    url: String,
    key: Option<String>,
    client: Client,
    runtime: Runtime,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) body: String,
}

impl Https {
    /// With the admin's key.
    pub(crate) fn new(controller: &Controller) -> Self {
        Self::build(controller, Client::builder().pool_max_idle_per_host(0))
    }

    /// For many calls to a controller that stays up. It keeps its connection, and has an address of its
    /// own, since the controller holds back its answers to one that it has refused often.
    pub(crate) fn for_many_calls(controller: &Controller) -> Self {
        Self::build(controller, Client::builder().local_address(controller.host.site.address().ip()))
    }

    fn build(controller: &Controller, client: ClientBuilder) -> Self {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the project's one backend")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let ca = Certificate::from_pem(&std::fs::read(controller.data_dir.join("ca.pem")).unwrap()).unwrap();
        Self {
            url: format!("https://{}", controller.listen),
            key: Some(admin_key(controller)),
            client: client.no_proxy().tls_certs_only([ca]).build().unwrap(),
            runtime: Builder::new_current_thread().enable_all().build().unwrap(),
        }
    }

    pub(crate) fn with_key(self, key: Option<&str>) -> Self {
        Self { key: key.map(str::to_owned), ..self }
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        self.call("GET", path, "")
    }

    /// For a body that is not text.
    pub(crate) fn download(&self, path: &str) -> Vec<u8> {
        self.runtime.block_on(async {
            let response = self.client.get(format!("{}{path}", self.url)).send().await.unwrap();
            response.error_for_status().unwrap().bytes().await.unwrap().into()
        })
    }

    pub(crate) fn call(&self, method: &str, path: &str, body: impl ToString) -> Answer {
        let method: Method = method.to_uppercase().parse().unwrap();
        let request = self.client.request(method, format!("{}{path}", self.url)).body(body.to_string());
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
        self.runtime.block_on(async {
            let response = request.send().await.unwrap();
            Answer { status: response.status().as_u16(), body: response.text().await.unwrap() }
        })
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} is no JSON", self.body))
    }

    #[track_caller]
    pub(crate) fn is_refused(&self, status: u16, cause: &str) {
        let named = self.json()["error"]["message"].as_str().is_some_and(|message| message.contains(cause));
        assert!(self.status == status && named, "wanted {status} and {cause:?}, got {} {}", self.status, self.body);
    }
}

pub(crate) fn admin_key(controller: &Controller) -> String {
    let file = std::fs::read_to_string(controller.admin_file()).unwrap();
    file.lines().find_map(|line| line.strip_prefix("api_key = ")).unwrap().trim_matches('"').to_owned()
}
