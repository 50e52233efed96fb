//! The sample application that a guest tears down: two services, a user, and a disk.

use super::guest::Guest;

/// No target is ordered after `started` or a `nofail` mount, so only our drop-ins order their stops.
const INSTALL: &str = r#"useradd --create-home --groups adm app
for name in app started; do
    printf '[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n' \
        >/etc/systemd/system/$name.service
done
mkdir /data
echo '/dev/vdb /data ext4 nofail' >>/etc/fstab
systemctl enable app"#;

#[track_caller]
pub(crate) fn install(guest: &mut Guest) {
    guest.sh(INSTALL);
    guest.sh("systemctl start app started data.mount");
    assert!(is_running(guest) && is_mounted(guest));
}

#[track_caller]
pub(crate) fn is_running(guest: &mut Guest) -> bool {
    guest.sh("systemctl show --value --property MainPID app") != "0"
}

/// Checks the mount table of PID 1.
#[track_caller]
pub(crate) fn is_mounted(guest: &mut Guest) -> bool {
    guest.sh("cat /proc/1/mounts").contains("/dev/vdb /data ")
}
