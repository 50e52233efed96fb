//! Plays what fuzzing starts from, and what it has found.

use std::fs;
use std::path::Path;

use lastrites_fuzz::TARGETS;

#[test]
fn each_seed_is_accepted_unless_its_name_says_otherwise_and_no_part_of_it_breaks_a_rule() {
    for (name, target) in TARGETS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
        let seeds: Vec<_> = fs::read_dir(folder).unwrap().map(Result::unwrap).collect();
        assert!(!seeds.is_empty(), "{name}");
        for seed in seeds {
            let (bytes, is_refused) =
                (fs::read(seed.path()).unwrap(), seed.file_name().as_encoded_bytes().starts_with(b"refused-"));
            assert_eq!(target(&bytes), !is_refused, "{}", seed.path().display());
            (0..bytes.len().min(500)).for_each(|end| _ = target(&bytes[..end]));
        }
    }
}
