//! The start and the end of an output of any length.

use std::collections::VecDeque;

const HEAD: usize = 16 << 10;
const TAIL: usize = 48 << 10;

#[derive(Default)]
pub struct Kept {
    pub head: Vec<u8>,
    pub tail: VecDeque<u8>,
    /// How many bytes are missing between the two.
    pub left_out: usize,
}

impl Kept {
    pub fn add(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..excess);
        self.left_out += excess;
    }

    /// The start, then `gap` if anything is missing, then the end.
    pub fn join(mut self, gap: &str) -> Vec<u8> {
        if self.left_out > 0 {
            self.head.extend(gap.as_bytes());
        }
        self.head.extend(self.tail);
        self.head
    }
}
