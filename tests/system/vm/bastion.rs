//! An OpenSSH server on the hub that only forwards connections, and is the only way to a guest's SSH server.
//!
//! It runs in a temporary overlay of the guest's packages, because installing Debian's server on the real machine would
//! add an account and a service there.

use lastrites_tests::Process;

use super::guest::{IMAGE, SSH_PORT};
use crate::machine::Machine;

const START: &str = r#"packages=$1 config=$2 key=$3 root=/run/bastion/root
mkdir /run/bastion
mount --types tmpfs --options mode=755 tmpfs /run/bastion
mkdir /run/bastion/upper /run/bastion/work $root
mount --types overlay --options "lowerdir=$packages,upperdir=/run/bastion/upper,workdir=/run/bastion/work" overlay $root
mkdir -p $root/run/sshd
echo "$config" >$root/etc/ssh/sshd_config
echo "$key" >$root/etc/ssh/authorized_keys
ssh-keygen -q -t ed25519 -N '' -f $root/etc/ssh/host_key
cat $root/etc/ssh/host_key.pub
chroot $root /usr/sbin/useradd --home-dir / --shell /usr/sbin/nologin --password '*' jump
exec chroot $root /usr/sbin/sshd -D -e"#;

pub(super) struct Bastion {
    pub(super) host_key: String,
    sshd: Process,
}

impl Bastion {
    /// The server listens on the hub's address, and accepts the user `jump` with this public key.
    #[track_caller]
    pub(super) fn start(hub: &Machine, key: &str) -> Self {
        let config = format!(
            "ListenAddress {}
            HostKey /etc/ssh/host_key
            AuthorizedKeysFile /etc/ssh/authorized_keys
            AuthenticationMethods publickey
            AllowUsers jump
            MaxSessions 0
            AllowStreamLocalForwarding no
            AllowTcpForwarding local
            PermitOpen 127.0.0.1:{SSH_PORT}",
            hub.address
        );
        let packages = IMAGE.join("packages").display().to_string();
        let private_mounts = hub.host.under(["unshare", "--mount", "--propagation=private"]);
        let mut sshd = private_mounts.spawn("sh", ["-ec", START, "bastion", &packages, &config, key]);
        sshd.wait_for("Server listening");
        Self { host_key: sshd.stdout(), sshd }
    }

    pub(super) fn logins(&self) -> usize {
        self.sshd.stderr().matches("Accepted publickey for jump").count()
    }
}
