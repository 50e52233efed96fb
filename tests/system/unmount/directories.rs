//! Unmounting a directory: which mounts are included, which are refused, and what happens if one is busy or hangs.

use lastrites_tests::{agent_binary, text, until};

use super::Node;
use crate::run_checks::{RunChecks, cancel_running_run};

#[test]
fn stacked_hidden_and_nested_mounts_under_a_path_are_unmounted_and_others_are_kept() {
    let node = Node::new(
        r#"tmp 'my data'; tmp 'my data/hidden/deep'; tmp 'my data/hidden'; tmp 'my data'; tmp 'my data/a\040b'
        tmp "my data/$(printf 'new\nline')"; touch file 'my data/file'; mount --bind file 'my data/file'
        tmp 'my data2'; tmp plain/inner; ln -s 'my data' link"#,
    );
    node.unmount("web", "link").exits(0);
    node.unmount("web", "plain/").exits(0);
    assert_eq!(node.mounted(), [r"my\040data2"]);
    node.unmount("web", "my data").exits(0).says(&node.quoted("my data"));
    node.unmount("web", "absent").exits(0).says(&node.quoted("absent"));
}

#[test]
fn an_unsafe_path_is_refused_and_nothing_is_unmounted() {
    let node = Node::new("tmp data; ln -s / root; ln -s .. data/up; tmp hidden/inner; tmp hidden");
    let before = node.testbed.node.sh("cat /proc/self/mountinfo");
    for (path, essential) in [("/proc", "/proc"), ("/sys/", "/sys"), ("//dev", "/dev"), ("/run", "/run"), ("root", "/")]
    {
        node.unmount("lazy", path).step_fails_naming(&[&format!("{essential:?}")]);
    }
    node.unmount("web", "data/up").step_fails_naming(&[&node.quoted("data/up"), "link"]);
    node.unmount("web", "data/..").step_fails_naming(&["`..`"]);
    for (path, why) in [("", "empty"), ("/", "slash"), ("data", "relative")] {
        node.testbed
            .fleet
            .cli
            .run(&format!("run start web-1 --runbook web --var path={path} --json"))
            .step_fails_naming(&[why]);
    }
    node.assert_blocked_by("hidden/inner", &node.quoted("hidden"));
    assert_eq!(node.testbed.node.sh("cat /proc/self/mountinfo"), before);
}

#[test]
fn a_chroots_shared_bind_mounts_are_unmounted_without_the_hosts_own_mounts() {
    let node = Node::new(
        "tmp host; tmp host/pts; mount --make-rshared host; tmp jail; mkdir jail/host; mount --rbind host jail/host
        mount --make-shared /; mkdir -p kept; mount --rbind / kept",
    );
    node.unmount("web", "kept/proc").step_fails_naming(&[r#""/proc""#]);
    node.unmount("web", "kept").exits(0);
    node.unmount("web", "jail").exits(0);
    assert_eq!(node.mounted(), ["host", "host/pts"]);
    node.testbed.node.sh("for path in /proc /sys /dev /dev/shm /run; do mountpoint $path; done");
}

#[test]
fn a_busy_mount_names_the_processes_that_use_it_and_is_unmounted_once_they_exit() {
    let node = Node::new("tmp data; cp /bin/sleep data/sleeper; chmod 755 . data");
    let nobody = ["setpriv", "--reuid=nobody"];
    let mut holders = [node.hold(&[], "exec 3>data/file"), node.hold(&nobody, "cd data")];
    let mut mapper = node.testbed.node.host.spawn("data/sleeper", ["600"]);
    let name = |pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    let pids = [holders[0].pid(), holders[1].pid(), mapper.pid()];
    until("the holders are asleep", || pids.map(name) == ["sleep\n", "sleep\n", "sleeper\n"]);

    let run = node.unmount("brief", "data").fails_with("step-failed").json();
    let output = node.testbed.fleet.cli.ok(&format!("run logs {}", text(&run["id"]))).stdout;
    let facts = [["sleep", "root", "open file"], ["sleep", "nobody", "cwd"], ["sleeper", "root", "map"]];
    for report in [output, text(&run["steps"][0]["detail"])] {
        for (pid, facts) in pids.iter().zip(facts) {
            let entry = report.split("pid ").find(|entry| entry.starts_with(&pid.to_string())).unwrap_or_default();
            assert!(facts.iter().all(|fact| entry.contains(fact)), "pid {pid} lacks one of {facts:?} in {report}");
        }
    }
    assert_eq!(node.mounted(), ["data"]);

    let mut run = node.start("web", "data");
    run.wait_for(&format!("pid {}", pids[0]));
    holders.iter_mut().chain([&mut mapper]).for_each(|holder| _ = holder.kill());
    run.wait().exits(0);
    assert!(node.mounted().is_empty());
}

#[test]
fn a_hung_file_server_obeys_the_timeout_and_a_cancel_and_can_be_unmounted_lazily() {
    let node = Node::new("mkdir dead");
    let mount = "mount --internal-only --types fuse --options fd=3,rootmode=40000,user_id=0,group_id=0 silent dead";
    let _server = node.hold(&[], &format!("exec 3<>/dev/fuse; {mount}"));
    node.unmount("brief", "dead").step_fails_naming(&["timed out", "3s", "sync"]);

    let (mut run, cli) = (node.start("web", "dead"), &node.testbed.fleet.cli);
    until("the step has started", || cli.list("run").iter().any(|run| run["steps"][0]["state"] == "running"));
    cancel_running_run(cli, &mut run).has_step_states(&["cancelled"]);

    node.unmount("lazy", "dead").exits(0);
    assert!(node.mounted().is_empty());
}

#[test]
fn a_rehearsal_unmounts_nothing_and_fails_without_the_capability() {
    let mut node = Node::new("tmp data");
    let fleet = &node.testbed.fleet;
    fleet.cli.ok(&format!("node set web-1 --var path={}", fleet.site.path("data").display()));
    fleet.cli.ok("rehearse web-1").says(&node.quoted("data"));
    fleet.kill_agent(&mut node.agent);
    node.agent.host = node.agent.host.under(["setpriv", "--bounding-set=-sys_admin"]);
    fleet.connect(&mut node.agent);
    fleet.cli.run("rehearse web-1 --json").step_fails_naming(&["CAP_SYS_ADMIN"]);
    fleet.cli.run("teardown web-1 --json").step_fails_naming(&["CAP_SYS_ADMIN"]);
    assert_eq!(node.mounted(), ["data"]);
}

#[test]
fn a_node_that_powers_off_with_no_controller_unmounts_by_itself() {
    let mut node = Node::new("tmp data");
    let fleet = &mut node.testbed.fleet;
    fleet.set_file("web", "web.toml", format!("on_shutdown = 'node-steps'\n{}", fleet.site.read("unmount.toml")));
    fleet.cli.ok(&format!("node set web-1 --var path={}", fleet.site.path("data").display()));
    node.agent.command("vars --wait path").wait().exits(0);
    fleet.controller.kill();
    node.agent.stop();
    fleet.site.write("systemctl.sh", "#!/bin/sh\necho '1 poweroff.target start waiting'\n");
    let host = node.testbed.node.host.under(["env".to_owned(), format!("PATH={}", fleet.site.path("bin").display())]);
    node.testbed.node.sh("install -D systemctl.sh bin/systemctl");
    let state = format!("--state-dir={}", node.agent.state_dir.display());
    host.spawn(agent_binary(), ["shutdown", &state]).wait().exits(0);
    assert!(node.mounted().is_empty());
}
