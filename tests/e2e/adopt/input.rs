//! The arguments that `adopt` accepts, and the arguments that it passes to `ssh`.

use lastrites_tests::{Cli, Fleet, Session};

use super::{fleet, host_file};
use crate::encodings;
use crate::records::{changes_nothing, column};

#[test]
fn ssh_gets_the_operators_flags_and_nothing_that_weakens_its_checks() {
    let fleet = fleet();
    fleet.cli.ok("adopt me@web --runbook web --dry-run -J jump -i a -i b -p 2222 -F config -o BatchMode=no");
    assert_eq!(
        host_file(&fleet, "me@web", "calls"),
        " -T -o RemoteCommand=none -o BatchMode=yes -F config -J jump -p 2222 -i a -i b -o BatchMode=no \
         -o ControlMaster=no -o ClearAllForwardings=yes -o ServerAliveInterval=15 -- me@web\n"
    );
    assert!(host_file(&fleet, "me@web", "environment").contains("SSH_ASKPASS_REQUIRE=never"));
}

#[test]
fn a_port_in_the_host_argument_overrides_the_port_flag() {
    let fleet = fleet();
    fleet.cli.ok("adopt ssh://own:2222 ssh://[::1] --runbook web --dry-run -p 2200");
    assert!(!host_file(&fleet, "ssh://own:2222", "calls").contains("-p"));
    assert!(host_file(&fleet, "ssh://[::1]", "calls").contains("-p 2200"));
}

#[test]
fn on_a_terminal_ssh_may_prompt_only_with_one_host_at_a_time() {
    for (hosts, may_prompt) in [("a", true), ("a b --parallel 1", true), ("a b", false)] {
        let fleet = fleet();
        let mut session = Session::start(&fleet.cli, &format!("adopt {hosts} --runbook web --dry-run"));
        session.process.wait().exits(0);
        let calls = host_file(&fleet, "a", "calls");
        assert!(calls.ends_with("-- a\n"), "{calls}");
        assert_eq!(!calls.contains("BatchMode"), may_prompt, "{hosts}");
    }
}

#[test]
fn a_name_reaches_the_script_as_one_argument() {
    let fleet = fleet();
    fleet.cli.ok(r#"adopt web --runbook web --dry-run --name "it's $HOME" --instance-id i-1"#);
    let script = host_file(&fleet, "web", "script");
    let first = shlex::split(script.lines().next().unwrap()).unwrap();
    assert_eq!(first[3..], ["it's $HOME", "i-1", ""]);
    // `-n` only parses.
    fleet.site.host().spawn("sh", ["-n", "hosts/web/script"]).wait().exits(0);
}

#[test]
fn bad_arguments_are_refused_before_any_login() {
    let fleet = fleet();
    fleet.site.write("none", "# nothing yet\r\n\r\n");
    fleet.site.write("bad", "web-1\nweb-2 web-3\n\n-v # no host\nweb#2\n");
    changes_nothing(&fleet.cli, || {
        for (arguments, causes) in [
            ("", &["required"][..]),
            ("''", &["empty"]),
            ("-- -v", &["-v", "[USER@]HOST"]),
            ("me@web:2222", &["ssh://me@web:2222"]),
            ("a b --name x", &["--name"]),
            ("a b --instance-id x", &["--instance-id"]),
            ("a --name ''", &["--name", "255"]),
            ("a --parallel 0", &["1..=200"]),
            ("a --timeout 0", &["--timeout", "24h"]),
            ("a --runbook wbe", &["wbe"]),
            ("a --label zone=1 --label zone=2", &["zone"]),
            ("--hosts-file none", &["none", "no host"]),
            ("--hosts-file -", &["stdin", "no host"]),
            ("--hosts-file missing", &["missing", "No such file"]),
            ("--hosts-file /dev/zero", &["/dev/zero", "4 MiB"]),
            ("a --hosts-file bad", &["bad", "line 2", "web-2 web-3"]),
            ("a --hosts-file bad", &["line 5", "web#2"]),
            ("a --hosts-file bad", &["line 4", "\"-v\""]),
        ] {
            let code = if arguments.contains("wbe") { "not-found" } else { "invalid" };
            fleet.cli.fails(&format!("adopt {arguments}"), 2, code).mentions_all(causes);
        }
    });
    assert!(!fleet.site.path("hosts").exists());
}

#[test]
fn a_hosts_file_is_read_in_any_common_encoding() {
    let fleet = fleet();
    let clean = "# rack 1\nweb-1  # module.a.x[0]\n\n\tcore@10.0.0.7\t\nweb-1\nweb-2 #last";

    let piped = Cli::new(&fleet.cli.host.under(["sh", "-c", r#"exec "$@" <list"#, "sh"]));
    for bytes in encodings::all(clean) {
        fleet.site.write("list", bytes);
        for (cli, file) in [(&fleet.cli, "list"), (&piped, "-")] {
            let hosts = cli.run(&format!("adopt web-2 --hosts-file {file} --json")).exits(2).json();
            assert_eq!(column(&hosts, "host"), ["web-2", "web-1", "core@10.0.0.7"]);
        }
    }
}

#[test]
fn a_controller_that_advertises_only_loopback_is_refused() {
    let fleet = Fleet::new(&[]);
    fleet.cli.env("PATH", "/nonexistent").fails("adopt web", 2, "invalid").mentions("--advertise");
}

#[test]
fn a_missing_ssh_is_named() {
    fleet().cli.env("PATH", "/nonexistent").fails("adopt web", 2, "invalid").mentions("ssh").says("PATH");
}
