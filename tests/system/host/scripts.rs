//! A step needs an interpreter and an account on its host, but no file system that allows execution.

use lastrites_tests::{agent_binary, step};

use crate::lab::Lab;
use crate::run_checks::RunChecks;

#[test]
fn a_step_runs_where_tmp_run_and_the_state_directory_are_noexec() {
    let lab = Lab::new(&[]);
    let script = "#!/bin/sh -e
        for directory in /tmp /run \"$LASTRITES_VAR_STATE\"; do
            program=$(mktemp --tmpdir=\"$directory\")
            install /bin/true \"$program\"
            \"$program\" 2>/dev/null && echo allowed || echo refused
            rm \"$program\"
        done";
    lab.fleet.set_file("web", "teardown.sh", script);
    let mut agent = lab.agent();
    // The binary gets its own mount first, because the checkout may be under /tmp.
    lab.node.sh(&format!(
        "mount --bind '{binary}' '{binary}'
        mkdir '{state}'
        for directory in /tmp /run '{state}'; do
            mount --rbind \"$directory\" \"$directory\"
            mount --options remount,bind,noexec \"$directory\"
        done",
        binary = agent_binary().display(),
        state = agent.state_dir.display(),
    ));
    lab.fleet.connect(&mut agent);
    lab.fleet.cli.ok(&format!("node set {} --var 'state={}'", agent.id, agent.state_dir.display()));

    assert_eq!(lab.fleet.cli.ok(&format!("teardown {}", agent.id)).stdout, "refused\n".repeat(3));
}

#[test]
fn a_python_script_runs_through_env_and_its_exit_status_counts() {
    let lab = Lab::new(&[]);
    let script = "#!/usr/bin/env python3\nimport os\nprint(os.environ['LASTRITES_NODE_NAME'].upper())\n";
    lab.fleet.set_file("web", "teardown.py", format!("{script}raise SystemExit(7)\n"));
    let agent = lab.join();
    let line = format!("teardown {}", agent.id);

    lab.fleet.cli.ok(&format!("rehearse {}", agent.id)).never_says("WEB-1");
    lab.fleet.cli.run(&line).exits(1).says("WEB-1");
    assert_eq!(lab.fleet.cli.list("run")[0]["steps"][0]["exit_status"], 7);

    lab.fleet.set_file("web", "teardown.py", script);
    assert_eq!(lab.fleet.cli.ok(&line).stdout, "WEB-1\n");
}

#[test]
fn a_step_with_a_user_has_that_account_and_no_root_privileges() {
    let lab = Lab::new(&[]);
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
    lab.fleet.set_file("web", "web.toml", runbook);
    let mut agent = lab.agent();
    agent.host = agent.host.under(["setpriv", "--groups=root,disk"]);
    lab.fleet.connect(&mut agent);

    let output = lab.fleet.cli.ok(&format!("teardown {}", agent.id)).stdout;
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
    let lab = Lab::new(&[step("save", "").with("user = 'nobody'")]);
    let agent = lab.join();
    lab.fleet.cli.ok(&format!("rehearse {}", agent.id));

    // NSS modules other than `files` may have a built-in entry for `nobody`.
    lab.node.sh("sed -i /^nobody:/d /etc/passwd; echo 'passwd: files' >/etc/nsswitch.conf");

    for command in ["rehearse", "teardown"] {
        lab.fleet.cli.run(&format!("{command} {} --json", agent.id)).step_fails_naming(&["nobody"]);
    }
    assert!(agent.ran().is_empty());
}

#[test]
fn without_bash_a_script_runs_under_sh_which_also_checks_it() {
    let lab = Lab::new(&[step("stop", "echo \"${BASH_VERSION-no bash}\"; false; echo unreached")]);
    lab.node.sh("for bash in /bin/bash /usr/bin/bash; do mount --bind /dev/null $bash; done");
    let _agent = lab.join();
    assert_eq!(lab.fleet.cli.run("teardown web-1").exits(1).stdout, "no bash\n");

    lab.fleet.set_file("web", "web.sh", "echo first-line-ran\nunits=(web db)\n");
    lab.fleet.cli.run("teardown web-1 --json").fails_with("step-failed").says("line 2").never_says("first-line-ran");
}

#[test]
fn a_shell_that_the_steps_user_could_have_changed_is_never_started_as_root() {
    let lab = Lab::new(&[]);
    lab.node.sh(r#"printf '#!/bin/sh\nid -un >>/dev/shm/callers\nexec /bin/bash "$@"\n' >/dev/shm/bash
        chmod 755 /dev/shm/bash"#);
    let runbook = "[[step]]\nname = 'a'\nuser = 'nobody'\nrun = \"#!/dev/shm/bash\\ntrue\"";
    lab.fleet.set_file("web", "web.toml", runbook);
    let _agent = lab.join();
    lab.fleet.cli.ok("rehearse web-1");
    assert_eq!(lab.node.sh("sort -u /dev/shm/callers"), "nobody\n");
}
