//! What each release has stored still opens. PostgreSQL and Terraform's state are in the system tests.

use std::fs;

use lastrites_tests::{Sample, Site};

/// One test, since they all have the same address.
#[test]
fn each_release_s_data_folder_backup_state_folders_and_token_open_whole() {
    for sample in Sample::released("sqlite") {
        sample.check(&sample.serve(&Site::new(), None));
    }
    for sample in ["sqlite", "postgres"].into_iter().flat_map(Sample::released) {
        sample.check(&sample.restore(&Site::new()));
    }
}

#[test]
fn no_sample_holds_a_private_key() {
    let mut left: Vec<_> = ["sqlite", "postgres"].into_iter().flat_map(Sample::released).map(|it| it.folder).collect();
    while let Some(path) = left.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => left.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).replace("lrk1_sample", "");
                assert!(!text.contains("PRIVATE KEY") && !text.contains("lrk1_"), "{}", path.display());
            }
        }
    }
}
