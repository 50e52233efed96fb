//! Masks secrets in a script's output, even if a secret is split across reads.

const MASK: &[u8] = b"***";
/// Shorter lines of a secret are not masked separately. A line such as a single brace would match unrelated text.
const MIN_LINE_LENGTH: usize = 8;

#[derive(Default)]
pub(crate) struct Masker {
    secrets: Vec<Vec<u8>>,
    /// Bytes that may be the start of a secret.
    pending: Vec<u8>,
    /// How many of the pending bytes belong to a secret that is already masked.
    covered: usize,
}

impl Masker {
    /// Each line of the secret is also masked separately, because an unquoted `echo` joins the lines with spaces.
    pub(crate) fn add(&mut self, secret: &str) {
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_LENGTH && *line != secret);
        self.secrets.extend(lines.chain([secret]).filter(|text| !text.is_empty()).map(Vec::from));
    }

    /// Passes on the bytes that cannot be the start of a secret. With `is_last`, passes on everything.
    pub(crate) fn push(&mut self, bytes: &[u8], is_last: bool, sink: impl FnOnce(&[u8])) {
        if self.secrets.is_empty() {
            return sink(bytes);
        }
        self.pending.extend_from_slice(bytes);
        let (mut masked, mut at) = (Vec::with_capacity(self.pending.len()), 0);
        while let Some(rest @ [first, ..]) = self.pending.get(at..) {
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
        self.pending.drain(..at);
        self.covered = self.covered.saturating_sub(at);
        sink(&masked);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_the_same_wherever_the_output_is_split() {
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
