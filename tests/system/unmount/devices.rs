//! Unmounting block devices, here loop devices. Success means that the kernel has released the device.

use super::Node;
use crate::recipe_files::recipe;
use crate::run_checks::RunChecks;

/// A loop device. These are shared by the whole real machine, so each is detached on drop.
struct LoopDevice<'a> {
    node: &'a Node,
    path: String,
}

impl<'a> LoopDevice<'a> {
    #[track_caller]
    fn on(node: &'a Node, file: &str) -> Self {
        let path =
            node.testbed.node.sh(&format!("truncate --size 32M {file}; losetup --find --show --partscan {file}"));
        Self { node, path: path.trim().to_owned() }
    }

    /// A loop device with a file system, mounted at `data`.
    #[track_caller]
    fn mounted(node: &'a Node) -> Self {
        let disk = Self::on(node, "image");
        disk.sh("mkfs.ext4 -q $disk; mkdir data; mount $disk data");
        disk
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.node.testbed.node.sh(&format!("disk={}\n{script}", self.path))
    }
}

impl Drop for LoopDevice<'_> {
    /// A device that is still mounted is freed when its namespace is destroyed.
    fn drop(&mut self) {
        let _ = self.node.testbed.fleet.site.host().command("losetup").args(["--detach", &self.path]).status();
    }
}

#[test]
fn the_recipe_unmounts_every_mount_of_a_linked_device_and_its_partitions_and_the_data_is_on_it() {
    let node = Node::new("tmp other; mkdir one two bound");
    let disk = LoopDevice::on(&node, "image");
    disk.sh("addpart $disk 1 2048 20480; addpart $disk 2 22528 20480; ln -s $disk by-id
        mkfs.ext4 -q ${disk}p1; mkfs.ext4 -q ${disk}p2; mount ${disk}p1 one; mount ${disk}p2 two
        mkdir one/sub two/inner; mount --bind one/sub bound; mount --types tmpfs tmpfs two/inner
        echo last write >bound/file");
    let fleet = &node.testbed.fleet;
    fleet.set_file("web", "recipe.toml", recipe("unmount.toml"));
    fleet.cli.ok(&format!("node set web-1 --var volume={}", fleet.site.path("by-id").display()));
    fleet.cli.ok("teardown web-1").says(&disk.path);
    assert_eq!(node.mounted(), ["other"]);
    assert_eq!(disk.sh("e2fsck -fn ${disk}p1 >&2; debugfs -R 'cat /sub/file' ${disk}p1"), "last write\n");
}

#[test]
fn a_mount_that_remains_in_another_namespace_fails_this_attempt_and_the_next() {
    let node = Node::new("");
    let disk = LoopDevice::mounted(&node);
    let mut container = node.hold(&["unshare", "--mount", "--propagation=private"], ":");
    let pid = format!("pid {}", container.pid());
    node.unmount("brief", "data").step_fails_naming(&[&disk.path, "namespace", &pid]);
    assert!(node.mounted().is_empty());
    for path in ["data", &disk.path] {
        node.assert_blocked_by(path, &pid).says(&disk.path);
        assert!(node.mounted().is_empty());
    }
    container.kill();
    node.unmount("web", "data").exits(0).says(&disk.path);
}

#[test]
fn a_device_is_not_free_after_a_lazy_unmount_or_while_a_process_has_it_open() {
    let node = Node::new("");
    let disk = LoopDevice::mounted(&node);
    let mut user = node.hold(&[], "cd data");
    node.unmount("lazy", "data").exits(0).says(&format!("pid {}", user.pid()));
    assert!(node.mounted().is_empty());
    node.assert_blocked_by("data", &disk.path).says("lazy");
    user.kill();
    let raw = node.hold(&[], &format!("exec 3<{}", disk.path));
    node.assert_blocked_by(&disk.path, &format!("pid {}", raw.pid()));
}

#[test]
fn a_bind_mount_is_unmounted_alone_but_a_disk_that_is_also_mounted_elsewhere_is_not_free() {
    let node = Node::new("mkdir one two");
    let disk = LoopDevice::mounted(&node);
    disk.sh("mkdir data/sub; mount --bind data/sub one; mount --bind data/sub two");
    node.unmount("web", "one").exits(0).says(&disk.path);
    assert_eq!(node.mounted(), ["data", "two"]);
    node.assert_blocked_by("data", &node.quoted("two"));
    assert_eq!(node.mounted(), ["two"]);
}

#[test]
fn a_device_with_a_mount_that_the_host_needs_is_refused() {
    let node = Node::new("");
    let disk = LoopDevice::mounted(&node);
    disk.sh("cp -a /run/lastrites data; mount --bind data /run");
    node.unmount("lazy", &disk.path).step_fails_naming(&[r#""/run""#]);
    assert_eq!(node.mounted(), ["data"]);
}

#[test]
fn a_loop_device_and_a_swap_file_that_block_the_unmount_are_named() {
    let node = Node::new("tmp data");
    let inner = LoopDevice::on(&node, "data/image");
    // Real swap would affect the whole real machine, so only /proc/swaps is simulated.
    inner.sh(r#"printf 'Filename Type\n%s file\n' "$PWD/data/my\\040swap" >swaps; mount --bind swaps /proc/swaps"#);
    node.assert_blocked_by("data", &inner.path).says("/data/my swap");
}

#[test]
fn a_disk_under_lvm_or_dm_crypt_is_not_free() {
    let node = Node::new("");
    let disk = LoopDevice::on(&node, "image");
    // Not every kernel has the device mapper, so only its entry in /sys is simulated.
    disk.sh("mkdir -p holders/dm-0/dm; echo vg-data >holders/dm-0/dm/name
        mount --bind holders /sys/block/${disk#/dev/}/holders");
    node.assert_blocked_by(&disk.path, "/dev/mapper/vg-data");
}
