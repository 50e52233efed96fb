//! Truncates a script's output. The head is passed on immediately, and the tail when the script ends.

use std::collections::VecDeque;

use lastrites_protocol::{OUTPUT_HEAD, OUTPUT_TAIL};

const TAIL: usize = OUTPUT_TAIL as usize;

pub(crate) struct Truncator<'a> {
    sink: &'a mut dyn FnMut(&[u8]),
    head_left: usize,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl<'a> Truncator<'a> {
    pub(crate) fn new(sink: &'a mut dyn FnMut(&[u8])) -> Self {
        Self { sink, head_left: OUTPUT_HEAD as usize, tail: VecDeque::new(), dropped: 0 }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_left));
        self.head_left -= head.len();
        self.emit(head);
        for piece in rest.chunks(TAIL) {
            let excess = (self.tail.len() + piece.len()).saturating_sub(TAIL);
            self.tail.drain(..excess);
            self.dropped += excess as u64;
            self.tail.reserve_exact(TAIL - self.tail.len());
            self.tail.extend(piece);
        }
    }

    pub(crate) fn finish(mut self) {
        if self.dropped > 0 {
            self.emit(format!("\n[lastrites: {} bytes left out]\n", self.dropped).as_bytes());
        }
        let tail = std::mem::take(&mut self.tail);
        let (older, newer) = tail.as_slices();
        self.emit(older);
        self.emit(newer);
    }

    fn emit(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            (self.sink)(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: usize = OUTPUT_HEAD as usize;

    fn written_and_retained(length: usize) -> (Vec<u8>, Vec<u8>) {
        let written: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
        let mut result = Vec::new();
        let mut sink = |bytes: &[u8]| result.extend_from_slice(bytes);
        let mut truncator = Truncator::new(&mut sink);
        written.chunks(50_001).for_each(|chunk| truncator.push(chunk));
        truncator.finish();
        (written, result)
    }

    #[test]
    fn output_that_just_fits_has_no_gap() {
        let (written, retained) = written_and_retained(HEAD + TAIL);
        assert!(written == retained);
    }

    #[test]
    fn the_gap_is_marked_with_its_size() {
        let (written, retained) = written_and_retained(HEAD + 70_000 + TAIL);
        let mark = b"\n[lastrites: 70000 bytes left out]\n";
        assert!(retained == [&written[..HEAD], mark, &written[HEAD + 70_000..]].concat());
    }
}
