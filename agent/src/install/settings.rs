//! Reads and updates `agent.env`, the units' environment file. It passes the settings of `install` to every later
//! start.

use lastrites_protocol::metadata::{METADATA_URL_VARIABLE, NOTICES_VARIABLE};
use lastrites_protocol::upgrade::RELEASE_KEY_VARIABLE;

use super::InstallOptions;
use crate::Error;

pub const NAME_VARIABLE: &str = "LASTRITES_AGENT_NAME";
pub const INSTANCE_ID_VARIABLE: &str = "LASTRITES_AGENT_INSTANCE_ID";
pub const SIGNERS_VARIABLE: &str = "LASTRITES_AGENT_TRUSTED_SIGNERS";
const PROXY_VARIABLES: [&str; 2] = ["HTTPS_PROXY", "NO_PROXY"];

/// Returns the file's new text. Lines that set other variables belong to the operator, and are kept.
pub(super) fn updated(
    old: &str,
    options: &InstallOptions,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<String, Error> {
    let non_empty = |name: &str| env(name).filter(|value| !value.is_empty());
    let proxies = PROXY_VARIABLES.map(|name| (name, non_empty(name).or_else(|| non_empty(&name.to_lowercase()))));
    let given = [
        (NAME_VARIABLE, options.name.clone()),
        (INSTANCE_ID_VARIABLE, options.instance_id.clone()),
        (SIGNERS_VARIABLE, options.trusted_signers.as_ref().map(|_| super::SIGNERS_FILE.to_owned())),
        (RELEASE_KEY_VARIABLE, options.release_keys.as_ref().map(ToString::to_string)),
        (NOTICES_VARIABLE, options.notices.map(|from| from.to_string())),
        (METADATA_URL_VARIABLE, options.metadata_url.as_ref().map(ToString::to_string)),
    ];

    let mut lines: Vec<String> = old.lines().map(str::to_owned).collect();
    for (name, value) in given.into_iter().chain(proxies).filter_map(|(name, value)| Some((name, value?))) {
        if value.contains(char::is_control) {
            return Err(Error::InvalidSetting(format!(
                "{name} contains a control character, which systemd does not accept: remove it"
            )));
        }
        let line = format!("{name}=\"{}\"", escape(&value));
        match lines.iter().rposition(|old| old.split_once('=').is_some_and(|(key, _)| key.trim() == name)) {
            Some(at) => lines[at] = line,
            None => lines.push(line),
        }
    }
    Ok(lines.into_iter().map(|line| line + "\n").collect())
}

/// The instance id that the file gives to the units, if any.
pub(super) fn instance_id(text: &str) -> Option<String> {
    let mut settings = text.lines().rev().filter_map(|line| line.split_once('='));
    let value = settings.find(|(key, _)| key.trim() == INSTANCE_ID_VARIABLE)?.1.trim();
    let strip_quotes = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let value = strip_quotes('\'').map_or_else(|| unescape(strip_quotes('"').unwrap_or(value)), str::to_owned);
    Some(value).filter(|value| !value.is_empty())
}

fn unescape(value: &str) -> String {
    let mut rest = value.chars();
    std::iter::from_fn(|| rest.next().and_then(|c| if c == '\\' { rest.next() } else { Some(c) })).collect()
}

/// Escapes a value for use inside double quotes, where systemd reads escapes as a shell does.
fn escape(value: &str) -> String {
    value.chars().flat_map(|c| "\"\\`$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_install_changes_only_the_given_settings() {
        let old = "# ours\nLASTRITES_AGENT_INSTANCE_ID=\"i-1\"\nHTTPS_PROXY=http://old:3128\n";
        let options = InstallOptions { name: Some("web \"$1\"".into()), ..Default::default() };
        let env = |name: &str| (name == "https_proxy").then(|| "http://new:3128".to_owned());
        let new = updated(old, &options, &env).unwrap();
        let expected = r#"# ours
LASTRITES_AGENT_INSTANCE_ID="i-1"
HTTPS_PROXY="http://new:3128"
LASTRITES_AGENT_NAME="web \"\$1\""
"#;
        assert_eq!(new, expected);
        assert_eq!(updated(&new, &options, &|_| None).unwrap(), expected);
    }

    #[test]
    fn an_instance_id_is_read_back_however_it_was_quoted() {
        let options = InstallOptions { instance_id: Some(r#"i-"$1\"#.into()), ..Default::default() };
        assert_eq!(instance_id(&updated("", &options, &|_| None).unwrap()), options.instance_id);
        for value in ["i-1", " 'i-1' ", "\"i-1\""] {
            let text =
                format!("{INSTANCE_ID_VARIABLE}=old\n{INSTANCE_ID_VARIABLE}={value}\n#{INSTANCE_ID_VARIABLE}=x\n");
            assert_eq!(instance_id(&text).as_deref(), Some("i-1"));
        }
    }

    #[test]
    fn a_name_cannot_add_a_line() {
        let options = InstallOptions { name: Some("web\nLD_PRELOAD=x".into()), ..Default::default() };
        assert!(updated("", &options, &|_| None).is_err());
    }
}
