//! Compares the commands, flags and settings in the manual's text with those that the programs have.

use lastrites_tests::{pages, workspace};

use super::prose;
use crate::help::HELP;

/// Flags of other programs that the manual mentions on their own.
const FOREIGN_FLAGS: [&str; 1] = ["--force"];

/// Whether a command's help lists this option. A mention in its description does not count.
fn has_flag(help: &str, flag: &str) -> bool {
    let options = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    let mut names = options.flat_map(|line| line.split("  ").take(1)).flat_map(|usage| usage.split([' ', ',']));
    names.any(|name| name == flag)
}

/// Checks the text between two backticks, such as `lastrites node list --json`, `node list` or `--json`.
fn is_valid(span: &str) -> bool {
    let mut words: Vec<_> = span.split(' ').collect();
    // `terraform apply` is Terraform's own command, and `run` alone may be a runbook's key.
    if words[0] != "terraform" && words.len() > 1 && HELP.contains_key(&format!("lastrites {}", words[0])) {
        words.insert(0, "lastrites");
    }
    let mut flags = words.iter().filter(|word| word.starts_with("--") && word.len() > 2);
    if words[0].starts_with("--") {
        return flags.all(|flag| FOREIGN_FLAGS.contains(flag) || HELP.values().any(|help| has_flag(help, flag)));
    }
    let known = (1..=words.len()).take_while(|count| HELP.contains_key(&words[..*count].join(" "))).count();
    let Some(help) = HELP.get(&words[..known].join(" ")) else { return true };
    let lacks_subcommand = help.contains("Commands:") && words.get(known).is_some_and(|word| !word.starts_with('-'));
    (!lacks_subcommand || ["help", "="].contains(&words[known])) && flags.all(|flag| has_flag(help, flag))
}

#[test]
fn each_command_and_flag_in_the_manual_exists() {
    for page in pages() {
        let text = prose(&page);
        let invalid: Vec<_> = text.split('`').skip(1).step_by(2).filter(|span| !is_valid(span)).collect();
        assert!(invalid.is_empty(), "{page:?} names {invalid:?}");
    }
}

#[test]
fn a_wrong_command_or_flag_is_noticed() {
    for span in ["lastrites node list --json", "node revive NODE", "--if-unreachable skip", "terraform state rm"] {
        assert!(is_valid(span), "{span}");
    }
    let wrong = ["lastrites nodes", "node delete", "lastrites-agent stop", "--resum", "node list --resume"];
    for span in wrong.into_iter().chain(["lastrites rehearse --skip"]) {
        assert!(!is_valid(span), "{span}");
    }
}

#[test]
fn each_setting_of_a_built_in_is_in_its_section() {
    let page = prose(&workspace().join("docs/reference/built-ins.md"));
    for built_in in lastrites_controller::signatures() {
        let is_its_section =
            |section: &&str| section.lines().next().unwrap().split([' ', ',']).any(|it| it == built_in.name);
        let section = page.split("\n## ").find(is_its_section).unwrap_or_else(|| panic!("{}", built_in.name));
        for key in built_in.settings.iter().map(|setting| setting.key()).filter(|key| *key != "connection") {
            assert!(section.contains(&format!("`{key}`")), "{key} of {}", built_in.name);
        }
    }
}
