//! Which shapes a lane keeps graphs for.
//!
//! A capture costs several direct runs, so evicting the least recently used graph would make a wide spread of shapes
//! slower than no graphs at all. Instead shapes are counted, and once the cache is full a shape takes the place of
//! the rarest graph only when it is clearly more frequent. Counts are halved now and then, so the past fades.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// How many shapes are counted for each graph that may be kept.
const SHAPES_PER_GRAPH: usize = 16;
/// Up to this many shapes, each is captured as soon as it recurs.
const FEW_SHAPES: usize = 32;
/// With this many captures that have never been used, a shape that recurs once is no longer enough.
const MANY_UNUSED: usize = 64;
/// Where shapes seldom recur, one is captured only at this use, so that captures do not cost more than they save.
const USES_WHEN_WARY: u32 = 8;
const NEVER: u32 = u32::MAX;

struct Entry<G> {
    seen: u32,
    graph: Option<G>,
    /// The uses since it was last captured.
    uses_of_graph: u32,
    /// Whether it had a graph that went stale, and so gets another without earning it again.
    is_owed: bool,
    failures: u32,
    /// How many more uses must pass before the next attempt to capture.
    cooling: u32,
}

pub(crate) struct GraphCache<K, G> {
    entries: FxHashMap<K, Entry<G>>,
    capacity: usize,
    graphs: usize,
    /// No graph's count is below this.
    floor: u32,
    since_halving: usize,
    /// The uses, and those of them that were of a new shape. Both fade with the counts.
    all_uses: usize,
    first_uses: usize,
    unused_captures: usize,
}

impl<G> Entry<G> {
    fn cool_down(&mut self) {
        self.cooling = 1 << (2 * self.failures).min(16);
        self.failures = self.failures.saturating_add(1).min(8);
    }
}

impl<K: Clone + Eq + Hash, G> GraphCache<K, G> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            entries: FxHashMap::default(),
            capacity,
            graphs: 0,
            floor: 0,
            since_halving: 0,
            all_uses: 0,
            first_uses: 0,
            unused_captures: 0,
        }
    }

    fn max_entries(&self) -> usize {
        self.capacity.max(16) * SHAPES_PER_GRAPH
    }

    /// Counts a use, and gives the shape's graph if it has one.
    pub(crate) fn record_use(&mut self, key: &K) -> Option<&G> {
        self.since_halving += 1;
        let crowded = self.entries.len() >= self.max_entries();
        if self.since_halving >= self.max_entries() * if crowded { 1 } else { 4 } {
            self.halve();
        }
        self.all_uses += 1;
        if !self.entries.contains_key(key) {
            self.first_uses += 1;
            if !crowded {
                self.entry(key);
            }
        }
        let entry = self.entries.get_mut(key)?;
        entry.seen = entry.seen.saturating_add(1);
        entry.cooling = entry.cooling.saturating_sub(1);
        if entry.graph.is_some() {
            if entry.uses_of_graph == 0 {
                self.unused_captures = self.unused_captures.saturating_sub(1);
            }
            entry.uses_of_graph = entry.uses_of_graph.saturating_add(1);
        }
        entry.graph.as_ref()
    }

    pub(crate) fn get(&self, key: &K) -> Option<&G> {
        self.entries.get(key)?.graph.as_ref()
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut G> {
        self.entries.get_mut(key)?.graph.as_mut()
    }

    pub(crate) fn graphs(&self) -> impl Iterator<Item = &G> {
        self.entries.values().filter_map(|entry| entry.graph.as_ref())
    }

    pub(crate) fn has_graph(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    pub(crate) fn uses(&self, key: &K) -> u32 {
        self.entries.get(key).map_or(0, |entry| entry.seen)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.graphs < self.capacity
    }

    fn entry(&mut self, key: &K) -> &mut Entry<G> {
        let new = Entry { seen: 0, graph: None, uses_of_graph: 0, is_owed: false, failures: 0, cooling: 0 };
        self.entries.entry(key.clone()).or_insert(new)
    }

    fn halve(&mut self) {
        self.entries.retain(|_, entry| {
            entry.seen /= 2;
            entry.seen > 0 || entry.graph.is_some()
        });
        self.floor = 0;
        self.since_halving = 0;
        self.all_uses /= 2;
        self.first_uses /= 2;
        self.unused_captures /= 2;
    }

    fn rarest(&mut self) -> Option<&mut Entry<G>> {
        self.entries.values_mut().filter(|entry| entry.graph.is_some()).min_by_key(|entry| entry.seen)
    }

    pub(crate) fn is_owed(&self, key: &K) -> bool {
        self.has_room() && self.entries.get(key).is_some_and(|entry| entry.is_owed && entry.cooling == 0)
    }

    /// Whether a shape that has no graph has earned one.
    pub(crate) fn deserves_graph(&mut self, key: &K) -> bool {
        let Some(seen) = self.entries.get(key).filter(|entry| entry.cooling == 0).map(|entry| entry.seen) else {
            return false;
        };
        if self.has_room() {
            let shapes_recur = self.entries.len() <= FEW_SHAPES || self.first_uses * 2 <= self.all_uses;
            let is_wary = !shapes_recur || self.unused_captures >= MANY_UNUSED;
            return seen >= if is_wary { USES_WHEN_WARY } else { 2 };
        }
        let beats = |rival: u32| seen >= rival.saturating_mul(2).saturating_add(8);
        if beats(self.floor) {
            self.floor = self.rarest().map_or(u32::MAX, |entry| entry.seen);
        }
        beats(self.floor)
    }

    /// Keeps the graph of a shape that has none, and gives back the one that had to go.
    pub(crate) fn insert(&mut self, key: &K, graph: G) -> Option<G> {
        if self.capacity == 0 {
            return Some(graph);
        }
        let evicted = if self.has_room() { None } else { self.rarest().and_then(|entry| entry.graph.take()) };
        self.graphs += usize::from(evicted.is_none());
        self.unused_captures += 1;
        self.floor = 0;
        let entry = self.entry(key);
        entry.graph = Some(graph);
        entry.uses_of_graph = 0;
        entry.is_owed = false;
        evicted
    }

    pub(crate) fn take(&mut self, key: &K) -> Option<G> {
        let graph = self.entries.get_mut(key)?.graph.take()?;
        self.graphs -= 1;
        Some(graph)
    }

    /// Undoes a `take`.
    pub(crate) fn put_back(&mut self, key: &K, graph: G) {
        self.entry(key).graph = Some(graph);
        self.graphs += 1;
    }

    /// Drops a graph that its present use has found stale. Attempts thin out if graphs keep going stale unused.
    pub(crate) fn discard(&mut self, key: &K) {
        self.take(key);
        let entry = self.entry(key);
        entry.is_owed = true;
        if entry.uses_of_graph > 1 {
            entry.failures = 0;
        } else if entry.failures == 0 {
            entry.failures = 1;
        } else {
            entry.cool_down();
        }
    }

    /// Returns how many there were. Shapes that were refused get another chance too.
    pub(crate) fn discard_all(&mut self) -> usize {
        for entry in self.entries.values_mut() {
            entry.is_owed |= entry.graph.take().is_some();
            entry.cooling = 0;
        }
        self.unused_captures = 0;
        std::mem::take(&mut self.graphs)
    }

    /// A neighbour may have spoiled the capture, or the body may never allow one, so attempts thin out.
    ///
    /// Returns how many have failed.
    pub(crate) fn note_failure(&mut self, key: &K) -> u32 {
        let Some(entry) = self.entries.get_mut(key) else { return 1 };
        self.unused_captures += usize::from(entry.failures == 0);
        entry.cool_down();
        entry.failures
    }

    /// The shape is not captured again, except by warming up.
    pub(crate) fn refuse(&mut self, key: &K) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.cooling = NEVER;
            self.unused_captures += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::GraphCache;

    /// Returns the hits and the captures.
    fn serve(cache: &mut GraphCache<u32, ()>, shapes: impl Iterator<Item = u32>) -> (usize, usize) {
        let mut hits = 0;
        let mut captures = 0;
        for shape in shapes {
            if cache.record_use(&shape).is_some() {
                hits += 1;
            } else if cache.deserves_graph(&shape) {
                cache.insert(&shape, ());
                captures += 1;
            }
            assert!(cache.graphs <= cache.capacity && cache.entries.len() <= cache.max_entries());
        }
        (hits, captures)
    }

    #[test]
    fn ten_times_too_many_shapes_do_not_churn() {
        let mut cache = GraphCache::new(256);
        let mut random = fastrand::Rng::with_seed(1);
        let (hits, captures) = serve(&mut cache, (0..500_000).map(|_| random.u32(..2560)));
        assert!(hits > 45_000 && captures < hits / 20, "{hits} hits, {captures} captures");
    }

    #[test]
    fn shapes_that_seldom_recur_are_hardly_captured() {
        let mut cache = GraphCache::new(256);
        let mut random = fastrand::Rng::with_seed(1);
        let (_, captures) = serve(&mut cache, (0..2000).map(|_| random.u32(..2000)));
        assert!(captures <= 2, "{captures} captures");
        let (_, captures) = serve(&mut GraphCache::new(256), (0..2000).map(|i| i / 2));
        assert_eq!(captures, super::MANY_UNUSED);
    }

    #[test]
    fn a_new_working_set_takes_over() {
        let mut cache = GraphCache::new(4);
        serve(&mut cache, (0..10_000).map(|i| i % 4));
        serve(&mut cache, (0..10_000).map(|i| 10 + i % 4));
        assert_eq!(serve(&mut cache, (0..100).map(|i| 10 + i % 4)), (100, 0));
    }

    #[test]
    fn shapes_that_never_recur_take_bounded_memory() {
        assert_eq!(serve(&mut GraphCache::new(4), 0..100_000), (0, 0));
    }
}
