//! The README and the pages under `docs/` are true: their examples work, and what they name exists.

mod examples;

use std::fs;
use std::path::Path;

use lastrites_tests::{blocks, example, pages, project_files, workspace};

use crate::help::HELP;

/// Without its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

#[test]
fn each_block_of_commands_and_each_file_is_asked_for_by_a_test() {
    let sources: String = project_files("tests", "rs").iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let calls = sources.split(concat!("example", "(\"")).skip(1).map(|call| call.split('"').collect::<Vec<_>>());
    let asked: Vec<_> = calls.map(|parts| example(parts[0], parts[2])).collect();
    let printed = pages().into_iter().flat_map(|page| blocks(&page)).filter(|block| block.language != "text");
    let untested: Vec<_> = printed.map(|block| block.text).filter(|text| !asked.contains(text)).collect();
    assert!(!asked.is_empty() && untested.is_empty(), "{untested:#?}");
}

#[test]
fn each_command_that_the_text_names_exists_with_its_flags() {
    let text: String = pages().iter().map(|page| prose(page)).collect();
    let spans = text.split('`').skip(1).step_by(2).map(|span| span.split(' ').collect::<Vec<_>>());
    let lines: Vec<_> = spans.filter(|words| HELP.contains_key(words[0]) && words.get(1) != Some(&"help")).collect();
    assert!(!lines.is_empty());
    for words in lines {
        let known = (1..=words.len()).take_while(|count| HELP.contains_key(&words[..*count].join(" "))).count();
        let help = &HELP[&words[..known].join(" ")];
        assert!(known == words.len() || !help.contains("Commands:"), "{words:?}");
        for flag in words.iter().filter(|word| word.starts_with("--")) {
            assert!(help.split([' ', '\n']).any(|word| word == *flag), "{words:?}");
        }
    }
}

#[test]
fn each_command_is_on_its_page() {
    let page = prose(&workspace().join("docs/command-line.md"));
    for command in HELP.keys().filter_map(|command| command.strip_prefix("lastrites ")) {
        let (group, last) = command.split_once(' ').unwrap_or((command, command));
        let names =
            |row: &str| row.contains(&format!("`{group}")) && (group == last || row.contains(&format!("{last}`")));
        assert!(page.lines().filter_map(|row| row.split('|').nth(1)).any(names), "{command}");
    }
}

#[test]
fn each_link_leads_somewhere_and_the_readme_to_each_page() {
    let anchor =
        |heading: &str| heading.trim().to_lowercase().replace(' ', "-").replace(['`', '\'', ',', ':', '.'], "");
    for page in pages() {
        for link in prose(&page).split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has = |line: &str| line.starts_with('#') && anchor(line.trim_start_matches('#')) == wanted;
            assert!(target.exists() && (wanted.is_empty() || prose(&target).lines().any(has)), "{link} in {page:?}");
        }
        let name = page.strip_prefix(workspace()).unwrap().display().to_string();
        assert!(name == "README.md" || prose(&pages()[0]).contains(&format!("({name})")), "{name}");
    }
}
