//! Detects scripts whose execution changes how the rest is parsed, which a shell with `-n` cannot know.

/// Limits the remembered lines that refer to the script's own path, because each one is searched for every possible
/// payload marker. No real script has more.
const MAX_SELF_READS: usize = 16;

pub(super) fn may_turn_on_extglob(script: &str) -> bool {
    let mut programs = script.split(['\n', ';', '&', '|', '(', '{']).filter_map(|command| {
        command.split_whitespace().find(|word| !["if", "then", "else", "do", "!"].contains(word))
    });
    script.contains("extglob") || programs.any(|word| matches!(word, "source" | "." | "eval"))
}

/// Whether the script runs itself again with bash, as in `[ -n "$BASH_VERSION" ] || exec bash "$0" "$@"`. The first
/// shell does not read the rest.
pub(super) fn reexecs_with_bash(script: &str) -> bool {
    let commands = script.lines().filter_map(|line| line.split_once("exec ")).map(|(_, command)| command);
    commands.map(str::to_ascii_lowercase).any(|it| it.contains("bash") && (it.contains("$0") || it.contains("${0}")))
}

/// Whether an alias stands for part of a compound command, as in `alias begin='{'`.
pub(super) fn changes_the_grammar(script: &str) -> bool {
    const PAIRS: [(&[&str], &str); 6] = [
        (&["{"], "}"),
        (&["("], ")"),
        (&["if"], "then"),
        (&["then"], "fi"),
        (&["for", "while", "until"], "do"),
        (&["do"], "done"),
    ];
    script.lines().filter_map(|line| line.trim_start().strip_prefix("alias ")?.split_once('=')).any(|(_, value)| {
        let count = |wanted: &[&str]| value.split([' ', '\t', ';', '\'', '"']).filter(|it| wanted.contains(it)).count();
        PAIRS.iter().any(|(open, close)| count(open) != count(&[close]))
    })
}

/// The prefixes of `script` after which the shell stops reading, if the prefix is a complete script. The rest may be
/// a payload that the script unpacks, or a program in another language.
pub(super) fn possible_ends(script: &str) -> impl Iterator<Item = &str> {
    let (mut end, mut is_continued, mut self_reads) = (0, false, Vec::<&str>::new());
    script.split_inclusive('\n').filter_map(move |whole| {
        let (start, line) = (end, whole.trim());
        end += whole.len();
        if is_marker(line) && self_reads.iter().any(|read| read.contains(line)) {
            return Some(&script[..start]);
        }
        let code = line.split(" #").next().filter(|code| !code.is_empty() && !code.starts_with('#'))?.trim_end();
        if self_reads.len() < MAX_SELF_READS && ["$0", "${0", "BASH_SOURCE"].iter().any(|name| code.contains(name)) {
            self_reads.push(code);
        }
        let is_conditional = std::mem::replace(&mut is_continued, code.ends_with(['|', '\\']) || code.ends_with("&&"));
        (!is_conditional && (ends_in_exit(code) || is_exec(code))).then(|| &script[..end])
    })
}

/// Whether the line looks like a payload marker, such as `__ARCHIVE__` or `PAYLOAD:`.
fn is_marker(line: &str) -> bool {
    line.len() >= 4
        && line.contains(char::is_alphabetic)
        && (line.starts_with("__") || !line.contains(char::is_lowercase))
}

fn ends_in_exit(code: &str) -> bool {
    let is_status = |word: &str| {
        word.chars().all(|c| c.is_ascii_alphanumeric() || "$?_{}()+-\"".contains(c))
            && word.matches('"').count().is_multiple_of(2)
    };
    let last = code.trim_end_matches(';').rsplit(';').next().unwrap_or_default();
    match last.split_whitespace().collect::<Vec<_>>()[..] {
        ["exit"] => true,
        ["exit", status] => is_status(status),
        _ => false,
    }
}

/// Whether this is an `exec` with a program, and not only redirections. A script that is also valid Python quotes the
/// word `exec`.
fn is_exec(code: &str) -> bool {
    let mut words = code.split_whitespace();
    words.next().is_some_and(|word| word.trim_matches(['"', '\'']) == "exec")
        && words.next().is_some_and(|word| !word.contains(['<', '>', '\\']))
}
