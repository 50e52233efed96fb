//! What `adopt` is given, and what it gives to `ssh`.

use lastrites_tests::{Cli, Fleet, Session};

use super::{fleet, kept};
use crate::records::{changes_nothing, column};

#[test]
fn ssh_gets_the_operators_flags_and_nothing_that_weakens_its_checks() {
    let fleet = fleet();
    fleet.cli.ok("adopt me@web --runbook web --dry-run -J jump -i a -i b -p 2222 -F config -o BatchMode=no");
    assert_eq!(
        kept(&fleet, "me@web", "calls"),
        " -T -o RemoteCommand=none -o BatchMode=yes -F config -J jump -p 2222 -i a -i b -o BatchMode=no \
         -o ControlMaster=no -o ClearAllForwardings=yes -o ServerAliveInterval=15 -- me@web\n"
    );
    assert!(kept(&fleet, "me@web", "environment").contains("SSH_ASKPASS_REQUIRE=never"));
}

#[test]
fn a_hosts_own_port_is_not_overruled() {
    let fleet = fleet();
    fleet.cli.ok("adopt ssh://own:2222 ssh://[::1] --runbook web --dry-run -p 2200");
    assert!(!kept(&fleet, "ssh://own:2222", "calls").contains("-p"));
    assert!(kept(&fleet, "ssh://[::1]", "calls").contains("-p 2200"));
}

#[test]
fn on_a_terminal_ssh_may_ask_only_with_one_host_at_a_time() {
    for (hosts, may_ask) in [("a", true), ("a b --parallel 1", true), ("a b", false)] {
        let fleet = fleet();
        let mut session = Session::start(&fleet.cli, &format!("adopt {hosts} --runbook web --dry-run"));
        session.process.wait().exits(0);
        session.shows("would adopt");
        assert_eq!(!kept(&fleet, "a", "calls").contains("BatchMode"), may_ask, "{hosts}");
    }
}

#[test]
fn a_name_reaches_the_script_as_one_word() {
    let fleet = fleet();
    fleet.cli.ok(r#"adopt web --runbook web --dry-run --name "it's $HOME" --instance-id i-1"#);
    let script = kept(&fleet, "web", "script");
    let first = shlex::split(script.lines().next().unwrap()).unwrap();
    assert_eq!(first[3..], ["it's $HOME", "i-1"]);
    // `-n` only parses.
    fleet.site.host().spawn("sh", ["-n", "hosts/web/script"]).wait().exits(0);
}

#[test]
fn bad_arguments_are_refused_before_any_login() {
    let fleet = fleet();
    fleet.site.write("none", "# nothing yet\r\n\r\n");
    fleet.site.write("bad", "web-1\nweb-2 web-3\n\n-v # no host\nweb#2\n");
    changes_nothing(&fleet.cli, || {
        for (arguments, why) in [
            ("", "required"),
            ("''", "is a shell variable unset?"),
            ("-- -v", "no - first"),
            ("me@web:2222", "write ssh://me@web:2222"),
            ("a b --name x", "exactly one host"),
            ("a b --instance-id x", "exactly one host"),
            ("a --name ''", "printable text"),
            ("a --parallel 0", "1..=200"),
            ("a --timeout 0", "more than 0"),
            ("a --runbook wbe", "no runbook wbe"),
            ("a --label k=1 --label k=2", "given twice"),
            ("--hosts-file none", "none names no host"),
            ("--hosts-file -", "stdin names no host"),
            ("--hosts-file missing", "cannot read hosts from missing"),
            ("--hosts-file /dev/zero", "over the limit"),
            ("a --hosts-file bad", "bad, line 2: \"web-2 web-3\""),
            ("a --hosts-file bad", "bad, line 5: \"web#2\""),
            ("a --hosts-file bad", "bad, line 4: \"-v\""),
        ] {
            fleet.cli.run(&format!("adopt {arguments}")).exits(2).says(why);
        }
    });
    assert!(!fleet.site.path("hosts").exists());
}

#[test]
fn a_hosts_file_is_read_however_it_was_saved() {
    let fleet = fleet();
    let clean = "# rack 1\nweb-1  # module.a.x[0]\n\n\tcore@10.0.0.7\t\nweb-1\nweb-2 #last";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let piped = Cli::new(&fleet.cli.host.under(["sh", "-c", r#"exec "$@" <list"#, "sh"]));
    for bytes in [clean.as_bytes(), windows.as_bytes(), &utf16] {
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
    fleet.cli.env("PATH", "/nonexistent").run("adopt web").exits(2).says("which no other host can reach");
}

#[test]
fn a_missing_ssh_is_named() {
    fleet().cli.env("PATH", "/nonexistent").run("adopt web").exits(2).says("no `ssh` on PATH");
}
