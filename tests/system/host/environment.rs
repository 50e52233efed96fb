//! A step gets the same environment variables that its host gives to a command over SSH.

use std::collections::BTreeMap;

use lastrites_tests::step;

use crate::testbed::Testbed;

/// The environment of a step with `setting`, on a host that the script `set_up` has prepared.
fn step_environment(setting: &str, set_up: &str) -> BTreeMap<String, String> {
    let testbed = Testbed::new(&[]);
    testbed.fleet.set_file("web", "web.toml", format!("[[step]]\nname = 'show'\nrun = '/usr/bin/env'\n{setting}"));
    let _agent = testbed.join();
    testbed.node.sh(&format!("rm -f /etc/environment /etc/default/locale /etc/locale.conf\n{set_up}"));
    let output = testbed.fleet.cli.ok("teardown web-1").stdout;
    output.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn a_step_has_the_hosts_variables_and_locale() {
    let seen = step_environment(
        "",
        r#"printf '%s\n' 'PATH=/opt/app/bin:/usr/bin:/bin # for the app' 'export https_proxy="http://192.0.2.9:3128"' \
            LANG=C >/etc/environment
        printf 'BROKEN=a\0b\n' >>/etc/environment
        echo 'KUBECONFIG DEFAULT=@{HOME}/kube' >/etc/security/pam_env.conf
        echo 'LANG="C.UTF-8"' >/etc/default/locale"#,
    );
    let values = ["PATH", "https_proxy", "KUBECONFIG", "LANG"].map(|name| seen.get(name).map_or("", String::as_str));
    assert_eq!(values, ["/opt/app/bin:/usr/bin:/bin", "http://192.0.2.9:3128", "/root/kube", "C.UTF-8"]);
    assert_eq!(step_environment("", "echo LANG=C.UTF-8 >/etc/locale.conf")["LANG"], "C.UTF-8");
}

#[test]
fn the_hosts_files_can_neither_change_nor_add_a_lastrites_variable() {
    let set_up = "printf 'LASTRITES_%s=forged\n' NODE_NAME SUCCESSOR VAR_MOUNT TOKEN >/etc/environment
        echo OTHER=kept >>/etc/environment
        echo 'LASTRITES_SECRET_KEY DEFAULT=forged' >/etc/security/pam_env.conf";
    let seen = step_environment("", set_up);
    assert_eq!((seen["LASTRITES_NODE_NAME"].as_str(), seen["OTHER"].as_str()), ("web-1", "kept"));
    assert!(seen.values().all(|value| value != "forged"), "{seen:?}");
}

#[test]
fn a_step_gets_only_its_own_users_runtime_directory() {
    let directories = "mkdir -p /run/user/0 /run/user/65534; touch /run/user/65534/bus";
    assert_eq!(step_environment("", directories)["XDG_RUNTIME_DIR"], "/run/user/0");
    assert!(!step_environment("user = 'nobody'", directories).contains_key("XDG_RUNTIME_DIR"));

    let seen = step_environment("user = 'nobody'", &format!("{directories}; chown nobody /run/user/65534"));
    assert_eq!(seen["XDG_RUNTIME_DIR"], "/run/user/65534");
    assert_eq!(seen["DBUS_SESSION_BUS_ADDRESS"], "unix:path=/run/user/65534/bus");
}

#[test]
fn a_step_on_the_controller_has_the_controllers_hosts_variables() {
    let testbed = Testbed::new(&[step("show", "echo $AWS_REGION").on_controller()]);
    testbed.hub.sh("echo AWS_REGION=eu-west-1 >/etc/environment");
    let _agent = testbed.join();
    assert_eq!(testbed.fleet.cli.ok("teardown web-1").stdout, "eu-west-1\n");
}
