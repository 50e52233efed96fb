//! Parses the two file formats of `pam_env`. Neither is shell syntax, and nothing in them is executed.
//!
//! This parser deliberately differs from `pam_env` where that module ignores the obvious intent: `pam_env` keeps the
//! blanks before a comment and the CR at the end of a line, and cuts a quoted value at a `#`.

use super::Environment;

/// Lines of `NAME=value`, as in `/etc/environment`.
pub(super) fn read_assignments(file: &str, environment: &mut Environment) {
    for line in lines(file) {
        let line = line.strip_prefix("export ").unwrap_or(&line).trim_start();
        let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_name(name)) else { continue };
        let mut value = unquoted(value).to_owned();
        if name == "PATH" {
            // Without expansion, `PATH=$PATH:/opt/bin` would hide every system command.
            let current_path = value_of("PATH", environment);
            value = value.replace("${PATH}", &current_path).replace("$PATH", &current_path);
        }
        environment.insert(name.to_owned(), value.into());
    }
}

/// Lines of `NAME DEFAULT=value OVERRIDE=value`, as in `/etc/security/pam_env.conf`.
pub(super) fn read_rules(file: &str, environment: &mut Environment) {
    for line in lines(file) {
        let Some((name, default, override_value)) = parse_rule(&line) else { continue };
        let override_value = override_value.map(|value| expand(value, environment)).filter(|value| !value.is_empty());
        match override_value.or_else(|| default.map(|value| expand(value, environment))) {
            Some(value) => environment.insert(name.to_owned(), value.into()),
            None => environment.remove(name),
        };
    }
}

/// The file's lines, trimmed, without comment lines, and joined where a line ends in a backslash.
fn lines(file: &str) -> Vec<String> {
    let (mut lines, mut continued) = (Vec::new(), String::new());
    for line in file.trim_start_matches('\u{feff}').lines().map(str::trim_end) {
        match line.strip_suffix('\\') {
            _ if line.is_empty() || line.trim_start().starts_with('#') => {}
            Some(part) if !part.contains('#') => continued += part,
            _ => lines.push((std::mem::take(&mut continued) + line).trim_start().to_owned()),
        }
    }
    lines
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn unquoted(value: &str) -> &str {
    let uncommented = value.split('#').next().unwrap_or_default().trim_end();
    let Some(quote) = value.chars().next().filter(|first| ['"', '\''].contains(first)) else { return uncommented };
    let inner = &value[1..];
    let is_last = |at: &usize| matches!(inner[at + 1..].trim_start().chars().next(), None | Some('#'));
    inner.match_indices(quote).map(|(at, _)| at).find(is_last).map_or(&uncommented[1..], |end| &inner[..end])
}

/// Parses the name, `DEFAULT` and `OVERRIDE`. Like `pam_env`, this ignores a line that contains anything else.
fn parse_rule(line: &str) -> Option<(&str, Option<&str>, Option<&str>)> {
    let (name, mut rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    let (mut default, mut override_value) = (None, None);
    while let Some(setting) = Some(rest.trim_start()).filter(|it| !it.is_empty() && !it.starts_with('#')) {
        let (key, after) = setting.split_once('=')?;
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').map(|(value, rest)| (Some(value), rest))?,
            None => {
                let (value, rest) = after.split_at(after.find([' ', '\t', '#']).unwrap_or(after.len()));
                (Some(value).filter(|value| !value.is_empty()), rest)
            }
        };
        match key {
            "DEFAULT" => default = value,
            "OVERRIDE" => override_value = value,
            _ => return None,
        }
    }
    is_name(name).then_some((name, default, override_value))
}

/// Expands `${NAME}`, which is an environment variable, and `@{NAME}`, which is a PAM item such as `PAM_USER`.
fn expand(value: &str, environment: &Environment) -> String {
    let (mut expanded, mut rest) = (String::new(), value);
    while let Some(at) = rest.find(['\\', '$', '@']) {
        expanded += &rest[..at];
        let (sigil, after) = rest[at..].split_at(1);
        rest = after;
        match (sigil, after.strip_prefix('{').and_then(|inner| inner.split_once('}'))) {
            ("\\", _) if after.starts_with(['$', '@']) => {
                expanded += &after[..1];
                rest = &after[1..];
            }
            ("\\", _) => {}
            (_, None) => expanded += sigil,
            (_, Some((name, after))) => {
                expanded += &value_of(if (sigil, name) == ("@", "PAM_USER") { "USER" } else { name }, environment);
                rest = after;
            }
        }
    }
    expanded + rest
}

fn value_of(name: &str, environment: &Environment) -> String {
    environment.get(name).map(|value| value.to_string_lossy().into_owned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_after(read: fn(&str, &mut Environment), file: &str, name: &str) -> Option<String> {
        let given = [("PATH", "/bin"), ("HOME", "/srv/app"), ("USER", "app")];
        let mut environment = given.map(|(name, value)| (name.into(), value.into())).into();
        read(file, &mut environment);
        environment.remove(name).map(|value| value.into_string().unwrap())
    }

    #[test]
    fn an_assignment_is_parsed_with_quotes_comments_and_continuations() {
        for (file, value) in [
            ("A=1\nA=b c\n#A=3\nBA=4", Some("b c")),
            ("\u{feff}  export A=\"b\"\r\n", Some("b")),
            ("A=b # why", Some("b")),
            ("A='b # c' # it's why", Some("b # c")),
            ("A=\"-Dx=\"y\" -z\"", Some("-Dx=\"y\" -z")),
            ("A=\"b", Some("b")),
            ("A=b,\\\nc", Some("b,c")),
            ("A=$HOME/$(b)", Some("$HOME/$(b)")),
            ("A=", Some("")),
            ("A = b\nunset A\n=c", None),
        ] {
            assert_eq!(value_after(read_assignments, file, "A").as_deref(), value, "{file}");
        }
    }

    #[test]
    fn a_path_assignment_can_extend_the_current_path() {
        let file = "PATH=$PATH:/opt/bin\nPATH=\"/a:${PATH}\"";
        assert_eq!(value_after(read_assignments, file, "PATH").unwrap(), "/a:/bin:/opt/bin");
    }

    #[test]
    fn a_rule_takes_its_override_or_else_its_default() {
        for (file, value) in [
            ("A DEFAULT=@{HOME}/.kube/@{PAM_USER} # why", Some("/srv/app/.kube/app")),
            ("A\tDEFAULT=\"b c\"  OVERRIDE=${UNSET}", Some("b c")),
            ("A DEFAULT=b \\\n  OVERRIDE=${PATH}:\\${x}@y", Some("/bin:${x}@y")),
            ("A DEFAULT=\"\"", Some("")),
            ("A DEFAULT=b\nA DEFAULT=", None),
            ("A DEFAULT=b OTHER=c", None),
        ] {
            assert_eq!(value_after(read_rules, file, "A").as_deref(), value, "{file}");
        }
    }
}
