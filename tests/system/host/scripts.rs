//! A step needs an interpreter and an account on its host, but no file system that allows execution.

use lastrites_tests::{agent_binary, step};

use crate::run_checks::RunChecks;
use crate::testbed::Testbed;

#[test]
fn a_step_runs_where_tmp_run_and_the_state_directory_are_noexec() {
    let testbed = Testbed::new(&[]);
    let script = "#!/bin/sh -e
        for directory in /tmp /run \"$LASTRITES_VAR_STATE\"; do
            program=$(mktemp --tmpdir=\"$directory\")
            install /bin/true \"$program\"
            \"$program\" 2>/dev/null && echo allowed || echo refused
            rm \"$program\"
        done";
    testbed.fleet.set_file("web", "teardown.sh", script);
    let mut agent = testbed.agent();
    // The binary gets its own mount first, because the checkout may be under /tmp.
    testbed.node.sh(&format!(
        "mount --bind '{binary}' '{binary}'
        mkdir '{state}'
        for directory in /tmp /run '{state}'; do
            mount --rbind \"$directory\" \"$directory\"
            mount --options remount,bind,noexec \"$directory\"
        done",
        binary = agent_binary().display(),
        state = agent.state_dir.display(),
    ));
    testbed.fleet.connect(&mut agent);
    testbed.fleet.cli.ok(&format!("node set {} --var 'state={}'", agent.id, agent.state_dir.display()));

    assert_eq!(testbed.fleet.cli.ok(&format!("teardown {}", agent.id)).stdout, "refused\n".repeat(3));
}

#[test]
fn a_python_script_runs_through_env_and_its_exit_status_counts() {
    let testbed = Testbed::new(&[]);
    let script = "#!/usr/bin/env python3\nimport os\nprint(os.environ['LASTRITES_NODE_NAME'].upper())\n";
    testbed.fleet.set_file("web", "teardown.py", format!("{script}raise SystemExit(7)\n"));
    let agent = testbed.join();
    let line = format!("teardown {}", agent.id);

    testbed.fleet.cli.ok(&format!("rehearse {}", agent.id)).never_says("WEB-1");
    testbed.fleet.cli.run(&line).exits(1).says("WEB-1");
    assert_eq!(testbed.fleet.cli.list("run")[0]["steps"][0]["exit_status"], 7);

    testbed.fleet.set_file("web", "teardown.py", script);
    assert_eq!(testbed.fleet.cli.ok(&line).stdout, "WEB-1\n");
}

#[test]
fn a_step_with_a_user_has_that_account_and_no_root_privileges() {
    let testbed = Testbed::new(&[]);
    let runbook = r##"
        [[step]]
        name = "shell"
        user = "nobody"
        run = '''
            echo "$(id --user --name) $(id --user --real --name) $(id --groups --name) $USER $HOME"
            grep CapEff /proc/self/status >/dev/stderr
            ls /run/lastrites >/dev/null 2>&1 || echo "kept out"
        '''

        [[step]]
        name = "python"
        user = "nobody"
        run = "#!/usr/bin/env python3\nimport os\nprint(os.getresuid())"

        [[step]]
        name = "root"
        run = "id --user --name; ls /run/lastrites >/dev/null"
    "##;
    testbed.fleet.set_file("web", "web.toml", runbook);
    let mut agent = testbed.agent();
    agent.host = agent.host.under(["setpriv", "--groups=root,disk"]);
    testbed.fleet.connect(&mut agent);

    let output = testbed.fleet.cli.ok(&format!("teardown {}", agent.id)).stdout;
    let expected = [
        "nobody nobody nogroup nobody /nonexistent",
        "CapEff:\t0000000000000000",
        "kept out",
        "(65534, 65534, 65534)",
        "root",
    ];
    assert_eq!(output.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_deleted_account_fails_the_rehearsal_and_the_step_never_runs_as_root() {
    let testbed = Testbed::new(&[step("save", "").with("user = 'nobody'")]);
    let agent = testbed.join();
    testbed.fleet.cli.ok(&format!("rehearse {}", agent.id));

    // NSS modules other than `files` may have a built-in entry for `nobody`.
    testbed.node.sh("sed -i /^nobody:/d /etc/passwd; echo 'passwd: files' >/etc/nsswitch.conf");

    for command in ["rehearse", "teardown"] {
        testbed.fleet.cli.run(&format!("{command} {} --json", agent.id)).step_fails_naming(&["nobody"]);
    }
    assert!(agent.ran().is_empty());
}

#[test]
fn without_bash_a_script_runs_under_sh_which_also_checks_it() {
    let testbed = Testbed::new(&[step("stop", "echo \"${BASH_VERSION-no bash}\"; false; echo unreached")]);
    testbed.node.sh("for bash in /bin/bash /usr/bin/bash; do mount --bind /dev/null $bash; done");
    let _agent = testbed.join();
    assert_eq!(testbed.fleet.cli.run("teardown web-1").exits(1).stdout, "no bash\n");

    testbed.fleet.set_file("web", "web.sh", "echo first-line-ran\nunits=(web db)\n");
    testbed
        .fleet
        .cli
        .run("teardown web-1 --json")
        .fails_with("step-failed")
        .says("line 2")
        .never_says("first-line-ran");
}

#[test]
fn a_shell_that_the_steps_user_could_have_changed_is_never_started_as_root() {
    let testbed = Testbed::new(&[]);
    testbed.node.sh(r#"printf '#!/bin/sh\nid -un >>/dev/shm/callers\nexec /bin/bash "$@"\n' >/dev/shm/bash
        chmod 755 /dev/shm/bash"#);
    let runbook = "[[step]]\nname = 'a'\nuser = 'nobody'\nrun = \"#!/dev/shm/bash\\ntrue\"";
    testbed.fleet.set_file("web", "web.toml", runbook);
    let _agent = testbed.join();
    testbed.fleet.cli.ok("rehearse web-1");
    assert_eq!(testbed.node.sh("sort -u /dev/shm/callers"), "nobody\n");
}
