//! An operator's workstation, with SSH keys and configuration. It can reach the controller and the bastion, but has no
//! direct route to a guest.

use lastrites_tests::{Cli, Finished, Host};

use super::bastion::Bastion;
use super::cloud::Cloud;
use super::guest::{Guest, SSH_PORT};
use crate::machine::Machine;
use crate::testbed::PORT;

/// `ops` may use sudo freely, and `visitor` only with a password.
const SET_UP_SSH: &str = r#"useradd --create-home ops
useradd --create-home visitor
printf 'ops ALL=(ALL) NOPASSWD: ALL\nvisitor ALL=(ALL) ALL\n' >/etc/sudoers.d/people
for home in /root /home/ops /home/visitor; do
    mkdir -p $home/.ssh
    echo "$key" >$home/.ssh/authorized_keys
done
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
systemctl start ssh
cat /etc/ssh/ssh_host_ed25519_key.pub"#;

pub(super) struct Operator {
    pub(super) cli: Cli,
    pub(super) bastion: Bastion,
    _machine: Machine,
}

impl Operator {
    /// Also starts the guest's SSH server. In `ssh_config`, the guest has three names:
    ///
    /// - `web-1` needs [`Self::ssh_flags`].
    /// - `unknown-key` needs them too, and is not in `known_hosts`.
    /// - `metal` needs no flags.
    ///
    /// The bastion refuses to forward to `unreachable`.
    #[track_caller]
    pub(super) fn new(cloud: &Cloud, guest: &mut Guest) -> Self {
        let (hub, site, controller) = (&cloud.hub, &cloud.fleet.site, &cloud.fleet.controller);
        let machine = Machine::new(site, "operator", 2);
        machine.wire_to(hub);
        machine.sh(&format!(
            "rm -f /etc/hosts
            echo {} controller.test >/etc/hosts
            for key in bastion_key guest_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done",
            hub.address
        ));

        let bastion = Bastion::start(hub, &site.read("bastion_key.pub"));
        let host_key = guest.sh(&format!("key='{}'\n{SET_UP_SSH}", site.read("guest_key.pub").trim_end()));
        site.write("known_hosts", format!("web-1 {host_key}\n{} {}", hub.address, bastion.host_key));
        let config = format!(
            "Host bastion
                HostName {}
                User jump
                IdentityFile bastion_key
            Host web-1 metal
                HostKeyAlias web-1
            Host unreachable
                Port 1
            Host metal unreachable
                ProxyJump bastion
                Port {SSH_PORT}
                IdentityFile guest_key
            Host *
                HostName 127.0.0.1
                IdentityFile none
                UserKnownHostsFile known_hosts
                GlobalKnownHostsFile none
                # The default is slow to emulate.
                KexAlgorithms curve25519-sha256\n",
            hub.address
        );
        site.write("ssh_config", config);

        let cli = controller.cli_on(&machine.host).env("LASTRITES_URL", format!("https://controller.test:{PORT}"));
        Self { cli, bastion, _machine: machine }
    }

    /// Flags that both `ssh` and `adopt` accept.
    pub(super) fn ssh_flags() -> String {
        format!("-F ssh_config -J bastion -p {SSH_PORT} -i guest_key")
    }

    /// The same operator, with `wrapper` before each command.
    pub(super) fn under(&self, wrapper: &str) -> Cli {
        Cli::new(&self.cli.host.under(wrapper.split_whitespace()))
    }
}

#[track_caller]
pub(super) fn ssh(from: &Host, line: &str) -> Finished {
    from.spawn("ssh", ["-o", "BatchMode=yes"].into_iter().chain(line.split_whitespace())).wait()
}
