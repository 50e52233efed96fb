//! A real Knot on the hub, as the primary of `example.test`.

use lastrites_tests::{Process, until};

use crate::machine::Machine;

pub(super) const SECRET: &str = "c2VjcmV0LW9mLXRoZS10ZXN0cy1hbmQtbm8tb3RoZXI=";

/// The key `narrow` may update TXT records alone, and `empty.test` has no zone file.
const CONFIG: &str = "
server:
  rundir: /run
  listen: 127.0.0.1@53
  udp-workers: 1
  tcp-workers: 1
  background-workers: 1
database:
  storage: /run
key:
  - id: lastrites
    algorithm: hmac-sha256
    secret: SECRET
  - id: strong
    algorithm: hmac-sha512
    secret: SECRET
  - id: narrow
    algorithm: hmac-sha256
    secret: SECRET
acl:
  - id: update
    key: [lastrites, strong]
    action: update
  - id: narrow
    key: narrow
    action: update
    update-type: TXT
  - id: transfer
    address: 127.0.0.1
    action: transfer
template:
  - id: default
    storage: DIRECTORY
    zonefile-sync: -1
    acl: [update, narrow, transfer]
zone:
  - domain: example.test
  - domain: empty.test
";

pub(super) struct Knot<'a> {
    hub: &'a Machine,
    _process: Process,
}

impl<'a> Knot<'a> {
    /// `records` are lines of a zone file.
    #[track_caller]
    pub(super) fn start(hub: &'a Machine, records: &str) -> Self {
        let site = &hub.host.site;
        site.write(
            "example.test.zone",
            format!("$TTL 60\n@ SOA ns admin 1 60 60 600 60\n@ NS ns\nns A 192.0.2.1\n{records}\n"),
        );
        let config = CONFIG.replace("SECRET", SECRET).replace("DIRECTORY", &site.dir().to_string_lossy());
        site.write("knot.conf", config);
        let knot = Self { hub, _process: hub.host.spawn("/usr/sbin/knotd", ["--config=knot.conf"]) };
        until("Knot serves the zone", || {
            hub.sh("kdig @127.0.0.1 +tcp +short example.test SOA || true").contains("admin")
        });
        knot
    }

    /// The whole zone, sorted, as lines such as `web-1 A 192.0.2.2`. The SOA line contains the serial.
    #[track_caller]
    pub(super) fn zone(&self) -> Vec<String> {
        let line = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            format!("{} {}", words[0].trim_end_matches(".example.test."), words[3..].join(" "))
        };
        let mut lines: Vec<_> =
            self.hub.sh("kdig @127.0.0.1 +noall +answer example.test AXFR").lines().map(line).collect();
        lines.sort();
        lines.dedup();
        lines
    }

    /// The records that were removed since `before`. Asserts that none were added.
    #[track_caller]
    pub(super) fn removed_since(&self, before: &[String]) -> Vec<String> {
        let now = self.zone();
        assert!(now.iter().all(|line| before.contains(line) || line.contains(" SOA ")), "{now:?}");
        before.iter().filter(|line| !now.contains(line) && !line.contains(" SOA ")).cloned().collect()
    }
}
