//! The manual is true: its examples work, its links resolve, and every name in it exists.

mod examples;
mod names;
mod reference;

use std::fs;
use std::path::Path;

use lastrites_tests::{blocks, example, pages, project_files, workspace};

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

#[test]
fn each_code_block_is_used_by_a_test() {
    let sources: String = project_files("tests", "rs").iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let code: String = sources.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let calls = code.split(concat!("example", "(\"")).skip(1).map(|call| call.split('"').collect::<Vec<_>>());
    let used: Vec<_> = calls.map(|parts| example(parts[0], parts[2])).collect();
    let printed = pages().into_iter().flat_map(|page| blocks(&page)).filter(|block| block.language != "text");
    let untested: Vec<_> = printed.map(|block| block.text).filter(|text| !used.contains(text)).collect();
    assert!(!used.is_empty() && untested.is_empty(), "{untested:#?}");
}

#[test]
fn each_link_resolves_and_the_readme_links_to_each_page() {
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
