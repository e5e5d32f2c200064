//! Finds which of many strings a text starts with, in one pass over the text.

/// Sorted and distinct.
#[derive(Default)]
pub(super) struct Prefixes(Vec<String>);

impl FromIterator<String> for Prefixes {
    fn from_iter<T: IntoIterator<Item = String>>(strings: T) -> Self {
        let mut sorted = Vec::from_iter(strings);
        sorted.sort_unstable();
        sorted.dedup();
        Self(sorted)
    }
}

impl Prefixes {
    /// The non-empty strings that `text` starts with, shortest first.
    pub fn of<'s>(&'s self, text: &str) -> impl Iterator<Item = &'s str> {
        let mut candidates = self.0.as_slice();
        let narrow = move |(at, byte): (usize, u8)| {
            let start = candidates.partition_point(|string| string.as_bytes().get(at) < Some(&byte));
            let end = candidates.partition_point(|string| string.as_bytes().get(at) <= Some(&byte));
            candidates = &candidates[start..end];
            let shortest = candidates.first()?;
            Some((shortest.len() == at + 1).then_some(shortest.as_str()))
        };
        text.bytes().enumerate().map_while(narrow).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_is_found_shortest_first() {
        let known: Prefixes =
            ["añb", "a", "", "b", "añ", "a", "aó", "añbc"].map(String::from).into_iter().collect();
        assert_eq!(Vec::from_iter(known.of("añb c")), ["a", "añ", "añb"]);
        assert_eq!(known.of("c").chain(known.of("")).count(), 0);
    }
}
