//! The files, dependencies and maintainer scripts of the debs and rpms.

use std::fs;

use lastrites_tests::Site;

use super::dist::{bash, build_command, built_programs, dist, run_to_end};
use lastrites_tests::workspace;

const AGENT_FILES: &str = "
drwx------ /var/lib/lastrites
drwxr-xr-x /etc/lastrites
-rwxr-xr-x /usr/bin/lastrites-agent
-rw-r--r-- /usr/lib/systemd/system/lastrites-agent.service
-rw-r--r-- /usr/lib/systemd/system/lastrites-shutdown.service
-rw-r--r-- /usr/lib/systemd/system/lastrites-shutdown.service.d/lastrites-shutdown.conf
-rw-r--r-- /usr/lib/systemd/system/mount.d/lastrites-shutdown.conf
-rw-r--r-- /usr/lib/systemd/system/service.d/lastrites-shutdown.conf
-rw-r--r-- /usr/share/bash-completion/completions/lastrites-agent
-rw-r--r-- /usr/share/fish/vendor_completions.d/lastrites-agent.fish
-rw-r--r-- /usr/share/man/man1/lastrites-agent.1.gz
-rw-r--r-- /usr/share/man/man1/lastrites-agent-install.1.gz";

const CONTROLLER_FILES: &str = "
-rw-r--r-- /etc/lastrites/controller.env
-rwxr-xr-x /usr/bin/lastrites
-rwxr-xr-x /usr/lib/lastrites/lastrites-agent-aarch64
-rwxr-xr-x /usr/lib/lastrites/lastrites-agent-x86_64
-rwxr-xr-x /usr/lib/lastrites/terraform-provider-lastrites
-rw-r--r-- /usr/lib/systemd/system/lastrites.service
-rw-r--r-- /usr/share/bash-completion/completions/lastrites
-rw-r--r-- /usr/share/fish/vendor_completions.d/lastrites.fish
-rw-r--r-- /usr/share/man/man1/lastrites.1.gz
-rw-r--r-- /usr/share/man/man1/lastrites-token-create.1.gz";

/// Each package's name, its architecture as dpkg and as rpm call it, and some of its files.
const PACKAGES: [(&str, &str, &str, &str); 3] = [
    ("lastrites", "amd64", "x86_64", CONTROLLER_FILES),
    ("lastrites-agent", "amd64", "x86_64", AGENT_FILES),
    ("lastrites-agent", "arm64", "aarch64", AGENT_FILES),
];

#[track_caller]
fn output(script: &str) -> String {
    bash(&Site::new(), script).exits(0).stdout
}

#[track_caller]
fn query_rpm(name: &str, arch: &str, query: &str) -> String {
    output(&format!(r#"rpm --dbpath "$PWD/db" --query {query} --package "$DIST/{name}-$VERSION-1.{arch}.rpm""#))
}

#[track_caller]
fn assert_has_lines(text: &str, expected: &str) {
    for line in expected.trim().lines() {
        assert!(text.lines().any(|found| found == line), "there is no line {line:?} in:\n{text}");
    }
}

#[test]
fn the_checksums_are_right_and_cover_every_file() {
    let checked = output(r#"cd "$DIST"; sha256sum --check --strict SHA256SUMS"#);
    // Two agents, and three packages in three formats.
    assert_eq!(checked.lines().count(), 11);
    assert_eq!(dist().read_dir().unwrap().count(), 12);
}

#[test]
fn the_debs_pass_lintian_without_errors() {
    for (name, arch, ..) in PACKAGES {
        output(&format!(r#"lintian --fail-on error "$DIST/{name}_${{VERSION}}_{arch}.deb""#));
    }
}

#[test]
fn debs_and_rpms_put_each_file_in_its_place_with_its_mode() {
    for (name, deb_arch, rpm_arch, files) in PACKAGES {
        let list = r#"awk '$2 == "root/root" { sub(/^\./, "", $6); sub(/\/$/, "", $6); print $1, $6 }'"#;
        let deb = output(&format!(r#"dpkg-deb --contents "$DIST/{name}_${{VERSION}}_{deb_arch}.deb" | {list}"#));
        assert_has_lines(&deb, &format!("{files}\n-rw-r--r-- /usr/share/zsh/vendor-completions/_{name}"));

        let rpm = query_rpm(name, rpm_arch, r"--queryformat '[%{FILEMODES:perms} %{FILENAMES}\n]'");
        assert_has_lines(&rpm, &format!("{files}\n-rw-r--r-- /usr/share/zsh/site-functions/_{name}"));
    }
}

#[test]
fn each_agent_package_contains_the_binary_of_its_architecture() {
    for (deb_arch, arch) in [("amd64", "x86_64"), ("arm64", "aarch64")] {
        let agent = format!(r#""$DIST/lastrites-agent-{arch}""#);
        output(&format!(
            r#"dpkg-deb --extract "$DIST/lastrites-agent_${{VERSION}}_{deb_arch}.deb" deb
            cmp deb/usr/bin/lastrites-agent {agent}
            tar --extract --strip-components 1 --file "$DIST/lastrites-agent-$VERSION-{arch}-linux.tar.gz"
            cmp lastrites-agent {agent}"#
        ));
        let digest = output(&format!("sha256sum <{agent} | cut --characters -64"));
        let digests = query_rpm("lastrites-agent", arch, r"--queryformat '[%{FILEDIGESTS} %{FILENAMES}\n]'");
        assert_has_lines(&digests, &format!("{} /usr/bin/lastrites-agent", digest.trim()));
    }
}

#[test]
fn only_the_controller_needs_a_c_library_and_its_settings_are_kept() {
    let depends = |name| output(&format!(r#"dpkg-deb --field "$DIST/{name}_${{VERSION}}_amd64.deb" Depends"#));
    assert!(depends("lastrites").contains("libc6 (>= 2."));
    assert_eq!(depends("lastrites-agent"), "systemd\n");
    assert!(query_rpm("lastrites", "x86_64", "--requires").contains("libc.so.6(GLIBC_2."));
    assert!(!query_rpm("lastrites-agent", "x86_64", "--requires").contains("libc"));

    let settings = "/etc/lastrites/controller.env\n";
    assert_eq!(output(r#"dpkg-deb --info "$DIST/lastrites_${VERSION}_amd64.deb" conffiles"#), settings);
    assert_eq!(query_rpm("lastrites", "x86_64", "--configfiles"), settings);
}

#[test]
fn an_rpm_runs_the_same_hooks_as_the_deb_and_never_purges() {
    for (name, deb_arch, rpm_arch, _) in PACKAGES {
        let hook = |hook| {
            let text = fs::read_to_string(workspace().join(format!("packaging/{name}/{hook}.sh"))).unwrap();
            text.split_once('\n').expect("the first line is for shellcheck").1.trim().to_owned()
        };
        for (name_of_hook, deb_script, rpm_script) in [("setup", "postinst", "POSTIN"), ("stop", "prerm", "PREUN")] {
            let deb = output(&format!(r#"dpkg-deb --info "$DIST/{name}_${{VERSION}}_{deb_arch}.deb" {deb_script}"#));
            let rpm = query_rpm(name, rpm_arch, &format!("--queryformat '%{{{rpm_script}}}'"));
            assert!(deb.contains(&hook(name_of_hook)) && rpm.contains(&hook(name_of_hook)), "{deb}\n{rpm}");

            let site = Site::new();
            site.write("script", rpm);
            // A hook does not have to use every variable that is set for it.
            bash(&site, "shellcheck --shell sh --exclude SC2034 script").exits(0);
        }
        assert!(!query_rpm(name, rpm_arch, "--scripts").contains("rm -rf"));
    }
}

#[test]
fn man_pages_and_completions_have_the_public_commands_only_and_licences_are_there() {
    let site = Site::new();
    bash(&site, r#"tar --extract --strip-components 1 --file "$DIST/lastrites-$VERSION-x86_64-linux.tar.gz""#).exits(0);
    for file in ["man/lastrites-agent.1", "completions/lastrites-agent.bash", "completions/_lastrites-agent"] {
        assert!(site.read(file).contains("uninstall") && !site.read(file).contains("supervise"), "{file}");
    }
    assert!(site.read("man/lastrites-teardown.1").contains(r"\-\-if\-unreachable"));
    assert!(site.read("completions/lastrites.fish").contains("if-unreachable"));
    let notices = site.read("LICENSE-THIRD-PARTY");
    assert!(["russh v", "tonic v", "Redistribution and use"].iter().all(|text| notices.contains(text)));
}

#[test]
fn another_version_makes_an_upgrade_and_its_pre_release_comes_before_it() {
    let site = Site::new();
    let given = site.path("given");
    fs::create_dir(&given).unwrap();
    let programs =
        ["lastrites", "terraform-provider-lastrites", "agent-manual"].map(|name| built_programs().join(name));
    for file in programs.into_iter().chain([dist().join("lastrites-agent-x86_64")]) {
        std::os::unix::fs::symlink(&file, given.join(file.file_name().unwrap())).unwrap();
    }
    let mut build = build_command(workspace().join("packaging/build"));
    build.args(["--arch", "x86_64", "--version", "999.0.0-rc.1", "--binaries", "given", "--out", "out", "debs"]);
    run_to_end(build.current_dir(site.dir())).unwrap();

    let script = r#"new=$(dpkg-deb --field out/lastrites-agent_*.deb Version)
        dpkg --compare-versions "$VERSION" lt "$new"
        dpkg --compare-versions "$new" lt 999.0.0"#;
    bash(&site, script).exits(0);
}
