//! Tests of merging each kind of user data.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use crate::user_data::contents::{SIZE_LIMIT, TYPES};

const INSTALL_SCRIPT: &str = "#!/bin/sh\ntrue\n";
const CONFIG: &str = "#cloud-config\nruncmd:\n- echo größe\n";

fn merged(custom: impl AsRef<[u8]>) -> String {
    CustomUserData::parse(custom.as_ref())
        .unwrap()
        .merged_with(&Secret::new(INSTALL_SCRIPT.to_owned()))
        .expose()
        .clone()
}

/// Returns the type and the decoded content of each of the user's parts.
fn custom_parts(custom: impl AsRef<[u8]>) -> Vec<(String, String)> {
    let mut parts = Part::parse(&merged(custom)).leaves().unwrap();
    assert_eq!(parts.pop().unwrap().body, INSTALL_SCRIPT);
    let content = |part: &Part| match part.header("Content-Transfer-Encoding") {
        Some("base64") => String::from_utf8(STANDARD.decode(part.body.replace('\n', "")).unwrap()).unwrap(),
        _ => part.body.clone(),
    };
    parts.iter().map(|part| (part.media_type(), content(part))).collect()
}

fn parse_error(custom: impl AsRef<[u8]>) -> String {
    CustomUserData::parse(custom.as_ref()).err().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn each_kind_of_file_keeps_its_type_and_every_byte() {
    for (prefix, media_type) in TYPES {
        for rest in ["\nplain\n\n", "\nno last line break", "\ngröße ✓\n", "\na meant\r\nreturn\n"] {
            let custom = format!("{prefix}{rest}");
            assert_eq!(custom_parts(&custom), [(media_type.to_owned(), custom.clone())]);
            assert!(merged(&custom).is_ascii());
        }
    }
}

#[test]
fn a_file_saved_on_windows_or_gzipped_merges_like_the_plain_file() {
    let windows = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for custom in [windows.as_bytes(), &utf16, &gzip(CONFIG.as_bytes()), &gzip(&utf16)] {
        assert_eq!(merged(custom), merged(CONFIG));
    }
}

#[test]
fn nested_multiparts_keep_their_parts_their_order_and_their_headers() {
    let custom = format!(
        "From nobody\ncontent-type: Multipart/Mixed;\n\tBoundary=\"a;b\"\nMIME-Version: 1.0\n\npreamble\n\
         --a;b\nContent-Type: text/cloud-config\nMerge-Type: list(append)\nContent-Transfer-Encoding: 7bit\n\n{CONFIG}\n\
         --a;b \nContent-Type: multipart/mixed; boundary=in\n\n\
         --in\nContent-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n\nIyEvYmluL3No\n\
         --in\n\n#!/bin/sh\n--inside\n--in--\n--a;b--\nepilogue\n"
    );
    let expected = [("text/cloud-config", CONFIG), (SCRIPT, "#!/bin/sh"), ("text/plain", "#!/bin/sh\n--inside")];
    assert_eq!(custom_parts(&custom), expected.map(|(kind, content)| (kind.to_owned(), content.to_owned())));
    assert!(merged(&custom).contains("\nMerge-Type: list(append)\n") && !merged(&custom).contains("7bit"));
    assert_eq!(merged(custom.replace('\n', "\r\n")), merged(&custom));
}

#[test]
fn a_file_that_contains_the_default_boundary_is_not_split_at_it() {
    let custom = "#!/bin/sh\ncat <<END\n--=_lastrites_0000000\n--=_lastrites_0000001--\nEND\n";
    assert_eq!(custom_parts(custom), [(SCRIPT.to_owned(), custom.to_owned())]);
}

#[test]
fn the_first_boundary_that_the_file_does_not_contain_is_used() {
    let custom =
        (0..200_000).fold("#!/bin/sh\n".to_owned(), |text, number| text + &format!("=_lastrites_{number:07}\n"));
    assert!(merged(&custom).starts_with("Content-Type: multipart/mixed; boundary=\"=_lastrites_0200000\""));
}

#[test]
fn the_install_script_sorts_before_the_names_that_users_and_cloud_init_give() {
    assert!(["runcmd", "part-001", "00-app.sh", "-first", ".hidden", "_a"].iter().all(|name| SCRIPT_FILE_NAME < *name));
}

#[test]
fn what_cloud_init_would_not_run_is_refused() {
    let packed = gzip(CONFIG.as_bytes());
    for (custom, why) in [
        (&b" \n"[..], "empty"),
        (b"runcmd:\n- true\n", "must begin with"),
        (b"# cloud-config\n", "must begin with"),
        (b"\x7fELF\0", "not text"),
        (&packed[..packed.len() - 4], "damaged"),
        (&gzip(&vec![b'#'; SIZE_LIMIT + 1]), "4 MiB"),
        (b"Content-Type: multipart/mixed\n\n--a\n", "no boundary"),
        (b"Content-Type: multipart/mixed; boundary=a\n\n--b\n\n#!/bin/sh\n", "no part"),
        (format!("#!/bin/sh\n{HEADER_COMMENT}\n").as_bytes(), "already"),
    ] {
        assert!(parse_error(custom).contains(why), "{why}: {}", parse_error(custom));
    }
    let deep: String = (0..99).map(|n| format!("Content-Type: multipart/mixed; boundary={n}\n\n--{n}\n")).collect();
    assert!(parse_error(deep).contains("nested"));
}

#[test]
fn user_data_that_runs_too_early_or_disables_the_install_script_gives_a_warning() {
    let warnings = |custom: &str| CustomUserData::parse(custom.as_bytes()).unwrap().warnings().concat();
    assert!(warnings("Content-Type: text/x-shellscript-per-boot\n\n#!/bin/sh\n").contains("per-boot"));
    assert!(warnings("#cloud-config\ncloud_final_modules: [phone_home]\n").contains("will not install"));
    assert_eq!(warnings("#cloud-config\ncloud_final_modules: [scripts_user]\n"), "");
}

fn skips_install(custom: impl AsRef<[u8]>) -> bool {
    let warnings = CustomUserData::parse(custom.as_ref()).unwrap().warnings();
    assert!(warnings.iter().all(|warning| warning.contains("will not install")), "{warnings:?}");
    !warnings.is_empty()
}

/// Each of `parts` consists of headers, an empty line and a body.
fn multipart(parts: &[&str]) -> String {
    let parts: String = parts.iter().map(|part| format!("--a\n{part}\n")).collect();
    format!("Content-Type: multipart/mixed; boundary=a\nMIME-Version: 1.0\n\n{parts}--a--\n")
}

#[test]
fn the_final_modules_are_found_however_yaml_spells_them() {
    for config in [
        "cloud_final_modules:\n- MODULE\n",
        "\"cloud_final_modules\":\n- \"MODULE\"\n",
        "'cloud_final_modules' : [ [MODULE, always] ]",
        r#"{"hostname":"web","cloud_final_modules":[{"name":"MODULE"}]}"#,
        "---\n  hostname: web\n  cloud_final_modules:\n    - cc_MODULE.py\n...\n",
        "cloud_final_modules:\n# - scripts-user\n- MODULE # no scripts-user\nruncmd: [echo scripts-user]\n",
        "all: &all [MODULE]\ncloud_final_modules: *all\n",
        "base: &base {cloud_final_modules: [MODULE]}\n<<: *base\n",
        "cloud_final_modules: [scripts-user]\ncloud_final_modules: [MODULE]\n",
        "write_files:\n- {content: !!binary /w==, permissions: 0644, 1: .inf}\ncloud_final_modules: [MODULE]\n",
        "cloud_config_modules: [MODULE]\ncloud_final_modules:\n",
    ] {
        for (module, skips) in [("phone-home", true), ("scripts-user", false), ("scripts_user", false)] {
            assert_eq!(
                skips_install(format!("#cloud-config\n{}", config.replace("MODULE", module))),
                skips,
                "{config}"
            );
        }
    }
    for harmless in [
        "#cloud-config\n# cloud_final_modules: []\n",
        "#cloud-config\nwrite_files:\n- content: |\n    cloud_final_modules: []\n",
        "#cloud-config\ncloud_config_modules: [runcmd]\n",
        "#!/bin/sh\ncat <<END\ncloud_final_modules: []\nEND\n",
    ] {
        assert!(!skips_install(harmless), "{harmless}");
    }
}

#[test]
fn the_final_modules_are_found_in_each_kind_of_part() {
    for (module, skips) in [("phone-home", true), ("scripts-user", false)] {
        let config = format!("#cloud-config\ncloud_final_modules: [{module}]\n");
        let encoded = |media_type: &str, encoding: &str, body: String| {
            multipart(&[&format!("Content-Type: {media_type}\nContent-Transfer-Encoding: {encoding}\n\n{body}")])
        };
        for custom in [
            multipart(&[&format!("\n{config}")]),
            encoded(SCRIPT, "7bit", config.clone()),
            encoded("text/cloud-config", "base64", STANDARD.encode(&config["#cloud-config".len()..])),
            encoded("text/cloud-config", "Quoted-Printable", config.replace("_final_", "=5Ffi=\nnal_")),
            encoded("application/x-gzip", "base64", STANDARD.encode(gzip(config.as_bytes()))),
            format!("#cloud-config-archive\n- 7\n- {config:?}\n"),
            format!("#cloud-config-archive\n- type: text/cloud-config\n  content: {config:?}\n"),
            format!("## template: jinja\n{config}{{% if a %}}\nfqdn: {{{{ v1.x }}}}.test\n{{% endif %}}\n"),
            format!(
                "#cloud-config-jsonp\n[{{\"op\": \"add\", \"path\": \"/cloud_final_modules\", \"value\": [{module:?}]}}]"
            ),
        ] {
            assert_eq!(skips_install(&custom), skips, "{custom}");
        }
    }
}

#[test]
fn a_later_part_replaces_the_final_modules_unless_it_says_how_to_merge() {
    let part = |header: &str, more: &str, module: &str| {
        format!("Content-Type: text/cloud-config\n{header}\ncloud_final_modules: [{module}]\n{more}")
    };
    let (with, without) = (part("", "", "scripts-user"), part("", "", "phone-home"));
    assert!(skips_install(multipart(&[&with, &without])));
    assert!(!skips_install(multipart(&[&without, &with])));
    for (header, more) in [
        ("Merge-Type: list(append)+dict(recurse_array)+str()\n", ""),
        ("", "merge_how:\n- {name: list, settings: [append]}\n- {name: dict, settings: [no_replace, recurse_list]}"),
    ] {
        assert!(!skips_install(multipart(&[&with, &part(header, more, "phone-home")])));
        assert!(!skips_install(multipart(&[&without, &part(header, more, "scripts-user")])));
    }
    assert!(skips_install(multipart(&[&without, &part("", "merge_how: dict(no_replace)", "scripts-user")])));
}

#[test]
fn a_warning_about_invalid_yaml_names_the_line_and_quotes_no_content() {
    let custom =
        CustomUserData::parse(b"#cloud-config\ncloud_final_modules: [scripts-user]\npassword: s3cret: x\n").unwrap();
    let warnings = custom.warnings().concat();
    assert!(warnings.contains("line 3") && !warnings.contains("s3cret"), "{warnings}");
}
