//! However the programs reach a machine, they run `lastrites demo` and install the provider there, away
//! from the checkout.

use lastrites_tests::{Site, example, text, workspace};

use super::dist::{bash, built_programs, finish, slow};

#[track_caller]
fn assert_works(site: &Site, program: &str) {
    // So that no agent is found but the one that came with it.
    let host = site.host().env("PATH", "/usr/bin:/bin");
    let demo = host.spawn(site.path(program), ["demo", "--json"]).wait().exits(0).json();
    assert_eq!(demo["teardown"][0]["run"]["state"], "succeeded");

    let installed = host.spawn(site.path(program), ["terraform", "install", "--json"]).wait().exits(0).json();
    // Started by anything but Terraform, it says what it is.
    host.spawn(text(&installed["path"]), [""; 0]).wait().says("lastrites terraform install");
}

#[test]
fn the_tarball_runs_the_demo_and_has_both_agents_beside_the_controller() {
    let site = Site::new();
    let script = r#"tar --extract --strip-components 1 --file "$DIST/lastrites-$VERSION-x86_64-linux.tar.gz"
        for agent in lastrites-agent-{x86_64,aarch64}; do cmp "$agent" "$DIST/$agent"; done"#;
    bash(&site, script).exits(0);
    assert_works(&site, "lastrites");
}

#[test]
fn the_controllers_package_runs_the_demo_without_the_agents_package() {
    let site = Site::new();
    bash(&site, r#"dpkg-deb --extract "$DIST/lastrites_${VERSION}_amd64.deb" root"#).exits(0);
    assert_works(&site, "root/usr/bin/lastrites");
}

/// This installs the last commit, not the working tree. It is a debug build, so that it can use the
/// dependencies that were compiled for the tests.
#[test]
fn cargo_install_from_git_gives_programs_that_run_the_demo() {
    let site = Site::new();
    let mut cargo = slow("sh");
    let line = example("first-use", "cargo install").trim_end().to_owned() + r#" --debug --root "$0" "$@""#;
    cargo.args(["-c", &line]).arg(site.path("installed"));
    // Only the build folder is shared, or the programs that other tests are running would be replaced.
    cargo.env("CARGO_BUILD_BUILD_DIR", built_programs().parent().unwrap());
    // There, Cargo would reuse our crates as it built them from an earlier commit. All of them depend on this
    // one, so a profile that differs with the commit has them built anew.
    let commit = bash(&site, &format!("git -C {:?} rev-parse HEAD", workspace())).exits(0).stdout;
    let units = u32::from_str_radix(&commit[..6], 16).unwrap() + 1;
    cargo.arg(format!("--config=profile.dev.package.lastrites-protocol.codegen-units={units}"));
    finish(cargo.arg("--target-dir").arg(site.path("target")).current_dir(workspace())).unwrap();
    assert_works(&site, "installed/bin/lastrites");
}
