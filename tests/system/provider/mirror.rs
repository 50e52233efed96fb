//! `init` from the controller, and a move to another source address.

use lastrites_tests::{Fleet, Program, REQUIRED_PROVIDERS, Workspace, example, step};

use super::stack::{DESTROY, guarded, plans_nothing, succeeds};

const LOCAL: &str = "terraform.local/lastrites/lastrites";
const OTHER: &str = "registry.example.com/acme/lastrites";

fn installs_and_moves(program: Program) {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = Workspace::new(&fleet, program).env("SSL_CERT_FILE", fleet.controller.data_dir.join("ca.pem"));
    let config = example("distribution", "network_mirror")
        .replace("https://lastrites.example.com", &fleet.controller.url())
        .replace(&format!("{LOCAL:?}"), &format!("{LOCAL:?}, {OTHER:?}"));
    workspace.write("cli.tfrc", config);
    workspace.write("versions.tf", REQUIRED_PROVIDERS);
    // The first request compresses the provider. Without optimization, that can exceed Terraform's timeout of 10 s.
    let listing = format!("{}/v1/providers/{LOCAL}/{}.json", fleet.controller.url(), env!("CARGO_PKG_VERSION"));
    workspace.cli.host.spawn("curl", ["--fail", "--insecure", &listing]).wait().exits(0);
    workspace.ok("init").says("verified checksum");
    workspace.apply(guarded(""));
    let host = workspace.host("web");

    workspace.write("versions.tf", REQUIRED_PROVIDERS.replace(LOCAL, OTHER));
    let lines =
        example("distribution", "replace-provider").replace("replace-provider", "replace-provider -auto-approve");
    workspace.cli.sh(&format!("terraform() {{ {:?} \"$@\"; }}\n{lines}", program.path())).exits(0);
    assert!(!workspace.read("terraform.tfstate").contains(LOCAL));
    plans_nothing(&workspace);
    assert!(host.ran().is_empty());

    succeeds(&workspace, DESTROY);
    assert_eq!(host.ran(), ["stop"]);
}

#[test]
fn terraform_installs_the_provider_from_the_controller_under_any_address() {
    installs_and_moves(Program::Terraform);
}

#[test]
fn opentofu_installs_the_provider_from_the_controller_under_any_address() {
    installs_and_moves(Program::OpenTofu);
}
