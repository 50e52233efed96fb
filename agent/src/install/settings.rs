//! The units' environment file, which carries what `install` was told over to every later start.

use super::Request;
use crate::Error;

pub const NAME_VARIABLE: &str = "LASTRITES_AGENT_NAME";
pub const INSTANCE_ID_VARIABLE: &str = "LASTRITES_AGENT_INSTANCE_ID";
pub const SIGNERS_VARIABLE: &str = "LASTRITES_AGENT_TRUSTED_SIGNERS";
const PROXY_VARIABLES: [&str; 2] = ["HTTPS_PROXY", "NO_PROXY"];

/// The file's new text. Lines that set anything else are the operator's, and stay.
pub(super) fn updated(old: &str, request: &Request, env: &dyn Fn(&str) -> Option<String>) -> Result<String, Error> {
    let set = |name: &str| env(name).filter(|value| !value.is_empty());
    let proxies = PROXY_VARIABLES.map(|name| (name, set(name).or_else(|| set(&name.to_lowercase()))));
    let given = [
        (NAME_VARIABLE, request.name.clone()),
        (INSTANCE_ID_VARIABLE, request.instance_id.clone()),
        (SIGNERS_VARIABLE, request.trusted_signers.as_ref().map(|_| super::SIGNERS_FILE.to_owned())),
    ];

    let mut lines: Vec<String> = old.lines().map(str::to_owned).collect();
    for (name, value) in given.into_iter().chain(proxies).filter_map(|(name, value)| Some((name, value?))) {
        if value.contains(char::is_control) {
            return Err(Error::Introduction(format!("{name} would hold a control character, which a unit cannot")));
        }
        let line = format!("{name}=\"{}\"", quoted(&value));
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
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let value = within('\'').map_or_else(|| unquoted(within('"').unwrap_or(value)), str::to_owned);
    Some(value).filter(|value| !value.is_empty())
}

fn unquoted(value: &str) -> String {
    let mut rest = value.chars();
    std::iter::from_fn(|| rest.next().and_then(|c| if c == '\\' { rest.next() } else { Some(c) })).collect()
}

/// For between double quotes, where systemd reads escapes as a shell does.
fn quoted(value: &str) -> String {
    value.chars().flat_map(|c| "\"\\`$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_install_changes_only_what_it_is_told() {
        let old = "# ours\nLASTRITES_AGENT_INSTANCE_ID=\"i-1\"\nHTTPS_PROXY=http://old:3128\n";
        let request =
            Request { token: None, trusted_signers: None, name: Some("web \"$1\"".into()), instance_id: None };
        let env = |name: &str| (name == "https_proxy").then(|| "http://new:3128".to_owned());
        let new = updated(old, &request, &env).unwrap();
        let expected = r#"# ours
LASTRITES_AGENT_INSTANCE_ID="i-1"
HTTPS_PROXY="http://new:3128"
LASTRITES_AGENT_NAME="web \"\$1\""
"#;
        assert_eq!(new, expected);
        assert_eq!(updated(&new, &request, &|_| None).unwrap(), expected);
    }

    #[test]
    fn an_instance_id_is_read_back_however_it_was_quoted() {
        let request = Request { token: None, trusted_signers: None, name: None, instance_id: Some(r#"i-"$1\"#.into()) };
        assert_eq!(instance_id(&updated("", &request, &|_| None).unwrap()), request.instance_id);
        for value in ["i-1", " 'i-1' ", "\"i-1\""] {
            let text =
                format!("{INSTANCE_ID_VARIABLE}=old\n{INSTANCE_ID_VARIABLE}={value}\n#{INSTANCE_ID_VARIABLE}=x\n");
            assert_eq!(instance_id(&text).as_deref(), Some("i-1"));
        }
    }

    #[test]
    fn a_name_cannot_add_a_line() {
        let request =
            Request { token: None, trusted_signers: None, name: Some("web\nLD_PRELOAD=x".into()), instance_id: None };
        assert!(updated("", &request, &|_| None).is_err());
    }
}
