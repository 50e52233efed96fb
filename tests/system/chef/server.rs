//! A goiardi server with authentication enabled, a proxy that adds an organisation to it, and a fleet with connections
//! to both.

use std::net::TcpStream;
use std::path::{Path, PathBuf};

use lastrites_tests::{Agent, Controller, Finished, Fleet, Process, Site, text, until};
use serde_json::{Value, json};

/// Makes the kind of certificate that a Chef server generates: self-signed, and marked as a CA.
const CERTIFICATE: &str = r#"
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj "/O=YouCorp/CN=$0" -keyout proxy.key -out proxy.crt \
    -config /dev/null -addext "subjectAltName=IP:$0" -addext basicConstraints=critical,CA:TRUE
"#;

pub(super) struct Chef {
    pub(super) fleet: Fleet,
    /// The URL of goiardi, without the proxy.
    pub(super) url: String,
    /// The proxy prints one line for each request, with whether Chef's library accepted its signature.
    pub(super) proxy: Process,
    _goiardi: Process,
}

pub(super) fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("system/chef").join(name)
}

impl Chef {
    /// The runbook `web` uses the connection `acme`, which goes through the proxy. The connection `chef` goes directly
    /// to goiardi. Both authenticate as the admin client `lastrites`.
    #[track_caller]
    pub(super) fn new() -> Self {
        let site = Site::new();
        let (address, proxy_address) = (site.address(), site.address());
        let url = format!("http://{address}");
        let flags =
            format!("--use-auth --conf-root=. --ipaddress={0} --hostname={0} --port={1}", address.ip(), address.port());
        let mut goiardi = site.host().spawn("goiardi", flags.split(' '));
        let (ip, port) = (proxy_address.ip().to_string(), proxy_address.port().to_string());
        site.host().spawn("sh", ["-ec", CERTIFICATE, &ip]).wait().exits(0);
        let mut proxy = site.host().under(["ruby"]).spawn(script("proxy.rb"), [&ip, &port, &url]);
        until("goiardi listens", || {
            assert!(goiardi.is_running(), "goiardi has ended");
            TcpStream::connect(address).is_ok()
        });
        proxy.wait_for("listening");

        let (acme, ca) = (format!("https://{proxy_address}/organizations/acme"), "ca_file = 'proxy.crt'");
        let mut controller = Controller::new(&site.host());
        for (name, url, client, more) in [
            ("chef", url.as_str(), "lastrites", ""),
            ("acme", &acme, "lastrites", ca),
            ("no-admin", &url, "reader", ""),
            ("no-ca", &acme, "lastrites", ""),
            ("other-organisation", &acme.replace("acme", "other"), "lastrites", ca),
            ("no-organisation", &format!("https://{proxy_address}"), "lastrites", ca),
            ("goiardi-with-organisation", &format!("{url}/organizations/acme"), "lastrites", ""),
            ("offline", &format!("http://{}", site.address()), "lastrites", ""),
        ] {
            controller.config += &format!(
                "[connections.{name}]\nkind = 'chef'\nurl = '{url}'\nclient_name = '{client}'\nkey_file = '{client}.pem'\n{more}\n"
            );
        }
        controller.config += &format!(
            "[connections.wrong-key]\nkind = 'chef'\nurl = '{acme}'\nclient_name = 'lastrites'\nkey_file = 'admin.pem'\n{ca}\n"
        );
        let chef = Self { fleet: Fleet::start(controller, &[]), url, proxy, _goiardi: goiardi };
        chef.create_client("lastrites", true);
        chef.set("connection = 'acme'", "10m");
        chef
    }

    /// Sets the runbook `web`.
    #[track_caller]
    pub(super) fn set(&self, with: &str, timeout: &str) {
        let steps = format!(
            "if_unreachable = 'skip'\n[[step]]\nname = 'stop'\nrun = 'true'\n\
             [[step]]\nname = 'leave'\nuses = 'chef.delete'\ntimeout = '{timeout}'\nwith = {{ {with} }}\n"
        );
        self.fleet.set_file("web", "web.toml", steps);
    }

    /// Sends a request to goiardi as its admin.
    #[track_caller]
    pub(super) fn admin(&self, request: &[&str]) -> Value {
        let arguments = [&[self.url.as_str(), "admin", "admin.pem"], request].concat();
        self.fleet.site.host().under(["ruby"]).spawn(script("api.rb"), arguments).wait().exits(0).json()
    }

    /// Writes the client's key to NAME.pem, as PKCS#1.
    #[track_caller]
    pub(super) fn create_client(&self, name: &str, admin: bool) {
        let created = self.admin(&["POST", "clients", &json!({ "name": name, "admin": admin }).to_string()]);
        self.fleet.site.write(format!("{name}.pem"), text(&created["private_key"]));
    }

    /// Which of the collections "nodes" and "clients" have a record with this name.
    #[track_caller]
    pub(super) fn records(&self, name: &str) -> Vec<&'static str> {
        ["nodes", "clients"].into_iter().filter(|kind| self.admin(&["GET", kind]).get(name).is_some()).collect()
    }

    /// Does a complete Chef run on the agent's host, which Ohai reports as an EC2 instance.
    #[track_caller]
    pub(super) fn converge(&self, agent: &Agent) -> Finished {
        self.run(agent, &agent.name, Some(json!({ "ec2": { "instance_id": agent.instance_id } })))
    }

    /// Does a Chef run. Without `ohai`, the run stops before it saves its node.
    #[track_caller]
    pub(super) fn run(&self, agent: &Agent, name: &str, ohai: Option<Value>) -> Finished {
        let (site, own) = (&self.fleet.site, format!("{}-{name}", agent.state_dir.display()));
        let config = format!(
            "chef_server_url '{}'\nnode_name '{name}'\nclient_key '{own}.pem'\n\
             validation_client_name 'chef-validator'\nvalidation_key 'chef-validator.pem'\n",
            self.url
        );
        let config = site.write(format!("{own}.rb"), config).display().to_string();
        let host = ohai.iter().fold(site.host(), |host, ohai| host.env("OHAI", ohai.to_string()));
        host.under(["ruby"]).spawn(script("chef_client.rb"), ["--config", &config]).wait()
    }

    /// A connected node whose host has had a Chef run.
    #[track_caller]
    pub(super) fn host(&self, name: &str) -> Agent {
        let agent = self.fleet.join(name);
        self.converge(&agent).exits(0);
        agent
    }

    /// Makes the proxy respond to requests such as `DELETE-nodes` with a status, never (`hang`), or normally ("").
    pub(super) fn fault(&self, request: &str, fault: &str) {
        self.fleet.site.write(format!("faults/{request}"), fault);
    }

    #[track_caller]
    pub(super) fn teardown(&self, agent: &Agent) -> Finished {
        self.fleet.cli.run(&format!("teardown {} --json", agent.id))
    }

    #[track_caller]
    pub(super) fn rehearse(&self, name: &str) -> Finished {
        self.fleet.cli.run(&format!("rehearse {name} --json"))
    }
}
