//! What goes with a path, what never does, and what happens while it is busy or hangs.

use lastrites_tests::{agent_binary, text, until};

use super::Node;

#[test]
fn all_that_is_stacked_hidden_or_nested_under_a_path_goes_and_its_neighbours_stay() {
    let node = Node::new(
        r#"tmp 'my data'; tmp 'my data/hidden/deep'; tmp 'my data/hidden'; tmp 'my data'; tmp 'my data/a\040b'
        tmp "my data/$(printf 'new\nline')"; touch file 'my data/file'; mount --bind file 'my data/file'
        tmp 'my data2'; tmp plain/inner; ln -s 'my data' link"#,
    );
    node.unmount("web", "link").exits(0).says("unmounted");
    node.unmount("web", "plain/").exits(0);
    assert_eq!(node.mounted(), [r"my\040data2"]);
    node.unmount("web", "my data").exits(0).says("nothing is mounted at or under");
    node.unmount("web", "absent").exits(0).says("does not exist");
}

#[test]
fn what_would_take_too_much_is_refused_and_nothing_is_unmounted() {
    let node = Node::new("tmp data; ln -s / root; ln -s .. data/up; tmp hidden/inner; tmp hidden");
    let before = node.lab.node.sh("cat /proc/self/mountinfo");
    for path in ["/proc", "/sys/", "//dev", "/run", "root"] {
        node.unmount("lazy", path).exits(1).says("which the host needs");
    }
    node.unmount("web", "data/up").exits(1).says("which is above it");
    node.unmount("web", "data/..").exits(1).says("give it in full");
    for (path, why) in [("", "is empty"), ("/", "only a slash"), ("data", "is relative")] {
        node.lab.fleet.cli.run(&format!("run start web-1 --runbook web --var path={path}")).exits(1).says(why);
    }
    node.is_held_up("hidden/inner", "is hidden by the mount at");
    assert_eq!(node.lab.node.sh("cat /proc/self/mountinfo"), before);
}

#[test]
fn a_chroots_shared_binds_go_without_the_hosts_own_mounts() {
    let node = Node::new(
        "tmp host; tmp host/pts; mount --make-rshared host; tmp jail; mkdir jail/host; mount --rbind host jail/host
        mount --make-shared /; mkdir -p kept; mount --rbind / kept",
    );
    node.unmount("web", "kept/proc").exits(1).says(r#"would unmount "/proc""#);
    node.unmount("web", "kept").exits(0);
    node.unmount("web", "jail").exits(0);
    assert_eq!(node.mounted(), ["host", "host/pts"]);
    node.lab.node.sh("for vital in /proc /sys /dev /dev/shm /run; do mountpoint $vital; done");
}

#[test]
fn a_busy_mount_names_who_holds_it_and_how_and_goes_once_they_have() {
    let node = Node::new("tmp data; cp /bin/sleep data/napper; chmod 755 . data");
    let nobody = ["setpriv", "--reuid=nobody"];
    let mut holders = [node.hold(&[], "exec 3>data/file"), node.hold(&nobody, "cd data")];
    let mut mapper = node.lab.node.host.spawn("data/napper", ["600"]);
    let name = |pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    let pids = [holders[0].pid(), holders[1].pid(), mapper.pid()];
    until("the holders are asleep", || pids.map(name) == ["sleep\n", "sleep\n", "napper\n"]);

    let failed = node.unmount("brief", "data").exits(1);
    let run = node.lab.fleet.cli.list("run").remove(0);
    let recorded = node.lab.fleet.cli.json(&format!("run show {}", text(&run["id"]))).to_string();
    let hows = ["(sleep, user root): open file", "(sleep, user nobody): cwd", "(napper, user root): map"];
    for (pid, how) in pids.iter().zip(hows) {
        let named = format!("pid {pid} {how}");
        assert!(failed.stdout.contains(&named) && recorded.contains(&named), "{named} is not in {recorded}");
    }
    assert_eq!(node.mounted(), ["data"]);

    let mut run = node.start("web", "data");
    run.wait_for("is busy");
    holders.iter_mut().chain([&mut mapper]).for_each(|holder| _ = holder.kill());
    run.wait().exits(0);
    assert!(node.mounted().is_empty());
}

#[test]
fn a_server_that_never_answers_obeys_the_timeout_and_a_cancel_and_lazy_gets_past_it() {
    let node = Node::new("mkdir dead");
    let mount = "mount --internal-only --types fuse --options fd=3,rootmode=40000,user_id=0,group_id=0 silent dead";
    let _server = node.hold(&[], &format!("exec 3<>/dev/fuse; {mount}"));
    node.unmount("brief", "dead").exits(1).says("timed out after 3s while syncing");

    let (mut run, cli) = (node.start("web", "dead"), &node.lab.fleet.cli);
    let mut id = String::new();
    until("the step has started", || {
        let runs = cli.list("run");
        id = runs.iter().find(|run| run["runbook"] == "web").map(|run| text(&run["id"])).unwrap_or_default();
        !id.is_empty() && cli.json(&format!("run show {id}"))["steps"][0]["state"] == "running"
    });
    cli.ok(&format!("run cancel {id}"));
    run.wait().exits(1).says("cancelled");

    node.unmount("lazy", "dead").exits(0).says("lazily");
    assert!(node.mounted().is_empty());
}

#[test]
fn a_rehearsal_unmounts_nothing_and_fails_without_the_right_to() {
    let mut node = Node::new("tmp data");
    let fleet = &node.lab.fleet;
    fleet.cli.ok(&format!("node set web-1 --var path={}", fleet.site.path("data").display()));
    fleet.cli.ok("rehearse web-1").says("would unmount");
    fleet.lose(&mut node.agent);
    node.agent.host = node.agent.host.under(["setpriv", "--bounding-set=-sys_admin"]);
    fleet.connect(&mut node.agent);
    fleet.cli.run("rehearse web-1").exits(1).says("CAP_SYS_ADMIN");
    fleet.cli.run("teardown web-1").exits(1).says("CAP_SYS_ADMIN");
    assert_eq!(node.mounted(), ["data"]);
}

#[test]
fn a_node_that_powers_off_with_no_controller_unmounts_by_itself() {
    let mut node = Node::new("tmp data");
    let fleet = &mut node.lab.fleet;
    fleet.set_file("web", "web.toml", format!("on_shutdown = 'node-steps'\n{}", fleet.site.read("unmount.toml")));
    fleet.cli.ok(&format!("node set web-1 --var path={}", fleet.site.path("data").display()));
    node.agent.command("vars --wait path").wait().exits(0);
    fleet.controller.kill();
    node.agent.stop();
    fleet.site.write("systemctl.sh", "#!/bin/sh\necho '1 poweroff.target start waiting'\n");
    let host = node.lab.node.host.under(["env".to_owned(), format!("PATH={}", fleet.site.path("bin").display())]);
    node.lab.node.sh("install -D systemctl.sh bin/systemctl");
    let state = format!("--state-dir={}", node.agent.state_dir.display());
    host.spawn(agent_binary(), ["shutdown", &state]).wait().exits(0).says("the node's steps are done");
    assert!(node.mounted().is_empty());
}
