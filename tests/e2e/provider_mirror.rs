//! The files of the provider's network mirror. The `provider` suite has Terraform's own `init`.

use lastrites_tests::{Controller, Fleet, Site, text};
use ring::digest::{SHA256, digest};
use serde_json::json;

use crate::https::Https;

const BASE: &str = "/v1/providers/registry.example.com/acme/lastrites";

#[test]
fn the_mirror_lists_each_archive_with_its_hash_and_serves_no_other_file() {
    let site = Site::new();
    let mut controller = Controller::new(&site.host());
    let add = |name: &str, content| site.write(format!("zips/terraform-provider-lastrites_{name}"), content);
    for name in ["0.0.9_darwin_arm64.zip", "0.0.9_SHA256SUMS", "latest_linux_amd64.zip", "0.0.8_linux_amd64 (1).zip"] {
        add(name, "first");
    }
    controller.provider_dir = Some(site.path("zips"));
    let fleet = Fleet::start(controller, &[]);
    let https = Https::new(&fleet.controller).with_key(None);
    let versions = json!({ "versions": { "0.0.9": {}, env!("CARGO_PKG_VERSION"): {} } });
    assert_eq!(https.get(&format!("{BASE}/index.json")).json(), versions);

    for content in ["first", "replaced"] {
        add("0.0.9_darwin_arm64.zip", content);
        let archive = https.get(&format!("{BASE}/0.0.9.json")).json()["archives"]["darwin_arm64"].take();
        assert_eq!(https.get(&format!("{BASE}/{}", text(&archive["url"]))).body, content);
        assert_eq!(archive["hashes"], json!([format!("zh:{}", hex::encode(digest(&SHA256, content.as_bytes())))]));
    }
    for file in ["9.9.9.json", "terraform-provider-lastrites_0.0.9_SHA256SUMS", "..%2Fprelude.sh"] {
        https.get(&format!("{BASE}/{file}")).fails_with(404, "not-found");
    }
    https.get("/v1/providers/registry.terraform.io/hashicorp/aws/index.json").fails_with(404, "not-found");
}
