//! One QEMU guest: its disks, its power state, and ways to observe it that do not depend on the agent.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use lastrites_tests::{Host, Process, eventually};

use super::shell::Shell;

/// Long enough for an emulated boot on a loaded machine. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(420);
const PAUSE: Duration = Duration::from_millis(500);
const CONSOLE_TAIL: usize = 150;
/// The whole systemd journal is sent to the console, so that it can be read after the guest has stopped.
const KERNEL_ARGUMENTS: &str = "root=/dev/vda rw console=ttyS0 loglevel=5 printk.devkmsg=on panic=-1 \
    mitigations=off no_timer_check cryptomgr.notests systemd.show_status=no systemd.journald.forward_to_console=1 \
    systemd.default_timeout_start_sec=400";

/// A port on the loopback of the machine that runs QEMU, forwarded to the guest's port 22.
pub(super) const SSH_PORT: u16 = 2222;

pub(super) static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let built = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/system/vm/image/build")).output();
    let built = built.expect("the script starts");
    assert!(built.status.success(), "cannot build the image:\n{}", String::from_utf8_lossy(&built.stderr));
    String::from_utf8_lossy(&built.stdout).trim_end().into()
});

pub(crate) struct Guest {
    pub(crate) instance_id: String,
    host: Host,
    running: Option<(Process, Shell)>,
}

impl Guest {
    /// Creates the disks, but does not boot. `files` are added to the seed disk. The second disk has an empty file
    /// system.
    #[track_caller]
    pub(super) fn new(host: &Host, instance_id: &str, user_data: &str, files: &[PathBuf]) -> Self {
        let guest = Self { instance_id: instance_id.to_owned(), host: host.clone(), running: None };
        let meta_data = format!("instance-id: {instance_id}\nlocal-hostname: web-1\n");
        let seed = [("meta-data", meta_data.as_str()), ("user-data", user_data)]
            .map(|(name, text)| host.site.write(guest.path(name), text));
        let make = r#"cd "$0"; base=$1; shift
            genisoimage -quiet -output seed -volid cidata -rock "$@"
            qemu-img create -q -f qcow2 -F raw -b "$base" root
            mke2fs -q -t ext4 data 16M"#;
        let words = ["-ec".into(), make.into(), guest.path(""), IMAGE.join("disk")];
        host.spawn("sh", words.iter().chain(&seed).chain(files)).wait().exits(0);
        guest
    }

    /// Replaces this guest's root disk with a copy of the other guest's.
    #[track_caller]
    pub(crate) fn copy_disk_of(&self, other: &Self) {
        assert!(self.running.is_none() && other.running.is_none(), "both must be off");
        fs::copy(other.path("root"), self.path("root")).expect("the directory is writable");
    }

    /// Boots, and returns once cloud-init has finished without an error.
    #[track_caller]
    pub(crate) fn boot(&mut self) {
        self.power_on("");
        self.await_console("cloud-init ends", |line| {
            line.contains("Finished cloud-final.service") || line.contains("Failed to start cloud-final.service")
        });
        let result = self.sh("cat /run/cloud-init/result.json");
        assert!(result.contains(r#""errors": []"#) && result.contains("DataSourceNoCloud"), "{result}");
    }

    /// Boots like a bare-metal host, which is also much faster. Returns once the guest has an address.
    #[track_caller]
    pub(super) fn boot_without_cloud_init(&mut self) {
        self.power_on("cloud-init=disabled");
        self.await_console("the boot ends", |line| line.contains("Reached target multi-user.target"));
        self.until("ip route get 10.0.2.2");
    }

    #[track_caller]
    fn power_on(&mut self, kernel_arguments: &str) {
        assert!(self.running.is_none(), "the guest is already running");
        for stale in ["shell", "console"] {
            let _ = fs::remove_file(self.path(stale));
        }
        let listener = UnixListener::bind(self.path("shell")).expect("the directory is writable");
        listener.set_nonblocking(true).expect("it is a socket");

        let (directory, accelerator) = (&self.instance_id, if has_kvm() { "kvm" } else { "tcg" });
        // With -no-reboot, each boot has a process, a shell and a console log of its own.
        let flags = format!(
            "-nodefaults -display none -no-reboot -accel {accelerator} -m 768 -smp 1
            -drive if=virtio,cache=unsafe,format=qcow2,file={directory}/root
            -drive if=virtio,cache=unsafe,format=raw,file={directory}/data
            -drive if=virtio,readonly=on,format=raw,file={directory}/seed
            -nic user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:{SSH_PORT}-:22 -device virtio-rng-pci
            -serial file:{directory}/console
            -chardev file,id=began,append=on,path={directory}/began -serial chardev:began
            -chardev socket,id=shell,path={directory}/shell
            -device virtio-serial-pci -device virtserialport,chardev=shell,name=shell"
        );
        let mut command = self.host.command("qemu-system-x86_64");
        command.args(flags.split_whitespace()).args(["-append", &format!("{KERNEL_ARGUMENTS} {kernel_arguments}")]);
        command.arg("-kernel").arg(IMAGE.join("kernel")).arg("-initrd").arg(IMAGE.join("initrd"));
        let mut qemu = Process::spawn(&self.host.site, &mut command);
        let (port, _) = eventually("QEMU opens the shell's port", || {
            assert!(qemu.is_running(), "QEMU has ended");
            listener.accept().ok()
        });
        self.running = Some((qemu, Shell::open(port, TIMEOUT)));
    }

    /// Runs a script as root, which must succeed, and returns what it printed.
    #[track_caller]
    pub(crate) fn sh(&mut self, script: &str) -> String {
        let (succeeded, output) = self.shell().run(script);
        assert!(succeeded, "in the guest, `{script}` failed:\n{output}");
        output
    }

    #[track_caller]
    pub(crate) fn succeeds(&mut self, script: &str) -> bool {
        self.shell().run(script).0
    }

    #[track_caller]
    pub(crate) fn until(&mut self, script: &str) {
        wait_until(&format!("`{script}` succeeds in the guest"), || self.succeeds(script));
    }

    /// Mounts the seed disk at `/mnt`.
    #[track_caller]
    pub(crate) fn mount_seed(&mut self) {
        self.sh("mount -o ro /dev/vdc /mnt");
    }

    /// Requests a `poweroff` or a `reboot` from systemd, and does not wait.
    #[track_caller]
    pub(crate) fn request(&mut self, verb: &str) {
        self.shell().send(&format!("systemctl {verb} >/dev/console 2>&1"));
    }

    #[track_caller]
    pub(crate) fn power_off(&mut self) {
        self.request("poweroff");
        self.await_power_off();
    }

    #[track_caller]
    pub(crate) fn await_power_off(&mut self) {
        self.await_end("reboot: Power down");
    }

    #[track_caller]
    pub(crate) fn reboot(&mut self) {
        self.request("reboot");
        self.await_end("reboot: Restarting system");
        self.boot();
    }

    /// Whatever the guest has not synced is lost.
    #[track_caller]
    pub(crate) fn cut_power(&mut self) {
        self.running.take().expect("the guest is running").0.kill();
        self.check_ordering();
    }

    #[track_caller]
    fn await_end(&mut self, final_message: &str) {
        let (mut qemu, _shell) = self.running.take().expect("the guest is running");
        wait_until("the guest ends", || !qemu.is_running());
        assert!(self.console().contains(final_message), "the guest ended without {final_message:?}");
        self.check_ordering();
    }

    /// systemd breaks an ordering cycle by dropping a job, and the other assertions may not notice that job.
    #[track_caller]
    fn check_ordering(&self) {
        let console = self.console().to_lowercase();
        let cycles: Vec<_> = console.lines().filter(|line| line.contains("ordering cycle")).collect();
        assert!(cycles.is_empty(), "{cycles:#?}");
    }

    /// The console output of the latest boot.
    pub(crate) fn console(&self) -> String {
        self.host.site.read(self.path("console"))
    }

    #[track_caller]
    fn await_console(&mut self, what: &str, wanted: impl Fn(&str) -> bool) {
        wait_until(what, || {
            assert!(self.running.as_mut().is_some_and(|(qemu, _)| qemu.is_running()), "the guest has ended");
            self.console().lines().any(&wanted)
        });
        self.check_ordering();
    }

    /// The name and the reason of each step that has started, across all boots. The guest sends them over a serial
    /// port, so a power cut loses none.
    pub(crate) fn started_steps(&self) -> Vec<String> {
        self.host.site.read(self.path("began")).lines().map(str::to_owned).collect()
    }

    /// Like [`Self::started_steps`], and forgets them.
    pub(crate) fn take_started_steps(&self) -> Vec<String> {
        let steps = self.started_steps();
        self.host.site.write(self.path("began"), "");
        steps
    }

    /// Returns once a step is in `gate NAME`.
    #[track_caller]
    pub(crate) fn await_gate(&mut self, name: &str) {
        self.until(&format!("test -e /run/{name}.reached"));
    }

    #[track_caller]
    pub(crate) fn open_gate(&mut self, name: &str) {
        self.shell().send(&format!("touch /run/{name}.open"));
    }

    #[track_caller]
    fn shell(&mut self) -> &mut Shell {
        &mut self.running.as_mut().expect("the guest is running").1
    }

    fn path(&self, name: &str) -> PathBuf {
        self.host.site.path(&self.instance_id).join(name)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if thread::panicking() {
            let console = self.console();
            let lines: Vec<_> = console.lines().collect();
            let tail = lines[lines.len().saturating_sub(CONSOLE_TAIL)..].join("\n");
            eprintln!("──── the console of {}\n{tail}\n──── its steps\n{:?}", self.instance_id, self.started_steps());
        } else {
            self.check_ordering();
        }
    }
}

/// /dev/kvm can exist although the processor does not support virtualization.
fn has_kvm() -> bool {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    Path::new("/dev/kvm").exists() && processor.split_whitespace().any(|flag| ["vmx", "svm"].contains(&flag))
}

#[track_caller]
fn wait_until(what: &str, mut succeeds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !succeeds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        thread::sleep(PAUSE);
    }
}
