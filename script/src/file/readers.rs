//! Tells from a script's text who must be able to open it by its path.
//!
//! A path shows in `ps`, so a file that is open to all can be read by all. Where the text gives no sign,
//! this admits nobody: the command that needed the file then fails, and says why.

const OWN_PATH: [&str; 9] =
    ["$0", "${0}", "${0:", "BASH_SOURCE", "__file__", "argv[0]", "__FILE__", "$PROGRAM_NAME", "__filename"];
const KEYWORDS: [&str; 9] = ["if", "then", "elif", "else", "while", "until", "do", "!", "{"];
/// For these, a descriptor's path will do.
const ONLY_LOOK: [&str; 13] =
    ["echo", "printf", "logger", "basename", "dirname", "[", "[[", "test", "awk", "sed", "tail", "head", "cat"];
/// These start a program as the same user.
const WRAPPERS: [&str; 7] = ["env", "flock", "ionice", "nice", "nohup", "setsid", "timeout"];
const INTERPRETERS: [&str; 6] = ["sh", "bash", "perl", "python", "python3", "ruby"];
/// These change the user, in ways that are not followed here.
const OTHER_SWITCHES: [&str; 8] =
    ["chpst", "gosu", "pkexec", "run0", "setuidgid", "start-stop-daemon", "su-exec", "systemd-run"];

/// Besides root and the step's own user.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Readers {
    /// Names or uids.
    Users(Vec<String>),
    Anyone,
}

impl Readers {
    /// `None` for a script that does not hand its path on.
    pub(crate) fn of(script: &str) -> Option<Self> {
        let text = script.replace("\\\n", " ");
        let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with('#')).map(unquoted).collect();
        let variables: Vec<_> = lines.iter().flat_map(|line| line.split(';')).filter_map(assigned_own_path).collect();
        let holds_path = |word: &str| is_own_path(word) || variables.iter().any(|name| expands(word, name));
        let (mut is_handed_on, mut users) = (false, Vec::new());
        for whole in lines.iter().flat_map(|line| line.split([';', '|', '&'])) {
            // A function may pass it on among its arguments.
            let may_get_it = holds_path(whole) || whole.contains("$@") || whole.contains("$*");
            for command in whole.split(['(', ')', '`']) {
                let words = command.split([' ', '\t', ',']).filter(|word| !word.is_empty());
                let words: Vec<_> = words.skip_while(|word| KEYWORDS.contains(word)).collect();
                if words.first().is_none_or(|first| ONLY_LOOK.contains(first)) {
                    continue;
                }
                let own_path = words.iter().position(|word| holds_path(word));
                is_handed_on |= own_path.is_some();
                let mut becomes: Vec<_> = (0..words.len()).filter_map(|at| switch(&words[at..])).collect();
                if becomes.is_empty() && own_path.is_some_and(|at| is_unknown_exec(&words[..at])) {
                    becomes.push(None);
                }
                users.extend(becomes.into_iter().filter(|user| may_get_it && *user != Some("root")));
            }
        }
        let users: Option<_> = users.into_iter().map(|user| user.map(str::to_owned)).collect();
        is_handed_on.then(|| users.map_or(Self::Anyone, Self::Users))
    }
}

fn is_own_path(word: &str) -> bool {
    OWN_PATH.iter().any(|name| word.contains(name))
}

/// In single quotes, `$0` is awk's or another shell's.
fn unquoted(line: &str) -> String {
    let parts = line.split('\'').enumerate();
    parts.map(|(index, part)| part.replace("$0", if index % 2 == 1 { "" } else { "$0" })).collect::<Vec<_>>().join("'")
}

/// The variable, if the command gives one the script's whole path, and not just its folder or its name.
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

fn bare(word: &str) -> &str {
    word.trim_matches(['"', '\'', '[', ']'])
}

fn program(word: &str) -> &str {
    bare(word).rsplit('/').next().unwrap_or_default()
}

/// If the command changes the user, to whom, provided that it says so in plain text.
fn switch<'a>(words: &[&'a str]) -> Option<Option<&'a str>> {
    let (first, rest) = words.split_first()?;
    let user = match program(first) {
        "sudo" | "doas" | "$SUDO" | "${SUDO}" => user_option(rest, Some("root")),
        "setpriv" => user_option(rest, None),
        "su" | "runuser" => user_option(rest, None).or_else(|| {
            let is_option =
                |word: &&&str| word.starts_with('/') || ["-", "-l", "--login", "-m", "-p", "-s"].contains(word);
            let word = rest.iter().find(|word| !is_option(word));
            word.map(|word| bare(word))
        }),
        name if OTHER_SWITCHES.contains(&name) => None,
        _ => return None,
    };
    let is_plain = |name: &&str| {
        name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || "_-.@".contains(c))
    };
    Some(user.filter(is_plain))
}

/// The value of `-u`, `--user` or `--reuid` among a command's leading options.
fn user_option<'a>(arguments: &[&'a str], otherwise: Option<&'a str>) -> Option<&'a str> {
    let mut arguments = arguments.iter().map(|word| (bare(word), is_own_path(word)));
    while let Some((word, is_own_path)) = arguments.next() {
        let long = ["--user", "--reuid"].iter().find_map(|option| word.strip_prefix(option));
        let short = word.strip_prefix('-').filter(|letters| !letters.starts_with('-'));
        match long.or_else(|| Some(short?.split_once('u')?.1)) {
            Some("") => return arguments.next().map(|(user, _)| user),
            Some(user) => return Some(bare(user.trim_start_matches('='))),
            None if ["-g", "-p", "-D", "--group", "--regid"].contains(&word) => _ = arguments.next(),
            None if word.starts_with('-') => {}
            // It may hold more options.
            None if word.starts_with('$') && !is_own_path => return None,
            None => break,
        }
    }
    otherwise
}

/// `words` come before the script's path. A script replaces itself with itself to get something changed.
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
    fn only_the_users_that_a_script_names_are_admitted() {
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
