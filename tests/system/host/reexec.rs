//! A script that runs itself again (`$0`) as another user, through the real `sudo`.

use lastrites_tests::{step, until};

use crate::testbed::Testbed;

const REEXEC_AS_NOBODY: &str = "[ \"$(id -un)\" = nobody ] || exec sudo -u nobody \"$0\" \"$@\"\n";

fn testbed(script: &str) -> Testbed {
    let testbed = Testbed::new(&[]);
    // Without this entry, sudo waits for a DNS server that the machine cannot reach.
    testbed.node.sh("echo \"127.0.1.1 $(hostname)\" >>/etc/hosts");
    testbed.fleet.set_file("web", "web.sh", script);
    testbed
}

fn leftover_files(testbed: &Testbed) -> String {
    testbed.node.sh("find /run /dev/shm -maxdepth 1 -name 'lastrites-step*'; grep lastrites-step /proc/mounts || :")
}

fn can_read(testbed: &Testbed, uid: u32, path: &str) -> bool {
    let read = format!("setpriv --reuid {uid} --regid {uid} --clear-groups cat {path} >/dev/null 2>&1");
    testbed.node.sh(&format!("{read} && echo yes || :")) == "yes\n"
}

#[test]
fn a_script_runs_itself_as_another_user_under_the_same_shell_and_leaves_nothing() {
    for head in ["#!/bin/bash -e\n", "# Drains.\n  #!/bin/bash -e\n", ""] {
        let testbed = testbed(&format!("{head}{REEXEC_AS_NOBODY}[[ -d / ]] && id -un\nfalse\necho unreached\n"));
        let _agent = testbed.join();
        assert_eq!(testbed.fleet.cli.run("teardown web-1").exits(1).stdout, "nobody\n", "{head}");
        assert_eq!(leftover_files(&testbed), "");
    }
}

#[test]
fn a_script_runs_itself_where_no_disk_is_writable_and_every_tmpfs_is_noexec() {
    let testbed = testbed(&format!("{REEXEC_AS_NOBODY}id -un\n"));
    let mut agent = testbed.agent();
    agent.state_dir = "/var/lib/lastrites".into();
    // The site gets its own mount, so that the logs stay writable.
    testbed.node.sh(&format!(
        "mount --bind '{site}' '{site}'
        for directory in /tmp /var/tmp; do mount --rbind $directory $directory; done
        for directory in /run /dev/shm; do mount --options remount,bind,noexec $directory; done
        for directory in / /tmp /var/tmp; do mount --options remount,bind,ro $directory; done",
        site = testbed.fleet.site.dir().display(),
    ));
    testbed.fleet.connect(&mut agent);
    assert_eq!(testbed.fleet.cli.ok("teardown web-1").stdout, "nobody\n");
    assert_eq!(leftover_files(&testbed), "");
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
        let testbed = testbed("true");
        let rest = testbed.fleet.site.script(&format!("{reexec}\necho \"$0\" >$SITE/path\ngate stop"));
        testbed.fleet.set_file("web", "web.sh", format!("[ $# = 0 ] || exit 0\n{rest}"));
        let _agent = testbed.join();
        let (mut teardown, gate) = (testbed.fleet.cli.spawn("teardown web-1"), testbed.fleet.site.gate("stop"));
        let script = gate.script();

        let path = testbed.fleet.site.read("path").trim().replace("self", &script.to_string());
        assert!(can_read(&testbed, 0, &path));
        assert_eq!([NOBODY, OTHER_USER].map(|uid| can_read(&testbed, uid, &path)), readers, "{reexec}");
        testbed
            .node
            .sh(&format!("! setpriv --reuid {OTHER_USER} --regid {OTHER_USER} --clear-groups ls $(dirname {path})"));
        gate.open();
        teardown.wait().exits(0);
    }
}

#[test]
fn the_script_file_is_removed_even_if_the_supervisor_is_killed() {
    let testbed = Testbed::new(&[step("stop", "test -f \"$(readlink -f \"$0\")\"; gate stop")]);
    let _agent = testbed.join();
    let (_teardown, gate) = (testbed.fleet.cli.spawn("teardown web-1"), testbed.fleet.site.gate("stop"));
    gate.wait();
    assert_ne!(leftover_files(&testbed), "");
    gate.kill_step();
    until("the script's file is removed", || leftover_files(&testbed).is_empty());
}

#[test]
fn a_step_with_a_user_reads_its_own_file_and_a_child_may_start_it_after_the_step() {
    let testbed = testbed("true");
    let script = "[ $# = 0 ] || exec touch /dev/shm/ran-later
        self=$(readlink -f \"$0\")
        (until [ -e /dev/shm/go ]; do sleep 0.02; done; \"$self\" later) >/dev/null 2>&1 &";
    testbed.fleet.set_file("web", "web.toml", format!("[[step]]\nname = 'a'\nuser = 'nobody'\nrun = '''{script}'''"));
    let _agent = testbed.join();
    testbed.fleet.cli.ok("teardown web-1");
    testbed.node.sh("touch /dev/shm/go");
    until("the script has run again", || testbed.node.sh("ls /dev/shm").contains("ran-later"));
    until("the script's file is removed", || leftover_files(&testbed).is_empty());
}
