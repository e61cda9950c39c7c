//! Runs of a queue's offsets that have something in common.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Each run's end and mark, by its start. Runs do not overlap.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Marks<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Marks<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy + PartialEq> Marks<T> {
    pub(super) fn get(&self, offset: u64) -> Option<T> {
        self.run_of(offset).map(|(_, mark)| mark)
    }

    /// The first offset from this one on that has no mark.
    pub(super) fn next_unmarked(&self, mut offset: u64) -> u64 {
        while let Some((end, _)) = self.run_of(offset) {
            offset = end;
        }
        offset
    }

    /// How many offsets from `start` on have a mark.
    pub(super) fn count_from(&self, start: u64) -> u64 {
        self.0.iter().map(|(first, (end, _))| end.saturating_sub(start.max(*first))).sum()
    }

    /// Marks offsets, whatever marks they had.
    pub(super) fn set(&mut self, mut run: Range<u64>, mark: T) {
        self.clear(run.clone());
        if let Some((&start, &(end, other))) = self.0.range(..run.start).next_back()
            && (end, other) == (run.start, mark)
        {
            run.start = start;
        }
        if let Some(&(end, _)) = self.0.get(&run.end).filter(|(_, other)| *other == mark) {
            self.0.remove(&run.end);
            run.end = end;
        }
        self.0.insert(run.start, (run.end, mark));
    }

    pub(super) fn clear(&mut self, run: Range<u64>) {
        while let Some((&start, &(end, mark))) = self.0.range(..run.end).next_back()
            && end > run.start
            && !run.is_empty()
        {
            self.0.remove(&start);
            self.0.extend((end > run.end).then_some((run.end, (end, mark))));
            self.0.extend((start < run.start).then_some((start, (run.start, mark))));
        }
    }

    fn run_of(&self, offset: u64) -> Option<(u64, T)> {
        self.0.range(..=offset).next_back().map(|(_, run)| *run).filter(|(end, _)| offset < *end)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn runs_say_what_a_mark_for_each_offset_would() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(8);
        let (mut marks, mut plain) = (Marks::default(), [None; 41]);
        for _ in 0..2000 {
            let start = random.random_range(0..32);
            let run = start..start + random.random_range(1..8);
            let mark = Some(random.random_range(0..3)).filter(|mark| *mark > 0);
            plain[run.start as usize..run.end as usize].fill(mark);
            match mark {
                Some(mark) => marks.set(run, mark),
                None => marks.clear(run),
            }
            for (offset, mark) in (0..).zip(plain) {
                let rest = &plain[offset as usize..];
                let gap = rest.iter().position(Option::is_none).unwrap() as u64;
                assert_eq!(marks.get(offset), mark);
                assert_eq!(marks.next_unmarked(offset), offset + gap);
                assert_eq!(marks.count_from(offset), rest.iter().flatten().count() as u64);
            }
            let runs = plain.chunk_by(PartialEq::eq).filter(|run| run[0].is_some());
            assert_eq!(marks.0.len(), runs.count());
        }
    }
}
