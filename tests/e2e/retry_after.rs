//! Built-ins before a busy server. How long each form of `Retry-After` waits is tested on paused time.

use lastrites_tests::{Agent, Controller, Fleet, Site};
use serde_json::{Value, json};

use crate::web_service::{Reply, Request, WebService, status};

const HTTP: (&str, &str) = ("http", "method = 'DELETE'");
const DRAIN: (&str, &str) = ("kubernetes.drain", "");

/// A node with one step, which is a built-in and more of its `with`.
fn scene(
    (uses, with): (&str, &str),
    timeout: &str,
    reply: impl Fn(&Request, usize) -> Reply + Send + 'static,
) -> (Fleet, Agent, WebService) {
    let site = Site::new();
    let (address, mut controller) = (site.address(), Controller::new(&site.host()));
    let (kind, url) = (uses.split('.').next().unwrap(), format!("http://{address}"));
    let kubeconfig = json!({
        "current-context": "a", "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": url } }],
    });
    site.write("kubeconfig", kubeconfig.to_string());
    let place = if kind == "kubernetes" { "kubeconfig = 'kubeconfig'".to_owned() } else { format!("url = '{url}'") };
    controller.config = format!("[connections.c]\nkind = '{kind}'\n{place}");
    let fleet = Fleet::start(controller, &[]);
    let step = format!("name = 's'\nuses = '{uses}'\ntimeout = '{timeout}'\nwith = {{ connection = 'c', {with} }}");
    fleet.set_file("web", "web.toml", format!("[[step]]\n{step}"));
    let node = fleet.join("web-1");
    (fleet, node, WebService::start(address, reply))
}

fn busy(code: u16, retry_after: &str) -> Reply {
    Some((format!("{code} X\r\ndate: Sun, 06 Nov 1994 08:00:00 GMT\r\nretry-after: {retry_after}"), String::new()))
}

#[test]
fn no_request_is_sent_before_the_time_that_the_server_named_and_the_timeout_ends_the_wait() {
    let cases = [
        (HTTP, busy(429, "3600")),
        (HTTP, busy(503, "Sun, 06 Nov 1994 09:00:00 GMT")),
        (("http", "method = 'POST'"), busy(429, "3600")),
        (("consul.leave", ""), busy(429, "3600")),
        (("kubernetes.delete-node", ""), busy(503, "3600")),
        (DRAIN, busy(429, "3600")),
    ];
    let going = cases.map(|(step, reply)| {
        let (fleet, node, service) = scene(step, "2s", move |_, _| reply.clone());
        (fleet.cli.spawn("teardown web-1"), service, node, fleet)
    });
    for (mut teardown, service, _node, _fleet) in going {
        teardown.wait().exits(1).says("timed out after 2s").says("Retry-After: 1h");
        assert_eq!(service.lines().len(), 1);
    }
}

#[test]
fn a_request_is_sent_again_once_that_time_has_come_or_if_it_cannot_be_read() {
    let replies = [busy(429, "1"), busy(503, "later"), status(204)];
    let (fleet, _node, service) = scene(HTTP, "10m", move |_, before| replies[before].clone());
    fleet.cli.ok("teardown web-1");
    assert_eq!(service.lines().len(), 3);
}

#[test]
fn a_drain_sends_nothing_more_once_its_evictions_are_told_to_wait() {
    // The second is more than are evicted at once.
    let going = [(1, 1), (30, 20)].map(|(pods, evictions)| {
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a", "controller": true });
        let pod = |n| json!({ "metadata": { "name": format!("p{n}"), "namespace": "a", "ownerReferences": [owner] } });
        let pods = json!({ "metadata": { "resourceVersion": "1" }, "items": (0..pods).map(pod).collect::<Value>() });
        let node = json!({ "metadata": { "name": "web-1", "uid": "n" }, "spec": { "unschedulable": true } });
        let (fleet, node, service) = scene(DRAIN, "3s", move |request, _| match &request.line {
            line if line.starts_with("POST") => busy(429, "3600"),
            line => Some(("200 X".to_owned(), if line.contains("/nodes/") { &node } else { &pods }.to_string())),
        });
        (fleet.cli.spawn("teardown web-1"), service, evictions, node, fleet)
    });
    for (mut teardown, service, evictions, _node, _fleet) in going {
        teardown.wait().exits(1).says("timed out after 3s: cannot yet evict a/p0").says("Retry-After: 1h");
        assert_eq!(service.lines().iter().skip_while(|line| !line.starts_with("POST")).count(), evictions);
    }
}
