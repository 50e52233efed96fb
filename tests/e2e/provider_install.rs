//! `lastrites terraform install`, as far as it can be tested without Terraform.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use lastrites_tests::{Cli, Finished, Site, cli_binary, text};

const PROGRAM: &str = "terraform-provider-lastrites";
const SOURCE: &str = "terraform.local/lastrites/lastrites";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const BLOCK: &str = "provider_installation {\n  direct {}\n}\n";

/// A site with the packages' layout: `lastrites` in `usr/bin`, and a small placeholder for the provider.
fn packaged() -> Site {
    let site = Site::new();
    site.write(format!("usr/lib/lastrites/{PROGRAM}"), "first build");
    fs::create_dir(site.path("usr/bin")).unwrap();
    // Copy with `cp`. If this process wrote the file, other threads' children could still have it open for writing.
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
fn install_copies_the_provider_from_next_to_the_cli_into_the_home_directory_without_a_controller() {
    let site = Site::new();
    let done = Cli::new(&site.host()).ok("terraform install").never_says("warning");
    assert!(done.stdout.starts_with("terraform {") && done.stdout.contains(&format!("source = \"{SOURCE}\"")));

    let path = installed(&site, "home/.terraform.d/plugins");
    assert!(fs::read(&path).unwrap() == fs::read(cli_binary().with_file_name(PROGRAM)).unwrap());
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o755);
    for dir in path.ancestors().skip(1).take(2) {
        assert_eq!(dir.read_dir().unwrap().count(), 1, "something was left in {}", dir.display());
    }
}

#[test]
fn the_same_build_is_unchanged_and_another_build_replaces_it_atomically_with_advice_on_the_lock_file() {
    let site = packaged();
    let path = installed(&site, "home/.terraform.d/plugins");
    let first = install(&site, &[], &["--json"]).exits(0).never_says("lock").json();
    assert_eq!((text(&first["result"]), PathBuf::from(text(&first["path"]))), ("added".into(), path.clone()));

    // This link stands for the file that a running Terraform still has open.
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
fn an_older_version_is_kept_for_the_configurations_that_lock_it() {
    let site = packaged();
    let old = installed(&site, "terraform.d/plugins").to_string_lossy().replace(VERSION, "0.0.1");
    site.write(&old, "old");
    install(&site, &[], &["--dir", "terraform.d/plugins"]).exits(0).says("init -upgrade").never_says("warning");
    assert_eq!([site.read(old), site.read(installed(&site, "terraform.d/plugins"))], ["old", "first build"]);
    assert!(!site.path("home/.terraform.d").exists());
}

#[test]
fn a_directory_that_init_would_not_search_causes_a_warning_with_the_fix() {
    let site = packaged();
    install(&site, &[], &["--dir", "elsewhere"]).exits(0).says("-plugin-dir=");

    for name in ["home/.terraformrc", "home/.tofurc", "home/.terraform.d/mirror.tfrc"] {
        let file = site.write(name, BLOCK);
        install(&site, &[], &[]).exits(0).mentions_all(&[
            "warning",
            name,
            "provider_installation",
            "filesystem_mirror",
        ]);
        // With this variable, Terraform reads no other configuration file.
        install(&site, &[("TF_CLI_CONFIG_FILE", &site.write("empty", ""))], &[]).exits(0).never_says("warning");
        fs::remove_file(file).unwrap();
    }

    let with = |config: &str| install(&site, &[("TF_CLI_CONFIG_FILE", &site.write("rc", config))], &[]).exits(0);
    with(BLOCK).mentions_all(&[&site.path("rc").display().to_string(), "provider_installation"]);
    with("# provider_installation {}").never_says("warning");
    let mirror = site.path("home/.terraform.d/plugins");
    with(&format!("provider_installation {{\n filesystem_mirror {{ path = {mirror:?} }}\n}}")).never_says("warning");
}

#[test]
fn install_does_not_create_the_directory_that_would_hide_opentofus_configuration() {
    let site = packaged();
    site.write("config/opentofu/credentials.tfrc.json", "{}");
    install(&site, &[("XDG_CONFIG_HOME", &site.path("config"))], &[]).exits(0).never_says("warning");
    assert_eq!(site.read(installed(&site, "home/.local/share/terraform/plugins")), "first build");
    assert!(!site.path("home/.terraform.d").exists());
}

#[test]
fn a_symlink_to_the_cli_finds_the_provider_next_to_the_real_file() {
    let site = packaged();
    site.write(format!("usr/bin/{PROGRAM}"), "beside");
    symlink(site.path("usr/bin/lastrites"), site.path("link")).unwrap();
    site.host().spawn(site.path("link"), ["terraform", "install"]).wait().exits(0);
    assert_eq!(site.read(installed(&site, "home/.terraform.d/plugins")), "beside");
}

#[test]
fn a_missing_home_directory_or_provider_is_an_error_with_a_hint() {
    let site = packaged();
    install(&site, &[("HOME", Path::new(""))], &[]).exits(2).says("HOME").says("--dir");
    install(&site, &[], &["--dir", ""]).exits(2);
    site.write("file", "kept");
    install(&site, &[], &["--dir", "file"]).exits(2).mentions_all(&["file", "Not a directory"]);
    assert_eq!(site.read("file"), "kept");

    fs::remove_file(site.path(format!("usr/lib/lastrites/{PROGRAM}"))).unwrap();
    install(&site, &[], &[]).exits(2).says("lastrites-terraform");
    assert!(!site.path("home/.terraform.d").exists());
}
