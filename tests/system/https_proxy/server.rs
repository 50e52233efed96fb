//! nginx or Traefik on port 443 of a machine, configured as in the manual.

use std::path::Path;

use lastrites_tests::{Process, example, until};

use crate::machine::Machine;

pub(crate) const NAME: &str = "lastrites.example.com";
pub(crate) const SYSTEM_CAS: &str = "/etc/ssl/certs/ca-certificates.crt";
const CERTIFICATES: &str = "
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
openssl req -x509 $key -subj /CN=public -keyout public-ca.key -out public-ca.pem
mkdir -p $dir
openssl req -x509 $key -subj /CN=$name -addext subjectAltName=DNS:$name -addext basicConstraints=CA:false \
    -CA public-ca.pem -CAkey public-ca.key -keyout $dir/lastrites.key -out $dir/lastrites.pem
";

#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Nginx,
    Traefik,
}

pub(crate) struct Proxy {
    /// The certificate of the CA that stands in for a public one.
    pub(crate) ca: String,
    line: &'static str,
    process: Process,
}

impl Proxy {
    /// It closes a connection that is idle for 60 s. The controller must listen on the machine's 127.0.0.1:7422.
    #[track_caller]
    pub(crate) fn start(kind: Kind, machine: &Machine, name: &str, data_dir: &Path) -> Self {
        let (dir, file, config, line) = match kind {
            Kind::Nginx => (
                "/etc/nginx",
                "proxy.conf",
                format!(
                    "daemon off; master_process off; pid /run/nginx.pid; events {{}}
                    http {{ access_log off; proxy_read_timeout 60s; proxy_send_timeout 60s; {} }}",
                    example("proxy", "proxy_pass")
                ),
                "/usr/sbin/nginx -e stderr -c /etc/nginx/proxy.conf",
            ),
            Kind::Traefik => (
                "/etc/traefik",
                "proxy.yaml",
                example("proxy", "serversTransports"),
                "traefik --global.checkNewVersion=false --providers.file.filename=/etc/traefik/proxy.yaml
                --entryPoints.web.address=:443 --entryPoints.web.transport.respondingTimeouts.idleTimeout=60s
                --entryPoints.web.transport.respondingTimeouts.readTimeout=60s",
            ),
        };
        let site = &machine.host.site;
        site.write("proxy-config", config.replace(NAME, name));
        machine.sh(&format!(
            "dir={dir} name={name}\n{CERTIFICATES}cp {}/ca.pem {dir}; cp proxy-config {dir}/{file}",
            data_dir.display()
        ));
        Self { ca: site.read("public-ca.pem"), line, process: spawn(machine, line) }
    }

    /// Kills it with SIGKILL.
    #[track_caller]
    pub(crate) fn restart(&mut self, machine: &Machine) {
        self.process.kill();
        self.process = spawn(machine, self.line);
    }

    /// Makes `client` resolve [`NAME`] to `proxy`, and adds the CA to its system's.
    #[track_caller]
    pub(crate) fn announce(&self, proxy: &Machine, client: &Machine) {
        client.sh(&format!(
            "rm -f /etc/hosts; printf '127.0.0.1 localhost\\n{} {NAME}\\n' >/etc/hosts; echo '{}' >>{SYSTEM_CAS}",
            proxy.address, self.ca
        ));
    }
}

#[track_caller]
fn spawn(machine: &Machine, line: &str) -> Process {
    let process = machine.host.spawn("env", line.split_whitespace());
    // Traefik listens before it has read its routes and certificates.
    let probe = "name=$(cat /etc/*/lastrites.pem | openssl x509 -noout -subject | sed 's/.*= *//')
        curl -sf -o /dev/null --cacert public-ca.pem --resolve $name:443:127.0.0.1 https://$name/";
    until("the proxy serves", || machine.host.spawn("sh", ["-ec", probe]).wait().status.success());
    process
}
