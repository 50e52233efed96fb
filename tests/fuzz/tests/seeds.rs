//! Replays the fuzzer's seeds, which include the inputs that have found bugs.

use std::fs;
use std::path::Path;

use lastrites_fuzz::TARGETS;

#[test]
fn each_seed_is_accepted_unless_named_refused_and_no_prefix_of_a_seed_panics() {
    for (name, target) in TARGETS {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
        let seeds: Vec<_> = fs::read_dir(directory).unwrap().map(Result::unwrap).collect();
        assert!(!seeds.is_empty(), "{name}");
        for seed in seeds {
            let (bytes, is_refused) =
                (fs::read(seed.path()).unwrap(), seed.file_name().as_encoded_bytes().starts_with(b"refused-"));
            assert_eq!(target(&bytes), !is_refused, "{}", seed.path().display());
            (0..bytes.len().min(500)).for_each(|end| _ = target(&bytes[..end]));
        }
    }
}
