//! Reads the README and the pages under `docs/`, so that tests can run their examples.

use std::fs;
use std::path::{Path, PathBuf};

use crate::workspace;

/// A fenced code block.
pub struct Block {
    pub language: String,
    pub text: String,
}

/// The files with this extension below a directory of the project, sorted.
pub fn project_files(directory: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(workspace().join(directory)).expect("the directory exists").flatten();
    let below = |path: PathBuf| if path.is_dir() { project_files(path, extension) } else { vec![path] };
    let mut files: Vec<_> = entries.flat_map(|entry| below(entry.path())).collect();
    files.retain(|file| file.extension().is_some_and(|own| own == extension));
    files.sort();
    files
}

pub fn pages() -> Vec<PathBuf> {
    let top_level = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|name| workspace().join(name));
    top_level.into_iter().chain(project_files("docs", "md")).collect()
}

pub fn blocks(page: &Path) -> Vec<Block> {
    let text = fs::read_to_string(page).expect("the page exists");
    let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.map(|(language, text)| Block { language: language.to_owned(), text: text.to_owned() }).collect()
}

/// The one block of a page, such as `README` or `gate`, that contains this text.
///
/// Pass both as plain string literals. The manual's test looks for them to find blocks that no test uses.
#[track_caller]
pub fn example(page: &str, text: &str) -> String {
    let page = pages().into_iter().find(|path| path.ends_with(format!("{page}.md"))).expect("there is such a page");
    let mut found: Vec<_> = blocks(&page).into_iter().filter(|block| block.text.contains(text)).collect();
    assert_eq!(found.len(), 1, "the blocks of {} that contain {text:?}", page.display());
    found.remove(0).text
}
