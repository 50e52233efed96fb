//! With every installation method, `lastrites demo` and the provider's installation work outside the checkout.

use lastrites_tests::{Site, example, text, workspace};

use super::dist::{bash, build_command, built_programs, run_to_end};

#[track_caller]
fn assert_works(site: &Site, program: &str) {
    // With this PATH, the program can find only the agent that was installed with it.
    let host = site.host().env("PATH", "/usr/bin:/bin");
    let demo = host.spawn(site.path(program), ["demo", "--json"]).wait().exits(0).json();
    assert_eq!(demo["teardown"][0]["run"]["state"], "succeeded");

    let installed = host.spawn(site.path(program), ["terraform", "install", "--json"]).wait().exits(0).json();
    // When it is not started by Terraform, the provider prints how to install it.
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
    let mut cargo = build_command("sh");
    let line = example("tutorial", "cargo install").trim_end().to_owned() + r#" --debug --root "$0" "$@""#;
    cargo.args(["-c", &line]).arg(site.path("installed"));
    // Share only the build directory. Sharing the target directory would replace programs that other tests run.
    cargo.env("CARGO_BUILD_BUILD_DIR", built_programs().parent().unwrap());
    // In the shared directory, Cargo would reuse our crates from an earlier commit. They all depend on the protocol
    // crate, so a profile setting that changes with the commit forces a rebuild.
    let commit = bash(&site, &format!("git -C {:?} rev-parse HEAD", workspace())).exits(0).stdout;
    let units = u32::from_str_radix(&commit[..6], 16).unwrap() + 1;
    cargo.arg(format!("--config=profile.dev.package.lastrites-protocol.codegen-units={units}"));
    run_to_end(cargo.arg("--target-dir").arg(site.path("target")).current_dir(workspace())).unwrap();
    assert_works(&site, "installed/bin/lastrites");
}
