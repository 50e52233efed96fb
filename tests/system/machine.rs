//! A simulated machine: a network namespace and a mount namespace.
//!
//! The namespaces are anonymous, so they disappear with their processes, which are killed when the machine is dropped.
//! `/run` and `/dev/shm` are private to the machine, and so is every change to `/etc` and `/var/lib`.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Stdio;

use lastrites_tests::{Host, Process, Site};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The final `cat` keeps the namespaces alive. It exits with the test's process at the latest.
const BOOT: &str = r#"
mount --no-mtab --types tmpfs --options mode=755 tmpfs /run
mount --types tmpfs tmpfs /dev/shm
for directory in /etc /var/lib; do
    layer=/run/layers$directory
    mkdir -p "$layer/upper" "$layer/work"
    mount --types overlay --options "lowerdir=$directory,upperdir=$layer/upper,workdir=$layer/work" overlay "$directory"
done
ip link set lo up
ip address add "$1" dev lo
echo booted
exec cat
"#;

pub(crate) struct Machine {
    /// Starts commands on this machine.
    pub(crate) host: Host,
    pub(crate) address: Ipv4Addr,
    name: &'static str,
    holder: Process,
}

impl Machine {
    /// The new machine has no routes until [`Self::wire_to`] adds them.
    pub(crate) fn new(site: &Site, name: &'static str, number: u8) -> Self {
        // From the range that is reserved for documentation.
        let address = Ipv4Addr::new(192, 0, 2, number);
        let mut unshare = site.host().command("unshare");
        unshare.args(["--net", "--mount", "--propagation=private", "sh", "-ec", BOOT, name, &address.to_string()]);
        let mut holder = Process::spawn(site, unshare.stdin(Stdio::piped()));
        // Before this point, entering the holder's namespaces could enter those of the real machine.
        holder.wait_for("booted");

        let host = site
            .host()
            // For `shift_clock`: setting a real clock does not move the monotonic one.
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .under(["nsenter", "--net", "--mount", &format!("--target={}", holder.pid())])
            .under(["env", "--unset=RUNTIME_DIRECTORY", &format!("--chdir={}", site.dir().display())]);
        Self { host, address, name, holder }
    }

    /// The process id that identifies this machine to `nsenter --target` and `ip link … netns`.
    pub(crate) fn pid(&self) -> String {
        self.holder.pid().to_string()
    }

    /// Runs a script, which must succeed, and returns its stdout.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.host.spawn("sh", ["-ec", script]).wait().exits(0).stdout
    }

    /// Connects the two machines with a veth pair. Each interface is named after the machine at its other end.
    #[track_caller]
    pub(crate) fn wire_to(&self, other: &Self) {
        self.sh(&format!("ip link add {} type veth peer name {} netns {}", other.name, self.name, other.pid()));
        for (local, remote) in [(self, other), (other, self)] {
            local.sh(&format!("ip address add {} peer {} dev {}", local.address, remote.address, remote.name));
            local.sh(&format!("ip link set {} up", remote.name));
        }
    }

    #[track_caller]
    pub(crate) fn is_wired_to(&self, other: &Self) -> bool {
        self.sh("ip -brief link show type veth").contains(&format!("{}@", other.name))
    }

    /// Drops incoming packets from `other`. Unlike dropping outgoing packets, this gives the sender no error.
    #[track_caller]
    pub(crate) fn drop_packets_from(&self, other: &Self) {
        let chain = format!("chain input {{ type filter hook input priority 0; iifname {} drop; }}", other.name);
        self.sh(&format!("nft 'table inet partition {{ {chain}; }}'"));
    }

    #[track_caller]
    pub(crate) fn accept_all_packets(&self) {
        self.sh("nft flush ruleset");
    }

    /// One line for each listening TCP, UDP or raw socket.
    #[track_caller]
    pub(crate) fn listeners(&self) -> String {
        self.sh("ss --no-header --numeric --listening --tcp --udp --raw")
    }

    /// The local and the remote address of each established TCP connection.
    #[track_caller]
    pub(crate) fn connections(&self) -> Vec<(String, String)> {
        let ends = |line: &str| {
            let mut columns = line.split_whitespace().skip(2).map(str::to_owned);
            columns.next().zip(columns.next()).expect("ss prints two queues and two ends")
        };
        self.sh("ss --no-header --numeric --tcp state established").lines().map(ends).collect()
    }

    /// Shifts the wall clock of every process that starts from now on, by an offset such as `-10y`.
    ///
    /// The library is preloaded through `/etc`, because a step inherits no environment variable from the agent.
    #[track_caller]
    pub(crate) fn shift_clock(&self, offset: &str) {
        let library = lastrites_tests::libfaketime();
        self.sh(&format!("echo {offset} >/etc/faketimerc; echo {library} >/etc/ld.so.preload"));
    }

    /// Simulates a reboot for an agent: a new boot id, and none of its files in `/run`. Stop the agent first.
    #[track_caller]
    pub(crate) fn reboot(&self) {
        self.sh("rm -r /run/lastrites
            boot_id=$(mktemp /run/boot_id.XXXXXX)
            cat /proc/sys/kernel/random/uuid >$boot_id
            mount --bind $boot_id /proc/sys/kernel/random/boot_id");
    }
}

impl Drop for Machine {
    /// Kills the machine's processes. The site's own cleanup misses an orphan that has only pipes open, such as a
    /// provisioner.
    fn drop(&mut self) {
        // The holder is killed last, because another test's namespace may reuse the number of one that is destroyed.
        let holder = self.holder.pid();
        let Some(namespace) = network_namespace(holder) else { return };
        // Repeat, to catch processes that were forked in the meantime.
        for _ in 0..3 {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
            for pid in pids.filter(|pid| *pid != holder && network_namespace(*pid).as_ref() == Some(&namespace)) {
                let _ = kill(pid, Signal::SIGKILL);
            }
        }
    }
}

fn network_namespace(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/net")).ok()
}
