//! Built-ins against a server that sends `Retry-After`. Unit tests on paused time cover the exact delays.

use lastrites_tests::{Agent, Controller, Fleet, MockServer, Reply, Request, Site, status};
use serde_json::{Value, json};

const HTTP: (&str, &str) = ("http", "method = 'DELETE'");
const DRAIN: (&str, &str) = ("kubernetes.drain", "");

/// A node whose only step is a built-in. The first argument is the built-in's name and additional `with` settings.
fn fixture(
    (uses, with): (&str, &str),
    timeout: &str,
    reply: impl Fn(&Request, usize) -> Reply + Send + 'static,
) -> (Fleet, Agent, MockServer) {
    let site = Site::new();
    let (address, mut controller) = (site.address(), Controller::new(&site.host()));
    let (kind, url) = (uses.split('.').next().unwrap(), format!("http://{address}"));
    let kubeconfig = json!({
        "current-context": "a", "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": url } }],
    });
    site.write("kubeconfig", kubeconfig.to_string());
    let target = if kind == "kubernetes" { "kubeconfig = 'kubeconfig'".to_owned() } else { format!("url = '{url}'") };
    controller.config = format!("[connections.c]\nkind = '{kind}'\n{target}");
    let fleet = Fleet::start(controller, &[]);
    let step = format!("name = 's'\nuses = '{uses}'\ntimeout = '{timeout}'\nwith = {{ connection = 'c', {with} }}");
    fleet.set_file("web", "web.toml", format!("[[step]]\n{step}"));
    let node = fleet.join("web-1");
    (fleet, node, MockServer::start(address, reply))
}

fn busy(code: u16, retry_after: &str) -> Reply {
    Some((format!("{code} X\r\ndate: Sun, 06 Nov 1994 08:00:00 GMT\r\nretry-after: {retry_after}"), String::new()))
}

#[test]
fn no_request_is_sent_before_the_retry_after_time_and_the_timeout_ends_the_wait() {
    let cases = [
        (HTTP, busy(429, "3600")),
        (HTTP, busy(503, "Sun, 06 Nov 1994 09:00:00 GMT")),
        (("http", "method = 'POST'"), busy(429, "3600")),
        (("consul.leave", ""), busy(429, "3600")),
        (("kubernetes.delete-node", ""), busy(503, "3600")),
        (DRAIN, busy(429, "3600")),
    ];
    let in_progress = cases.map(|(step, reply)| {
        let (fleet, node, mock) = fixture(step, "2s", move |_, _| reply.clone());
        (fleet.cli.spawn("teardown web-1"), mock, node, fleet)
    });
    for (mut teardown, mock, _node, _fleet) in in_progress {
        teardown.wait().exits(1).mentions_on_one_line(&["timed out", "2s", "Retry-After", "1h"]);
        assert_eq!(mock.lines().len(), 1);
    }
}

#[test]
fn a_request_is_retried_after_the_retry_after_time_or_if_the_header_is_invalid() {
    let replies = [busy(429, "1"), busy(503, "later"), status(204)];
    let (fleet, _node, mock) = fixture(HTTP, "10m", move |_, before| replies[before].clone());
    fleet.cli.ok("teardown web-1");
    assert_eq!(mock.lines().len(), 3);
}

#[test]
fn a_drain_sends_nothing_more_after_its_evictions_get_retry_after() {
    // The second case has more pods than a drain evicts concurrently.
    let in_progress = [(1, 1), (30, 20)].map(|(pods, evictions)| {
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a", "controller": true });
        let pod = |n| json!({ "metadata": { "name": format!("p{n}"), "namespace": "a", "ownerReferences": [owner] } });
        let pods = json!({ "metadata": { "resourceVersion": "1" }, "items": (0..pods).map(pod).collect::<Value>() });
        let node = json!({ "metadata": { "name": "web-1", "uid": "n" }, "spec": { "unschedulable": true } });
        let (fleet, node, mock) = fixture(DRAIN, "3s", move |request, _| match &request.line {
            line if line.starts_with("POST") => busy(429, "3600"),
            line => Some(("200 X".to_owned(), if line.contains("/nodes/") { &node } else { &pods }.to_string())),
        });
        (fleet.cli.spawn("teardown web-1"), mock, evictions, node, fleet)
    });
    for (mut teardown, mock, evictions, _node, _fleet) in in_progress {
        teardown.wait().exits(1).mentions_on_one_line(&["timed out", "3s", "a/p0", "Retry-After", "1h"]);
        assert_eq!(mock.lines().iter().skip_while(|line| !line.starts_with("POST")).count(), evictions);
    }
}
