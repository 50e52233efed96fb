//! Data stored by each earlier release still opens. The system tests cover PostgreSQL and Terraform state.

use std::fs;

use lastrites_tests::{Sample, Site};

/// This is a single test because all samples use the same address.
#[test]
fn each_releases_data_directory_backup_state_directories_and_token_still_work() {
    for sample in Sample::released("sqlite") {
        sample.check(&sample.serve(&Site::new(), None));
    }
    for sample in ["sqlite", "postgres"].into_iter().flat_map(Sample::released) {
        sample.check(&sample.restore(&Site::new()));
    }
}

#[test]
fn no_sample_contains_a_private_key() {
    let mut pending: Vec<_> = ["sqlite", "postgres"].into_iter().flat_map(Sample::released).map(|it| it.dir).collect();
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).replace("lrk1_sample", "");
                assert!(!text.contains("PRIVATE KEY") && !text.contains("lrk1_"), "{}", path.display());
            }
        }
    }
}
