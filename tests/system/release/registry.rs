//! The provider's release, installed from a stand-in registry, and the command line for each platform.

use std::net::TcpStream;

use lastrites_tests::{Fleet, Program, REQUIRED_PROVIDERS, Site, Workspace, step, until, vm};
use serde_json::{Value, json};

use super::build::{bash, dist};
use crate::packages::dist::VERSION;

#[test]
fn terraform_and_opentofu_verify_the_signature_and_the_static_provider_tears_down() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (site, address, name) = (&fleet.site, fleet.site.address(), format!("terraform-provider-lastrites_{VERSION}"));
    site.copy(dist().join("provider"), "registry");
    let manifest: Value = serde_json::from_str(&site.read(format!("registry/{name}_manifest.json"))).unwrap();
    let protocols = &manifest["metadata"]["protocol_versions"];
    let versions =
        json!([{ "version": VERSION, "protocols": protocols, "platforms": [{ "os": "linux", "arch": "amd64" }] }]);
    site.write("registry/acme/lastrites/versions", json!({ "versions": versions }).to_string());
    let file = format!("{name}_linux_amd64.zip");
    let download = json!({
        "protocols": protocols, "os": "linux", "arch": "amd64", "filename": file,
        "download_url": format!("/{file}"),
        "shasums_url": format!("/{name}_SHA256SUMS"),
        "shasums_signature_url": format!("/{name}_SHA256SUMS.sig"),
        "shasum": bash(site, &format!("sha256sum registry/{file}")).stdout[..64],
        "signing_keys": { "gpg_public_keys": [{ "ascii_armor": site.read(dist().join("key.asc")) }] },
    });
    site.write(format!("registry/acme/lastrites/{VERSION}/download/linux/amd64"), download.to_string());
    let serve = format!("-m http.server --directory registry --bind {} {}", address.ip(), address.port());
    let _registry = site.host().spawn("python3", serve.split(' '));
    until("the registry listens", || TcpStream::connect(address).is_ok());

    let workspace = |program| {
        let workspace = Workspace::new(&fleet, program);
        let services = format!(r#"services = {{ "providers.v1" = "http://{address}/" }}"#);
        workspace.write("cli.tfrc", format!("host \"registry.example.com\" {{\n{services}\n}}\n"));
        workspace
            .write("versions.tf", REQUIRED_PROVIDERS.replace("terraform.local/lastrites", "registry.example.com/acme"));
        workspace
    };
    for program in [Program::Terraform, Program::OpenTofu] {
        let workspace = workspace(program);
        workspace.ok("init").says("signed, key ID");
        workspace
            .apply(format!("{}resource \"lastrites_guard\" \"web\" {{ node = terraform_data.web.id }}", vm("web")));
        let host = workspace.host("web");
        workspace.ok("destroy -auto-approve");
        assert_eq!(host.ran(), ["stop"]);
    }

    bash(site, &format!("cd registry; sha256sum --check --strict {name}_SHA256SUMS; sed -i 1d {name}_SHA256SUMS"));
    workspace(Program::Terraform).run("init").exits(1).mentions("signature");
}

#[test]
fn the_registrys_documentation_has_a_page_for_each_type() {
    let fleet = Fleet::new(&[]);
    let schemas = Workspace::with_provider(&fleet, Program::Terraform).ok("providers schema -json").json();
    let schema = &schemas["provider_schemas"]["terraform.local/lastrites/lastrites"];
    let page = |name: String| fleet.site.read(dist().join(format!("provider/docs/{name}.md")));
    assert!(page("index".to_owned()).contains("`api_key`"));
    for (kind, directory) in [("resource_schemas", "resources"), ("data_source_schemas", "data-sources")] {
        for (name, schema) in schema[kind].as_object().unwrap() {
            let page = page(format!("{directory}/{}", name.trim_start_matches("lastrites_")));
            for attribute in schema["block"]["attributes"].as_object().unwrap().keys() {
                assert!(page.contains(&format!("`{attribute}`")), "{name} lacks {attribute}");
            }
        }
    }
}

#[test]
fn each_platform_has_its_own_programs() {
    let site = Site::new();
    for (platform, words) in [
        ("linux_amd64", ["x86-64", "static"]),
        ("linux_arm64", ["aarch64", "static"]),
        ("darwin_amd64", ["Mach-O", "x86_64"]),
        ("darwin_arm64", ["Mach-O", "arm64"]),
    ] {
        let script = format!(
            r#"mkdir {platform}; cd {platform}
            tar -x --strip-components 1 -f "$DIST/lastrites-client-$VERSION-{platform}.tar.gz"
            unzip -oq "$DIST/provider/terraform-provider-lastrites_${{VERSION}}_{platform}.zip"
            test -x terraform-provider-lastrites_v$VERSION
            file --brief lastrites terraform-provider-lastrites{{,_v$VERSION}}"#
        );
        let types = bash(&site, &script).stdout;
        assert!(types.lines().all(|line| words.iter().all(|word| line.contains(word))), "{types}");
    }
    bash(&site, "linux_amd64/lastrites terraform install --dir plugins; test -x plugins/*/*/*/$VERSION/linux_amd64/*");
}
