//! A script that runs itself again (`$0`) as another user, through the real `sudo`.

use lastrites_tests::{step, until};

use crate::lab::Lab;

const REEXEC_AS_NOBODY: &str = "[ \"$(id -un)\" = nobody ] || exec sudo -u nobody \"$0\" \"$@\"\n";

fn lab(script: &str) -> Lab {
    let lab = Lab::new(&[]);
    // Without this entry, sudo waits for a DNS server that the machine cannot reach.
    lab.node.sh("echo \"127.0.1.1 $(hostname)\" >>/etc/hosts");
    lab.fleet.set_file("web", "web.sh", script);
    lab
}

fn leftover_files(lab: &Lab) -> String {
    lab.node.sh("find /run /dev/shm -maxdepth 1 -name 'lastrites-step*'; grep lastrites-step /proc/mounts || :")
}

fn can_read(lab: &Lab, uid: u32, path: &str) -> bool {
    let read = format!("setpriv --reuid {uid} --regid {uid} --clear-groups cat {path} >/dev/null 2>&1");
    lab.node.sh(&format!("{read} && echo yes || :")) == "yes\n"
}

#[test]
fn a_script_runs_itself_as_another_user_under_the_same_shell_and_leaves_nothing() {
    for head in ["#!/bin/bash -e\n", "# Drains.\n  #!/bin/bash -e\n", ""] {
        let lab = lab(&format!("{head}{REEXEC_AS_NOBODY}[[ -d / ]] && id -un\nfalse\necho unreached\n"));
        let _agent = lab.join();
        assert_eq!(lab.fleet.cli.run("teardown web-1").exits(1).stdout, "nobody\n", "{head}");
        assert_eq!(leftover_files(&lab), "");
    }
}

#[test]
fn a_script_runs_itself_where_no_disk_is_writable_and_every_tmpfs_is_noexec() {
    let lab = lab(&format!("{REEXEC_AS_NOBODY}id -un\n"));
    let mut agent = lab.agent();
    agent.state_dir = "/var/lib/lastrites".into();
    // The site gets its own mount, so that the logs stay writable.
    lab.node.sh(&format!(
        "mount --bind '{site}' '{site}'
        for directory in /tmp /var/tmp; do mount --rbind $directory $directory; done
        for directory in /run /dev/shm; do mount --options remount,bind,noexec $directory; done
        for directory in / /tmp /var/tmp; do mount --options remount,bind,ro $directory; done",
        site = lab.fleet.site.folder().display(),
    ));
    lab.fleet.connect(&mut agent);
    assert_eq!(lab.fleet.cli.ok("teardown web-1").stdout, "nobody\n");
    assert_eq!(leftover_files(&lab), "");
}

#[test]
fn only_a_user_that_the_script_becomes_can_read_it() {
    const NOBODY: u32 = 65534;
    const OTHER_USER: u32 = 4242;
    for (reexec, readers) in [
        ("true", [false, false]),
        ("flock /run/lock.test \"$0\" again", [false, false]),
        ("sudo -u nobody \"$0\" again", [true, false]),
        ("user=nobody; sudo -u $user \"$0\" again", [true, true]),
    ] {
        let lab = lab("true");
        let rest = lab.fleet.site.script(&format!("{reexec}\necho \"$0\" >$SITE/path\ngate stop"));
        lab.fleet.set_file("web", "web.sh", format!("[ $# = 0 ] || exit 0\n{rest}"));
        let _agent = lab.join();
        let (mut teardown, gate) = (lab.fleet.cli.spawn("teardown web-1"), lab.fleet.site.gate("stop"));
        let script = gate.script();

        let path = lab.fleet.site.read("path").trim().replace("self", &script.to_string());
        assert!(can_read(&lab, 0, &path));
        assert_eq!([NOBODY, OTHER_USER].map(|uid| can_read(&lab, uid, &path)), readers, "{reexec}");
        lab.node
            .sh(&format!("! setpriv --reuid {OTHER_USER} --regid {OTHER_USER} --clear-groups ls $(dirname {path})"));
        gate.open();
        teardown.wait().exits(0);
    }
}

#[test]
fn the_script_file_is_removed_even_if_the_supervisor_is_killed() {
    let lab = Lab::new(&[step("stop", "test -f \"$(readlink -f \"$0\")\"; gate stop")]);
    let _agent = lab.join();
    let (_teardown, gate) = (lab.fleet.cli.spawn("teardown web-1"), lab.fleet.site.gate("stop"));
    gate.wait();
    assert_ne!(leftover_files(&lab), "");
    gate.kill_step();
    until("the script's file is removed", || leftover_files(&lab).is_empty());
}

#[test]
fn a_step_with_a_user_reads_its_own_file_and_a_child_may_start_it_after_the_step() {
    let lab = lab("true");
    let script = "[ $# = 0 ] || exec touch /dev/shm/ran-later
        self=$(readlink -f \"$0\")
        (until [ -e /dev/shm/go ]; do sleep 0.02; done; \"$self\" later) >/dev/null 2>&1 &";
    lab.fleet.set_file("web", "web.toml", format!("[[step]]\nname = 'a'\nuser = 'nobody'\nrun = '''{script}'''"));
    let _agent = lab.join();
    lab.fleet.cli.ok("teardown web-1");
    lab.node.sh("touch /dev/shm/go");
    until("the script has run again", || lab.node.sh("ls /dev/shm").contains("ran-later"));
    until("the script's file is removed", || leftover_files(&lab).is_empty());
}
