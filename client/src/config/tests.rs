//! Tests of how the file and the environment are combined and validated.

use std::fs;

use tempfile::TempDir;

use super::*;

const KEY: &str = "lrk_0123456789abcdef0123456789abcdef";

/// Creates a home directory that contains these files.
fn home(files: &[(&str, &str)]) -> TempDir {
    let home = TempDir::new().unwrap();
    for (path, text) in files {
        let path = home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    home
}

/// `~` in a value stands for the home directory.
fn load(home: &TempDir, variables: &[(&str, &str)]) -> Result<Config, Problem> {
    Layer::from_environment(&|wanted| {
        let (_, value) = variables.iter().chain(&[("HOME", "~")]).find(|(name, _)| *name == wanted)?;
        Some(value.replace('~', home.path().to_str().unwrap()).into())
    })?
    .check(&|_| None)
}

fn file(host: &str) -> String {
    format!("url = \"https://{host}:7422/\"\napi_key = \"{KEY}\"\n")
}

fn certificate() -> String {
    rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem()
}

#[test]
fn there_is_no_default_address() {
    let problem = load(&home(&[]), &[(API_KEY, KEY)]).unwrap_err();
    assert_eq!(problem.exit_code, 2);
    assert!(problem.hint.unwrap().contains(URL));
}

#[test]
fn the_named_file_overrides_the_default_file_and_a_variable_overrides_both() {
    let (own, xdg, named) = (file("own"), file("xdg"), file("named"));
    let home =
        home(&[(".config/lastrites/config.toml", &own), ("xdg/lastrites/config.toml", &xdg), ("a.toml", &named)]);
    let url = |variables| load(&home, variables).unwrap().url;
    assert_eq!(url(&[]), "https://own:7422");
    assert_eq!(url(&[("XDG_CONFIG_HOME", "~/xdg")]), "https://xdg:7422");
    assert_eq!(url(&[(CONFIG, "~/a.toml")]), "https://named:7422");
    assert_eq!(url(&[(CONFIG, "~/a.toml"), (URL, "https://variable")]), "https://variable");
    let overridden = load(&home, &[(API_KEY, "other\n")]).unwrap().credential;
    assert!(matches!(overridden, Credential::ApiKey(key) if key.expose() == "other"));
}

#[test]
fn an_empty_or_wrong_variable_never_falls_back_to_the_default_file() {
    let home = home(&[(".config/lastrites/config.toml", &file("production"))]);
    for variable in [(CONFIG, ""), (URL, ""), (CONFIG, "~/missing.toml")] {
        assert!(load(&home, &[variable]).is_err(), "{variable:?}");
    }
}

#[test]
fn a_ca_file_is_found_beside_the_configuration_unless_a_variable_names_another() {
    let (text, one, two) = (file("a") + "ca_file = 'ca.pem'", certificate(), certificate() + &certificate());
    let home = home(&[("etc/a.toml", &text), ("etc/ca.pem", &one), ("two.pem", &two), ("b.toml", &text)]);
    let count = |variables| load(&home, variables).map(|config| config.ca.unwrap().len());
    assert_eq!(count(&[(CONFIG, "~/etc/a.toml")]), Ok(1));
    assert_eq!(count(&[(CONFIG, "~/b.toml"), (CA_FILE, "~/two.pem")]), Ok(2));
    assert!(count(&[(CONFIG, "~/b.toml")]).unwrap_err().message.contains("ca.pem"));
    assert!(count(&[(CONFIG, "~/b.toml"), (CA_FILE, "~/b.toml")]).unwrap_err().message.contains("no certificate"));
}

#[test]
fn a_file_saved_on_windows_is_read() {
    let text = format!("\u{feff}{}ca_pem = '''\n{}'''\n", file("a"), certificate()).replace('\n', "\r\n");
    assert!(load(&home(&[("a.toml", &text)]), &[(CONFIG, "~/a.toml")]).unwrap().ca.is_some());
}

#[test]
fn an_error_names_its_line_and_never_quotes_the_api_key() {
    let lines = ["api_key = KEY", "api_key = \"KEY", "KEY", "KEY = 'x'", "apikey = 'KEY'", "api_key = ['KEY']"];
    for line in lines {
        let text = format!("url = 'https://a'\n{}\n", line.replace("KEY", KEY));
        let problem = load(&home(&[("a.toml", &text)]), &[(CONFIG, "~/a.toml")]).unwrap_err().to_string();
        assert!(problem.contains("a.toml:2: ") && !problem.contains("0123"), "{problem}");
    }
}

#[test]
fn only_a_plain_https_address_is_accepted() {
    for url in ["http://a", "a:7422", "https://", "https://user:secret@a", "https://a/?secret"] {
        let problem = load(&home(&[]), &[(URL, url), (API_KEY, KEY)]).unwrap_err().message;
        assert!(problem.starts_with(URL) && !problem.contains("secret"), "{problem}");
    }
}

#[test]
fn an_endless_file_is_refused() {
    assert!(load(&home(&[]), &[(CONFIG, "/dev/zero")]).unwrap_err().message.contains("1 MiB"));
}
