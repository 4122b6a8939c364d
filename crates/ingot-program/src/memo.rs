use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ingot_graph::{Key, Result};
use ingot_tensor::ALIGNMENT;
use rustc_hash::FxHashMap;

use crate::Storage;

/// A derived constant, in the layout that a kernel reads. It is aligned.
#[derive(Debug)]
pub struct Blob {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.range.clone()]
    }
}

/// The derived constants of one model, shared by all of its programs.
///
/// An entry lives as long as a program uses it, so whatever bounds the programs bounds the memo.
#[derive(Debug, Default)]
pub struct Memo(Mutex<FxHashMap<Key, Weak<Blob>>>);

impl Memo {
    /// Returns a blob for each distinct key and size, and how many bytes had to be derived for that.
    ///
    /// `derive` is called once, with the index and the zeroed bytes of each blob that is missing. Those lie in
    /// one allocation, in the order given.
    pub fn fetch(
        &self,
        wanted: &[(Key, usize)],
        derive: impl FnOnce(Vec<(usize, &mut [u8])>) -> Result<()>,
    ) -> Result<(Vec<Arc<Blob>>, usize)> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found: Vec<_> = wanted.iter().map(|(key, _)| entries.get(key).and_then(Weak::upgrade)).collect();
        let missing = || (0..wanted.len()).filter(|&index| found[index].is_none());
        let room = |index: usize| wanted[index].1.next_multiple_of(ALIGNMENT);

        let mut storage = Storage::new(missing().map(room).sum())?;
        let mut rest = &mut storage[..];
        let blanks = missing().filter_map(|index| {
            let blank = rest.split_off_mut(..room(index))?;
            Some((index, &mut blank[..wanted[index].1]))
        });
        derive(blanks.collect())?;

        if entries.len() + missing().count() > entries.capacity() {
            entries.retain(|_, blob| blob.strong_count() > 0);
        }
        let (storage, mut end) = (Arc::new(storage), 0);
        let blobs = found.into_iter().enumerate().map(|(index, found)| {
            found.unwrap_or_else(|| {
                let (key, bytes) = wanted[index];
                let blob = Arc::new(Blob { storage: storage.clone(), range: end..end + bytes });
                end += room(index);
                entries.insert(key, Arc::downgrade(&blob));
                blob
            })
        });
        Ok((blobs.collect(), storage.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_is_derived_once_while_it_is_in_use() {
        let memo = Memo::default();
        let fetch = |names: &[u8]| {
            let mut derived = Vec::new();
            let wanted: Vec<_> = names.iter().map(|name| (Key::of(name), 3)).collect();
            let fill = |blanks: Vec<(usize, &mut [u8])>| {
                for (index, bytes) in blanks {
                    bytes.fill(names[index]);
                    derived.push(names[index]);
                }
                Ok(())
            };
            let (blobs, _) = memo.fetch(&wanted, fill).unwrap();
            assert!(blobs.iter().zip(names).all(|(blob, &name)| blob[..] == [name; 3]));
            (blobs, derived)
        };
        let (first, derived) = fetch(&[1, 2]);
        assert_eq!(derived, [1, 2]);
        let (_second, derived) = fetch(&[3, 2, 4]);
        assert_eq!(derived, [3, 4]);
        drop(first);
        assert_eq!(fetch(&[1, 2]).1, [1]);
    }
}
