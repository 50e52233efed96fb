//! The controller's port uses SSH, but an ordinary SSH client gets no service from it.

use lastrites_tests::step;

use crate::testbed::{PORT, Testbed};

/// Keeps the client from reading the user's own configuration, keys and known hosts.
const OPTIONS: &str = "-v -F none -i key -o IdentitiesOnly=yes -o BatchMode=yes -o UserKnownHostsFile=known_hosts \
                       -o StrictHostKeyChecking=accept-new -o ExitOnForwardFailure=yes";
/// The controller responds to a session request by disconnecting, and the client's message for that varies. This log
/// line, together with ssh's own exit code 255, shows that the client did send the request.
const SESSION_REQUESTED: &str = "Entering interactive session";

#[test]
fn openssh_gets_no_shell_exec_or_forwarding_and_a_nodes_link_is_unharmed() {
    let testbed = Testbed::new(&[step("stop", "")]);
    let agent = testbed.join();
    let (link, listeners) = (testbed.node.connections(), testbed.hub.listeners());
    testbed.node.sh("ssh-keygen -q -t ed25519 -N '' -f key");
    let (hub, marker) = (testbed.hub.address, testbed.fleet.site.path("mark"));

    for (flags, command, expected) in [
        ("-T".to_owned(), String::new(), SESSION_REQUESTED),
        ("-tt".to_owned(), String::new(), SESSION_REQUESTED),
        ("-T".to_owned(), format!("touch {}", marker.display()), SESSION_REQUESTED),
        ("-s".to_owned(), "sftp".to_owned(), SESSION_REQUESTED),
        (format!("-W {hub}:{PORT}"), String::new(), "stdio forwarding failed"),
        (format!("-N -R 8022:{hub}:{PORT}"), String::new(), "remote port forwarding failed"),
    ] {
        let arguments = format!("{OPTIONS} {flags} -p {PORT} lastrites@{hub} {command}");
        let ssh = testbed.node.host.spawn("ssh", arguments.split_whitespace()).wait();
        // Any key may authenticate, because a new node's key is unknown. An earlier refusal would prove nothing.
        assert_eq!(ssh.exits(255).says("Authenticated to").says(expected).stdout, "");
    }

    assert!(!marker.exists());
    assert_eq!(testbed.hub.listeners(), listeners);
    assert_eq!(testbed.fleet.cli.list("node").len(), 1);
    testbed.fleet.cli.ok(&format!("teardown {} --wait 0", agent.id));
    assert_eq!(testbed.node.connections(), link);
}
