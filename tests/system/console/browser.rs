//! Drives Chromium through WebDriver. It can resolve no name but the manual's example, so it reaches only loopback.

use std::net::{IpAddr, TcpListener, TcpStream};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use lastrites_tests::{Cli, Process, Site, eventually, text, until, workspace};
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub(super) const PHONE: u32 = 390;
pub(super) const DESKTOP: u32 = 1280;
pub(super) const ENTER: &str = "\u{e007}";
pub(super) const TAB: &str = "\u{e004}";
const HEIGHT: u32 = 800;

pub(super) struct Browser {
    /// The URL of the WebDriver session.
    session: String,
    client: Client,
    runtime: Runtime,
    _driver: Process,
}

impl Browser {
    /// `console` is the address of `console.example.com`.
    pub(super) fn start(site: &Site, console: IpAddr) -> Self {
        let _ = lastrites_protocol::tls_provider().install_default();
        let address = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).expect("a port is free");
        let driver = site.host().spawn("chromedriver", [format!("--port={}", address.port())]);
        until("ChromeDriver listens", || TcpStream::connect(address).is_ok());
        let mut browser = Self {
            session: format!("http://{address}/session"),
            client: Client::builder().no_proxy().build().expect("a client"),
            runtime: Builder::new_current_thread().enable_all().build().expect("a runtime"),
            _driver: driver,
        };
        let resolver =
            format!("--host-resolver-rules=MAP console.example.com {console}, MAP * ~NOTFOUND, EXCLUDE 127.*");
        // The system tests run as root, which Chromium's sandbox refuses.
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-component-update",
            &resolver,
        ];
        let options = json!({
            "acceptInsecureCerts": true,
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "WARNING" },
            "timeouts": { "script": 120_000 },
        });
        let id = text(&browser.post("", json!({ "capabilities": { "alwaysMatch": options } }))["sessionId"]);
        browser.session += &format!("/{id}");
        browser.emulate(DESKTOP, "light");
        browser
    }

    /// Follows the link of `lastrites ui`.
    pub(super) fn sign_in(&self, cli: &Cli) {
        self.open(cli.ok("ui --print").stdout.trim_end());
        self.wait_for("Overview");
    }

    pub(super) fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    pub(super) fn emulate(&self, width: u32, theme: &str) {
        let screen = json!({ "width": width, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] }),
        );
    }

    #[track_caller]
    pub(super) fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// What a reader sees. Empty while a page loads.
    pub(super) fn text(&self) -> String {
        let script =
            json!({ "script": "return document.readyState == 'complete' ? document.body.innerText : ''", "args": [] });
        self.call(Method::POST, "/execute/sync", script).map(|it| text(&it)).unwrap_or_default()
    }

    #[track_caller]
    pub(super) fn wait_for(&self, wanted: &str) {
        until(&format!("the page shows {wanted:?}"), || self.text().contains(wanted));
    }

    /// Clicks the first link or button whose text starts like this.
    #[track_caller]
    pub(super) fn click(&self, label: &str) {
        self.on_element(
            &format!("//*[self::a or self::button][starts-with(normalize-space(), '{label}')]"),
            "click",
            json!({}),
        );
    }

    /// Types into the field with this name.
    #[track_caller]
    pub(super) fn fill(&self, name: &str, keys: &str) {
        self.on_element(&format!("//input[@name='{name}']"), "value", json!({ "text": keys }));
    }

    pub(super) fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    /// The warnings and errors since the last call.
    pub(super) fn console_log(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({ "type": "browser" }));
        entries.as_array().into_iter().flatten().map(|entry| text(&entry["message"])).collect()
    }

    /// Every finding of axe-core, whatever its impact.
    pub(super) fn accessibility_violations(&self) -> Vec<String> {
        let axe =
            fs::read_to_string(env::var("LASTRITES_TEST_AXE").expect("tests/system/run sets it")).expect("it exists");
        let run = "return axe.run().then(it => it.violations.map(v => `${v.id} (${v.impact}): ${v.nodes[0].html}`))";
        let is_loaded = self.evaluate("'axe' in window") == true;
        let script = format!("{};\n{run}", if is_loaded { "" } else { &axe });
        self.post("/execute/sync", json!({ "script": script, "args": [] }))
            .as_array()
            .expect("a list")
            .iter()
            .map(text)
            .collect()
    }

    /// Of the whole page, or the first screens of a long one.
    pub(super) fn save_screenshot(&self, name: &str) {
        let size = self.evaluate("[innerWidth, Math.min(document.documentElement.scrollHeight, 4000)]");
        let screen = json!({ "width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        let image = BASE64_STANDARD.decode(text(&self.devtools("Page.captureScreenshot", json!({}))["data"]));
        let directory = workspace().join("target/tmp/console");
        let write = || fs::write(directory.join(format!("{name}.png")), image.expect("it is base64"));
        fs::create_dir_all(&directory).and_then(|()| write()).expect("the directory is writable");
    }

    /// Tries again while the page loads, or if it has just been refreshed.
    #[track_caller]
    fn on_element(&self, xpath: &str, action: &str, body: Value) {
        eventually(&format!("{xpath} takes a {action}"), || {
            let found = self.call(Method::POST, "/element", json!({ "using": "xpath", "value": xpath })).ok()?;
            let id = text(found.as_object()?.values().next()?);
            self.call(Method::POST, &format!("/element/{id}/{action}"), body.clone()).ok()
        });
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": params }))
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, body).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    fn call(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        let request = self.client.request(method, format!("{}{path}", self.session)).json(&body);
        let response = self.runtime.block_on(async { request.send().await?.json::<Value>().await });
        let value = response.map_err(|error| error.to_string())?["value"].take();
        if value["error"].is_string() { Err(value["message"].to_string()) } else { Ok(value) }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("──── the browser shows\n{}", self.text());
        }
        let _ = self.call(Method::DELETE, "", json!({}));
    }
}
