//! Tells in one step whether a property may be one of a few that are wanted.

/// A set of names as JSON spells them, with one bit for each name's hash. It may hold others too.
#[derive(Clone, Copy, Debug, Default)]
pub struct NameFilter([u64; 4]);

/// Where a name falls in a [`NameFilter`].
#[derive(Clone, Copy)]
pub(crate) struct NameHash(usize);

impl NameHash {
    /// `first` and `last` are the bytes just within the name's quotes.
    #[inline(always)]
    pub fn new(length: usize, first: u8, last: u8) -> Self {
        Self(length * 31 + usize::from(first) * 7 + usize::from(last))
    }

    fn of(name: &str) -> Self {
        let (first, last) = (name.bytes().next(), name.bytes().next_back());
        Self::new(name.len(), first.unwrap_or(b'"'), last.unwrap_or(b'"'))
    }
}

impl NameFilter {
    pub const ALL: Self = Self([u64::MAX; 4]);

    pub fn of(names: &[String]) -> Self {
        let mut filter = Self::default();
        names.iter().for_each(|name| filter.insert(NameHash::of(name)));
        filter
    }

    #[inline(always)]
    pub(crate) fn may_have(&self, NameHash(hash): NameHash) -> bool {
        self.0[hash / 64 % 4] & (1 << (hash % 64)) != 0
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, NameHash(hash): NameHash) {
        self.0[hash / 64 % 4] |= 1 << (hash % 64);
    }
}
