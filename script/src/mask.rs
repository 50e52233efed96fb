//! Takes secrets out of a script's output, wherever its reads happen to be cut.

const MASK: &[u8] = b"***";
/// A shorter line of a secret, such as a lone brace, would mask all kinds of text.
const SHORTEST_LINE: usize = 8;

#[derive(Default)]
pub(crate) struct Masker {
    secrets: Vec<Vec<u8>>,
    /// What may yet turn out to begin a secret.
    held: Vec<u8>,
    /// How many of those bytes belong to one that is masked already.
    covered: usize,
}

impl Masker {
    /// Each line counts by itself too, since an unquoted `echo` joins them.
    pub(crate) fn add(&mut self, secret: &str) {
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE && *line != secret);
        self.secrets.extend(lines.chain([secret]).filter(|text| !text.is_empty()).map(Vec::from));
    }

    /// Passes on all that is certain. With `is_last`, that is all.
    pub(crate) fn push(&mut self, bytes: &[u8], is_last: bool, sink: impl FnOnce(&[u8])) {
        if self.secrets.is_empty() {
            return sink(bytes);
        }
        self.held.extend_from_slice(bytes);
        let (mut masked, mut at) = (Vec::with_capacity(self.held.len()), 0);
        while let Some(rest @ [first, ..]) = self.held.get(at..) {
            let candidates = || self.secrets.iter().filter(|secret| secret[0] == *first);
            if !is_last && candidates().any(|secret| secret.len() > rest.len() && secret.starts_with(rest)) {
                break;
            }
            match candidates().filter(|secret| rest.starts_with(secret)).map(Vec::len).max() {
                Some(length) => {
                    masked.extend(if at >= self.covered { MASK } else { &[] });
                    self.covered = self.covered.max(at + length);
                }
                None if at >= self.covered => masked.push(*first),
                None => {}
            }
            at += 1;
        }
        self.held.drain(..at);
        self.covered = self.covered.saturating_sub(at);
        sink(&masked);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_the_same_wherever_the_output_is_cut() {
        let output = "a ssecret, secretary, two-secret, first line second line, and a secre";
        for size in 1..=output.len() {
            let (mut masker, mut masked) = (Masker::default(), Vec::new());
            ["secret", "retary", "first line\nsecond line"].into_iter().for_each(|secret| masker.add(secret));
            output.as_bytes().chunks(size).for_each(|chunk| masker.push(chunk, false, |bytes| masked.extend(bytes)));
            masker.push(&[], true, |bytes| masked.extend(bytes));
            assert_eq!(String::from_utf8_lossy(&masked), "a s***, ***, two-***, *** ***, and a secre", "{size}");
        }
    }
}
