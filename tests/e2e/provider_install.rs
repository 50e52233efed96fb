//! `lastrites terraform install`, as far as it shows without Terraform.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use lastrites_tests::{Cli, Finished, Site, cli_binary, text};

const PROGRAM: &str = "terraform-provider-lastrites";
const SOURCE: &str = "terraform.local/lastrites/lastrites";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const BLOCK: &str = "provider_installation {\n  direct {}\n}\n";

/// A site with `lastrites` in `usr/bin`, and a small file for the provider where the packages have it.
fn packaged() -> Site {
    let site = Site::new();
    site.write(format!("usr/lib/lastrites/{PROGRAM}"), "first build");
    fs::create_dir(site.path("usr/bin")).unwrap();
    // Not by this process, whose other threads' children would hold the copy open for writing.
    site.copy(cli_binary(), "usr/bin/lastrites");
    site
}

fn install(site: &Site, environment: &[(&str, &Path)], flags: &[&str]) -> Finished {
    let host = environment.iter().fold(site.host(), |host, (name, value)| host.env(name, value));
    host.spawn(site.path("usr/bin/lastrites"), ["terraform", "install"].iter().chain(flags)).wait()
}

fn installed(site: &Site, mirror: &str) -> PathBuf {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    site.path(format!("{mirror}/{SOURCE}/{VERSION}/linux_{arch}/{PROGRAM}_v{VERSION}"))
}

#[test]
fn it_copies_the_provider_from_beside_itself_into_the_home_folder_with_no_controller() {
    let site = Site::new();
    let done = Cli::new(&site.host()).ok("terraform install").never_says("warning");
    assert!(done.stdout.starts_with("terraform {") && done.stdout.contains(&format!("source = \"{SOURCE}\"")));

    let path = installed(&site, "home/.terraform.d/plugins");
    assert!(fs::read(&path).unwrap() == fs::read(cli_binary().with_file_name(PROGRAM)).unwrap());
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o755);
    for folder in path.ancestors().skip(1).take(2) {
        assert_eq!(folder.read_dir().unwrap().count(), 1, "something was left in {}", folder.display());
    }
}

#[test]
fn the_same_build_is_left_alone_and_another_replaces_it_whole_with_advice_on_the_lock_file() {
    let site = packaged();
    let path = installed(&site, "home/.terraform.d/plugins");
    let first = install(&site, &[], &["--json"]).exits(0).never_says("lock").json();
    assert_eq!((text(&first["result"]), PathBuf::from(text(&first["path"]))), ("added".into(), path.clone()));

    // What a running Terraform would still have open.
    fs::hard_link(&path, site.path("running")).unwrap();
    assert_eq!(install(&site, &[], &["--json"]).exits(0).never_says("lock").json()["result"], "unchanged");
    assert_eq!(path.metadata().unwrap().nlink(), 2);

    site.write(format!("usr/lib/lastrites/{PROGRAM}"), "second build");
    install(&site, &[], &[]).exits(0).says("terraform providers lock -fs-mirror=");
    assert_eq!([site.read(&path), site.read("running")], ["second build", "first build"]);

    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    install(&site, &[], &[]).exits(0).never_says("lock");
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o755);
}

#[test]
fn an_older_version_stays_for_the_configurations_that_have_locked_it() {
    let site = packaged();
    let old = installed(&site, "terraform.d/plugins").to_string_lossy().replace(VERSION, "0.0.1");
    site.write(&old, "old");
    install(&site, &[], &["--dir", "terraform.d/plugins"]).exits(0).says("init -upgrade").never_says("warning");
    assert_eq!([site.read(old), site.read(installed(&site, "terraform.d/plugins"))], ["old", "first build"]);
    assert!(!site.path("home/.terraform.d").exists());
}

#[test]
fn a_folder_that_init_would_not_search_gets_a_warning_with_the_remedy() {
    let site = packaged();
    install(&site, &[], &["--dir", "elsewhere"]).exits(0).says("-plugin-dir=");

    for name in ["home/.terraformrc", "home/.tofurc", "home/.terraform.d/mirror.tfrc"] {
        let file = site.write(name, BLOCK);
        install(&site, &[], &[])
            .exits(0)
            .says(&format!("{name} has a provider_installation"))
            .says("filesystem_mirror");
        // The variable's file is then the only one that is read.
        install(&site, &[("TF_CLI_CONFIG_FILE", &site.write("empty", ""))], &[]).exits(0).never_says("warning");
        fs::remove_file(file).unwrap();
    }

    let with = |config: &str| install(&site, &[("TF_CLI_CONFIG_FILE", &site.write("rc", config))], &[]).exits(0);
    with(BLOCK).says("rc has a provider_installation");
    with("# provider_installation {}").never_says("warning");
    let mirror = site.path("home/.terraform.d/plugins");
    with(&format!("provider_installation {{\n filesystem_mirror {{ path = {mirror:?} }}\n}}")).never_says("warning");
}

#[test]
fn it_does_not_make_the_folder_that_would_hide_opentofus_own() {
    let site = packaged();
    site.write("config/opentofu/credentials.tfrc.json", "{}");
    install(&site, &[("XDG_CONFIG_HOME", &site.path("config"))], &[]).exits(0).never_says("warning");
    assert_eq!(site.read(installed(&site, "home/.local/share/terraform/plugins")), "first build");
    assert!(!site.path("home/.terraform.d").exists());
}

#[test]
fn a_link_to_the_program_finds_the_provider_beside_the_program_itself() {
    let site = packaged();
    site.write(format!("usr/bin/{PROGRAM}"), "beside");
    symlink(site.path("usr/bin/lastrites"), site.path("link")).unwrap();
    site.host().spawn(site.path("link"), ["terraform", "install"]).wait().exits(0);
    assert_eq!(site.read(installed(&site, "home/.terraform.d/plugins")), "beside");
}

#[test]
fn no_home_no_folder_and_no_provider_are_errors_that_say_what_to_try() {
    let site = packaged();
    install(&site, &[("HOME", Path::new(""))], &[]).exits(2).says("HOME is not set").says("--dir");
    install(&site, &[], &["--dir", ""]).exits(2);
    site.write("file", "kept");
    install(&site, &[], &["--dir", "file"]).exits(2).says("cannot install the provider in file");
    assert_eq!(site.read("file"), "kept");

    fs::remove_file(site.path(format!("usr/lib/lastrites/{PROGRAM}"))).unwrap();
    install(&site, &[], &[]).exits(2).says("lastrites-terraform");
    assert!(!site.path("home/.terraform.d").exists());
}
