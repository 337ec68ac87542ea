//! Which shapes a lane keeps graphs for.
//!
//! A capture costs several direct runs, so evicting the least recently used graph would make a wide spread of shapes
//! slower than no graphs at all. Instead shapes are counted, and once the cache is full a shape takes the place of
//! the rarest graph only when it is clearly more frequent. Counts are halved now and then, so the past fades.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// How many shapes are counted for each graph that may be kept.
const SHAPES_PER_GRAPH: usize = 16;

struct Entry<G> {
    seen: u32,
    graph: Option<G>,
    failures: u32,
    /// How many more uses must pass before the next attempt to capture.
    cooling: u32,
}

pub(super) struct GraphCache<K, G> {
    entries: FxHashMap<K, Entry<G>>,
    capacity: usize,
    graphs: usize,
    /// No graph's count is below this.
    floor: u32,
    since_halving: usize,
}

impl<K: Clone + Eq + Hash, G> GraphCache<K, G> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: FxHashMap::default(), capacity, graphs: 0, floor: 0, since_halving: 0 }
    }

    fn max_entries(&self) -> usize {
        self.capacity.max(16) * SHAPES_PER_GRAPH
    }

    /// Counts a use, and gives the shape's graph if it has one.
    pub(super) fn record_use(&mut self, key: &K) -> Option<&G> {
        self.since_halving += 1;
        let crowded = self.entries.len() >= self.max_entries();
        if self.since_halving >= self.max_entries() * if crowded { 1 } else { 4 } {
            self.halve();
        }
        if !crowded && !self.entries.contains_key(key) {
            self.entry(key);
        }
        let entry = self.entries.get_mut(key)?;
        entry.seen = entry.seen.saturating_add(1);
        entry.cooling = entry.cooling.saturating_sub(1);
        entry.graph.as_ref()
    }

    pub(super) fn has_graph(&self, key: &K) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.graph.is_some())
    }

    pub(super) fn uses(&self, key: &K) -> u32 {
        self.entries.get(key).map_or(0, |entry| entry.seen)
    }

    pub(super) fn has_room(&self) -> bool {
        self.graphs < self.capacity
    }

    fn entry(&mut self, key: &K) -> &mut Entry<G> {
        self.entries.entry(key.clone()).or_insert(Entry { seen: 0, graph: None, failures: 0, cooling: 0 })
    }

    fn halve(&mut self) {
        self.entries.retain(|_, entry| {
            entry.seen /= 2;
            entry.seen > 0 || entry.graph.is_some()
        });
        (self.floor, self.since_halving) = (0, 0);
    }

    fn rarest(&mut self) -> Option<&mut Entry<G>> {
        self.entries.values_mut().filter(|entry| entry.graph.is_some()).min_by_key(|entry| entry.seen)
    }

    /// Whether a shape that has no graph has earned one.
    pub(super) fn deserves_graph(&mut self, key: &K) -> bool {
        let Some(seen) = self.entries.get(key).filter(|entry| entry.cooling == 0).map(|entry| entry.seen) else {
            return false;
        };
        if self.has_room() {
            return seen >= 2;
        }
        let beats = |rival: u32| seen >= rival.saturating_mul(2).saturating_add(8);
        if beats(self.floor) {
            self.floor = self.rarest().map_or(u32::MAX, |entry| entry.seen);
        }
        beats(self.floor)
    }

    /// Keeps the graph of a shape that has none, and gives back the one that had to go.
    pub(super) fn insert(&mut self, key: &K, graph: G) -> Option<G> {
        if self.capacity == 0 {
            return Some(graph);
        }
        let evicted = (self.graphs == self.capacity).then(|| self.rarest()?.graph.take()).flatten();
        self.graphs += usize::from(evicted.is_none());
        self.floor = 0;
        let entry = self.entry(key);
        (entry.graph, entry.failures) = (Some(graph), 0);
        evicted
    }

    /// A neighbour may have spoiled the capture, or the body may never allow one, so attempts thin out.
    pub(super) fn note_failure(&mut self, key: &K) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.cooling = 1 << (2 * entry.failures).min(16);
            entry.failures = entry.failures.saturating_add(1).min(8);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::GraphCache;

    /// Returns the hits and the captures.
    fn serve(cache: &mut GraphCache<u32, ()>, shapes: impl Iterator<Item = u32>) -> (usize, usize) {
        let (mut hits, mut captures) = (0, 0);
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
        let (mut cache, mut random) = (GraphCache::new(256), fastrand::Rng::with_seed(1));
        let (hits, captures) = serve(&mut cache, (0..500_000).map(|_| random.u32(..2560)));
        assert!(hits > 45_000 && captures < hits / 20, "{hits} hits, {captures} captures");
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
