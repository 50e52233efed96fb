//! The controller's port speaks SSH, but an ordinary client gets nothing from it.

use lastrites_tests::step;

use crate::lab::{Lab, PORT};

/// Keeps the client away from the user's own configuration, keys and known hosts.
const OPTIONS: &str = "-v -F none -i key -o IdentitiesOnly=yes -o BatchMode=yes -o UserKnownHostsFile=known_hosts \
                       -o StrictHostKeyChecking=accept-new -o ExitOnForwardFailure=yes";
/// The controller answers a session's request by hanging up, and the client's words for that vary.
/// These, with its own exit code in place of a command's, show that it got as far as asking.
const HUNG_UP: &str = "Entering interactive session";

#[test]
fn openssh_gets_no_shell_exec_or_forwarding_and_a_nodes_link_is_unharmed() {
    let lab = Lab::new(&[step("stop", "")]);
    let agent = lab.join();
    let (link, listeners) = (lab.node.connections(), lab.hub.listeners());
    lab.node.sh("ssh-keygen -q -t ed25519 -N '' -f key");
    let (hub, mark) = (lab.hub.address, lab.fleet.site.path("mark"));

    for (flags, command, sign) in [
        ("-T".to_owned(), String::new(), HUNG_UP),
        ("-tt".to_owned(), String::new(), HUNG_UP),
        ("-T".to_owned(), format!("touch {}", mark.display()), HUNG_UP),
        ("-s".to_owned(), "sftp".to_owned(), HUNG_UP),
        (format!("-W {hub}:{PORT}"), String::new(), "stdio forwarding failed"),
        (format!("-N -R 8022:{hub}:{PORT}"), String::new(), "remote port forwarding failed"),
    ] {
        let arguments = format!("{OPTIONS} {flags} -p {PORT} lastrites@{hub} {command}");
        let ssh = lab.node.host.spawn("ssh", arguments.split_whitespace()).wait();
        // Any key may log in, as a new node's must. A refusal that came sooner would prove nothing.
        assert_eq!(ssh.exits(255).says("Authenticated to").says(sign).stdout, "");
    }

    assert!(!mark.exists());
    assert_eq!(lab.hub.listeners(), listeners);
    assert_eq!(lab.fleet.cli.list("node").len(), 1);
    lab.fleet.cli.ok(&format!("teardown {} --wait 0", agent.id));
    assert_eq!(lab.node.connections(), link);
}
