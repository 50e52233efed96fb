//! Calls a controller's API directly, without the checks that the CLI makes first.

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

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) body: String,
}

impl Https {
    /// Uses the admin key, and a new connection for each request.
    pub(crate) fn new(controller: &Controller) -> Self {
        Self::build(controller, Client::builder().pool_max_idle_per_host(0))
    }

    /// For many requests to a controller that is not restarted. It reuses its connection. It also has its own source
    /// address, because the controller delays its responses to an address that it has often refused.
    pub(crate) fn pooled(controller: &Controller) -> Self {
        Self::build(controller, Client::builder().local_address(controller.host.site.address().ip()))
    }

    /// Like a proxy, which names the client in `X-Forwarded-For`.
    pub(crate) fn forwarding(controller: &Controller, client: &str) -> Self {
        let headers = [("x-forwarded-for".parse().unwrap(), client.parse().unwrap())];
        Self::build(controller, Client::builder().default_headers(headers.into_iter().collect()))
    }

    fn build(controller: &Controller, client: ClientBuilder) -> Self {
        let _ = lastrites_protocol::tls_provider().install_default();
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

    pub(crate) fn get(&self, path: &str) -> Response {
        self.call("GET", path, "")
    }

    /// The method and the route of each operation in the OpenAPI document.
    pub(crate) fn operations(&self) -> Vec<(String, String)> {
        let document = self.get("/v1/openapi.json").json();
        let routes = document["paths"].as_object().unwrap().iter();
        let methods = |item: &Value| Vec::from_iter(item.as_object().unwrap().keys().map(|it| it.to_uppercase()));
        routes.flat_map(|(route, item)| methods(item).into_iter().map(|method| (method, route.clone()))).collect()
    }

    /// For a response body that is not text.
    pub(crate) fn download(&self, path: &str) -> Vec<u8> {
        self.runtime.block_on(async {
            let response = self.client.get(format!("{}{path}", self.url)).send().await.unwrap();
            response.error_for_status().unwrap().bytes().await.unwrap().into()
        })
    }

    pub(crate) fn call(&self, method: &str, path: &str, body: impl ToString) -> Response {
        let method: Method = method.to_uppercase().parse().unwrap();
        let request = self.client.request(method, format!("{}{path}", self.url)).body(body.to_string());
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
        self.runtime.block_on(async {
            let response = request.send().await.unwrap();
            Response { status: response.status().as_u16(), body: response.text().await.unwrap() }
        })
    }
}

impl Response {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} is not JSON", self.body))
    }

    /// Asserts the HTTP status and the error's `code`.
    #[track_caller]
    pub(crate) fn fails_with(self, status: u16, code: &str) -> Self {
        let matches = self.status == status && self.json()["error"]["code"] == code;
        assert!(matches, "expected {status} and {code:?}, got {} {}", self.status, self.body);
        self
    }

    #[track_caller]
    pub(crate) fn fails_as_invalid(self) -> Self {
        self.fails_with(400, "invalid")
    }

    /// Asserts that the error's message or hint contains `text` in any letter case.
    #[track_caller]
    pub(crate) fn mentions(self, text: &str) -> Self {
        let error = &self.json()["error"];
        let mut parts = ["message", "hint"].into_iter().filter_map(|field| error[field].as_str());
        let found = parts.any(|part| part.to_lowercase().contains(&text.to_lowercase()));
        assert!(found, "{text:?} is not in {}", self.body);
        self
    }
}

pub(crate) fn admin_key(controller: &Controller) -> String {
    let file = std::fs::read_to_string(controller.admin_file()).unwrap();
    file.lines().find_map(|line| line.strip_prefix("api_key = ")).unwrap().trim_matches('"').to_owned()
}
