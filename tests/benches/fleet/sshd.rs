//! An OpenSSH server for the tools under comparison, and client configurations for it.

use std::net::{SocketAddr, TcpStream};

use lastrites_tests::{Host, Process, Site, until};

/// Quicker than OpenSSH's defaults, which are a post-quantum key exchange and ChaCha20.
const TUNED: &str = "KexAlgorithms curve25519-sha256\nCiphers aes128-gcm@openssh.com\n";

/// Every host name leads to this server. The site's directory has three files for `ssh -F`: `default` and `tuned` open
/// a new connection, and `master` uses the one from [`Self::open_master`].
pub(crate) struct Sshd {
    pub(crate) address: SocketAddr,
    host: Host,
    processes: Vec<Process>,
}

impl Sshd {
    pub(crate) fn start(site: &Site) -> Self {
        let (host, address, directory) = (site.host(), site.address(), site.dir().display());
        for key in ["host_key", "user_key"] {
            host.spawn("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]).wait().exits(0);
        }
        // With this HOME, root's shell has no start-up file to read.
        let server = format!(
            "ListenAddress {address}\nHostKey {directory}/host_key\nAuthorizedKeysFile {directory}/user_key.pub\n\
             PidFile none\nStrictModes no\nUsePAM no\nUseDNS no\nPrintLastLog no\nPasswordAuthentication no\n\
             MaxStartups 1000\nLogLevel ERROR\nSetEnv HOME={directory}/home\n"
        );
        let client = format!(
            "HostName {}\nPort {}\nUser root\nIdentityFile {directory}/user_key\nIdentitiesOnly yes\nBatchMode yes\n\
             PreferredAuthentications publickey\nHostKeyAlias bench\nUserKnownHostsFile {directory}/known_hosts\n",
            address.ip(),
            address.port()
        );
        site.write("known_hosts", format!("bench {}", site.read("host_key.pub")));
        site.write("default", &client);
        site.write("tuned", format!("{client}{TUNED}"));
        // `ProxyCommand false` fails a connection that finds no master, so it is not timed as if it had one.
        site.write("master", format!("{client}{TUNED}ControlPath {directory}/%n.socket\nProxyCommand false\n"));
        let config = site.write("sshd_config", server).display().to_string();
        let process = host.spawn("/usr/sbin/sshd", ["-D", "-e", "-f", &config]);
        until("sshd listens", || TcpStream::connect(address).is_ok());
        Self { address, host, processes: vec![process] }
    }

    pub(crate) fn open_master(&mut self, name: &str) {
        self.processes.push(self.host.spawn("ssh", ["-F", "master", "-o", "ProxyCommand=none", "-M", "-N", name]));
        until("the master is up", || self.host.site.path(format!("{name}.socket")).exists());
    }
}
