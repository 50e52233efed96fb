//! Infers from a script's text which users must be able to open the script by its path.
//!
//! The path is visible in `ps`, so a world-readable file could be read by any user. If the text does not show that
//! another user needs the file, no access is granted. The command that needed the file then fails with its own error.

/// The ways in which shells and other languages refer to the script's own path.
const OWN_PATH: [&str; 9] =
    ["$0", "${0}", "${0:", "BASH_SOURCE", "__file__", "argv[0]", "__FILE__", "$PROGRAM_NAME", "__filename"];
const KEYWORDS: [&str; 9] = ["if", "then", "elif", "else", "while", "until", "do", "!", "{"];
/// These commands only print or read the path, so a descriptor's path is enough.
const READ_ONLY_COMMANDS: [&str; 13] =
    ["echo", "printf", "logger", "basename", "dirname", "[", "[[", "test", "awk", "sed", "tail", "head", "cat"];
/// These commands start a program as the same user.
const WRAPPERS: [&str; 7] = ["env", "flock", "ionice", "nice", "nohup", "setsid", "timeout"];
const INTERPRETERS: [&str; 6] = ["sh", "bash", "perl", "python", "python3", "ruby"];
/// These commands change the user, and their options are not parsed here.
const OTHER_USER_SWITCHERS: [&str; 8] =
    ["chpst", "gosu", "pkexec", "run0", "setuidgid", "start-stop-daemon", "su-exec", "systemd-run"];

/// The users who need the file, in addition to root and the step's user.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Readers {
    /// Names or uids.
    Users(Vec<String>),
    Anyone,
}

impl Readers {
    /// Returns `None` for a script that does not pass its path to another command.
    pub(crate) fn of(script: &str) -> Option<Self> {
        let text = script.replace("\\\n", " ");
        let lines: Vec<_> =
            text.lines().filter(|line| !line.trim_start().starts_with('#')).map(without_quoted_own_path).collect();
        let variables: Vec<_> = lines.iter().flat_map(|line| line.split(';')).filter_map(assigned_own_path).collect();
        let contains_path = |word: &str| is_own_path(word) || variables.iter().any(|name| expands(word, name));
        let (mut is_passed_on, mut users) = (false, Vec::new());
        for statement in lines.iter().flat_map(|line| line.split([';', '|', '&'])) {
            // A function may pass the path on among its arguments.
            let may_receive_path = contains_path(statement) || statement.contains("$@") || statement.contains("$*");
            for command in statement.split(['(', ')', '`']) {
                let words = command.split([' ', '\t', ',']).filter(|word| !word.is_empty());
                let words: Vec<_> = words.skip_while(|word| KEYWORDS.contains(word)).collect();
                if words.first().is_none_or(|first| READ_ONLY_COMMANDS.contains(first)) {
                    continue;
                }
                let own_path = words.iter().position(|word| contains_path(word));
                is_passed_on |= own_path.is_some();
                let mut new_users: Vec<_> = (0..words.len()).filter_map(|at| user_switch(&words[at..])).collect();
                if new_users.is_empty() && own_path.is_some_and(|at| is_unknown_exec(&words[..at])) {
                    new_users.push(None);
                }
                users.extend(new_users.into_iter().filter(|user| may_receive_path && *user != Some("root")));
            }
        }
        let users: Option<_> = users.into_iter().map(|user| user.map(str::to_owned)).collect();
        is_passed_on.then(|| users.map_or(Self::Anyone, Self::Users))
    }
}

fn is_own_path(word: &str) -> bool {
    OWN_PATH.iter().any(|name| word.contains(name))
}

/// Removes `$0` inside single quotes, where it belongs to awk or to another shell.
fn without_quoted_own_path(line: &str) -> String {
    let parts = line.split('\'').enumerate();
    parts.map(|(index, part)| part.replace("$0", if index % 2 == 1 { "" } else { "$0" })).collect::<Vec<_>>().join("'")
}

/// If the command assigns the script's full path, and not only its directory or file name, returns the variable.
fn assigned_own_path(command: &str) -> Option<&str> {
    let (before, value) = command.split_once('=')?;
    let name = before.split_whitespace().next_back()?;
    let is_whole = value.contains("dirname") == value.contains("basename");
    (is_own_path(value) && is_whole && name.chars().all(is_name_char)).then_some(name)
}

fn expands(text: &str, variable: &str) -> bool {
    let mut names = text.split('$').skip(1).map(|rest| rest.trim_start_matches('{').split(|c| !is_name_char(c)).next());
    names.any(|name| name == Some(variable))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn strip_quotes(word: &str) -> &str {
    word.trim_matches(['"', '\'', '[', ']'])
}

fn program(word: &str) -> &str {
    strip_quotes(word).rsplit('/').next().unwrap_or_default()
}

/// Returns `None` if the command does not change the user, and `Some(None)` if the text does not name the new user.
fn user_switch<'a>(words: &[&'a str]) -> Option<Option<&'a str>> {
    let (first, rest) = words.split_first()?;
    let user = match program(first) {
        "sudo" | "doas" | "$SUDO" | "${SUDO}" => user_option(rest, Some("root")),
        "setpriv" => user_option(rest, None),
        "su" | "runuser" => user_option(rest, None).or_else(|| {
            let is_option =
                |word: &&&str| word.starts_with('/') || ["-", "-l", "--login", "-m", "-p", "-s"].contains(word);
            let word = rest.iter().find(|word| !is_option(word));
            word.map(|word| strip_quotes(word))
        }),
        name if OTHER_USER_SWITCHERS.contains(&name) => None,
        _ => return None,
    };
    let is_plain = |name: &&str| {
        name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || "_-.@".contains(c))
    };
    Some(user.filter(is_plain))
}

/// The value of `-u`, `--user` or `--reuid` among a command's leading options.
fn user_option<'a>(arguments: &[&'a str], default: Option<&'a str>) -> Option<&'a str> {
    let mut arguments = arguments.iter().map(|word| (strip_quotes(word), is_own_path(word)));
    while let Some((word, is_own_path)) = arguments.next() {
        let long = ["--user", "--reuid"].iter().find_map(|option| word.strip_prefix(option));
        let short = word.strip_prefix('-').filter(|letters| !letters.starts_with('-'));
        match long.or_else(|| Some(short?.split_once('u')?.1)) {
            Some("") => return arguments.next().map(|(user, _)| user),
            Some(user) => return Some(strip_quotes(user.trim_start_matches('='))),
            None if ["-g", "-p", "-D", "--group", "--regid"].contains(&word) => _ = arguments.next(),
            None if word.starts_with('-') => {}
            // The variable may contain more options.
            None if word.starts_with('$') && !is_own_path => return None,
            None => break,
        }
    }
    default
}

/// Whether the script runs itself again through an unknown program, which may change the user. `words` are the words
/// before the script's path.
fn is_unknown_exec(words: &[&str]) -> bool {
    let ["exec", first, rest @ ..] = words else { return false };
    let is_interpreter = INTERPRETERS.contains(&program(first)) && rest.iter().all(|word| word.starts_with('-'));
    !is_interpreter && !WRAPPERS.contains(&program(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_only_names_or_reads_itself_needs_no_path() {
        for script in [
            "sudo -u app stop",
            "awk '{ n++; print $0 }' log\nsu -c 'pg_ctl stop' postgres",
            "echo \"usage: $0\"; log \"${0##*/}\" \"$(basename \"$0\")\"; sudo -u \"$APP\" stop",
            "# exec sudo -u app \"$0\"\nps | awk '{ print $0 }'",
            "if [[ ${BASH_SOURCE[0]} == \"$0\" ]]; then tail -n +9 \"$0\" | tar x; fi",
        ] {
            assert_eq!(Readers::of(script), None, "{script}");
        }
    }

    #[test]
    fn only_the_users_that_a_script_names_get_access() {
        for (script, users) in [
            ("exec flock /run/lock/x \"$0\"", ""),
            ("PROG=$0\nlog \"$0 starting\"\nsystemd-run --on-active=5 poweroff; sudo -u \"$APP\" stop", ""),
            ("as_app() { sudo -u app \"$@\"; }\nas_app \"$0\"", "app"),
            ("SELF=\"$(cd \"$(dirname \"$0\")\" && pwd)/$(basename \"$0\")\"\nexec sudo -u app \"$SELF\"", "app"),
            ("exec bash -x \"$0\"", ""),
            ("[ $EUID = 0 ] || exec sudo -E \"$0\" -u x", ""),
            ("exec sudo -u app \"$0\" \"$@\"", "app"),
            ("exec /usr/bin/sudo -g ops -Hu 'app' \\\n  -- bash \"$0\"", "app"),
            ("self=$(readlink -f \"$0\")\nsudo --user=app \"$self\"; sudo -udb \"$self\"", "app db"),
            ("su - app -c \"$0 again\"", "app"),
            ("sudo su -s /bin/bash app -c \"$0\"", "app"),
            ("runuser -u app -- \"${BASH_SOURCE[0]}\"", "app"),
            ("exec setpriv --regid 7 --reuid 65534 \"$0\"", "65534"),
            ("os.execv('/bin/sudo', ['sudo', '-u', 'app', __file__])", "app"),
        ] {
            let users = users.split_whitespace().map(str::to_owned).collect();
            assert_eq!(Readers::of(script), Some(Readers::Users(users)), "{script}");
        }
    }

    #[test]
    fn a_user_that_is_known_only_at_run_time_may_be_anyone() {
        for script in [
            "exec sudo -u \"$LASTRITES_VAR_USER\" \"$0\"",
            "sudo -u $(stat -c %U /data) \"$0\"",
            "sudo $OPTIONS \"$0\"",
            "su -c \"$0\" app",
            "gosu app \"$0\"",
            "exec /opt/bin/as-app \"$0\"",
        ] {
            assert_eq!(Readers::of(script), Some(Readers::Anyone), "{script}");
        }
    }
}
