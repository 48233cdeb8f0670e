//! Forwarding tables, and their blocks.

use std::fmt;
use std::ops::Index;
use std::sync::{Arc, Mutex, PoisonError};

use mad_wire::PortNum;
use rustc_hash::FxHashSet;

pub(crate) const NO_ROUTE: u8 = PortNum::NONE.0;
/// The entries in a block, which is what one SMP carries.
pub(crate) const BLOCK: usize = 64;
/// The entries in a page, which is what tables share in memory.
pub(crate) const PAGE: usize = 4 * BLOCK;

type Block = [u8; BLOCK];
type Page = [u8; PAGE];

static BLANK_PAGE: Page = [NO_ROUTE; PAGE];

/// A switch's linear forwarding table: the output port for each LID, or [`PortNum::NONE`].
///
/// It is kept in pages. A clone shares all of them, and a change copies only the page that it falls in, so a repair
/// that moves one entry on a thousand switches stays cheap. The switches of a fat tree also have most pages in common
/// with each other, and a [`PagePool`] keeps one copy of those.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Lft {
    /// Past `len`, the last one holds `NO_ROUTE`.
    pages: Arc<[Arc<Page>]>,
    len: usize,
}

impl Lft {
    /// A table with no routes.
    pub fn blank(len: usize) -> Lft {
        Lft { pages: std::iter::repeat_n(Arc::new(BLANK_PAGE), len.div_ceil(PAGE)).collect(), len }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn get(&self, lid: usize) -> Option<&u8> {
        if lid < self.len { Some(&self.pages.get(lid / PAGE)?[lid % PAGE]) } else { None }
    }

    /// The port for a LID, which is `NO_ROUTE` past the table's end.
    #[inline]
    pub(crate) fn port(&self, lid: usize) -> u8 {
        self.pages.get(lid / PAGE).map_or(NO_ROUTE, |page| page[lid % PAGE])
    }

    /// The entries, a page at a time.
    pub fn chunks(&self) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        self.pages.iter().enumerate().map(|(number, page)| &page[..PAGE.min(self.len - number * PAGE)])
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &u8> + Clone {
        self.chunks().flatten()
    }

    pub fn contains(&self, port: &u8) -> bool {
        self.chunks().any(|chunk| chunk.contains(port))
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.chunks().collect::<Vec<_>>().concat()
    }

    /// A block that lies wholly within the table.
    pub fn block(&self, number: usize) -> Option<&Block> {
        if (number + 1) * BLOCK <= self.len { Some(self.entries_from(number * BLOCK)) } else { None }
    }

    /// `N` entries, with `NO_ROUTE` past the table's end. `N` divides a page, and `first` is a multiple of it.
    pub(crate) fn entries_from<const N: usize>(&self, first: usize) -> &[u8; N] {
        const { assert!(PAGE.is_multiple_of(N)) };
        let page = self.pages.get(first / PAGE).map_or(&BLANK_PAGE, Arc::as_ref);
        &page.as_chunks().0[first % PAGE / N]
    }

    /// Changes the entry of a LID within the table. A table that does not change stays shared.
    pub fn set(&mut self, lid: usize, port: u8) {
        if self[lid] != port {
            self.page_mut(lid / PAGE)[lid % PAGE] = port;
        }
    }

    /// Changes a block, if it lies within the table.
    pub fn set_block(&mut self, number: usize, ports: &Block) {
        if self.block(number).is_some_and(|held| held != ports) {
            let first = number * BLOCK;
            self.page_mut(first / PAGE)[first % PAGE..][..BLOCK].copy_from_slice(ports);
        }
    }

    /// Like [`Lft::set_block`], but a page that then equals that of `model` is shared with it, and so is a whole table.
    pub fn set_block_towards(&mut self, model: &Lft, number: usize, ports: &Block) {
        let page = number * BLOCK / PAGE;
        let start = number * BLOCK % PAGE;
        let completes_page = self.len == model.len
            && model.block(number) == Some(ports)
            && self.pages[page][..start] == model.pages[page][..start]
            && self.pages[page][start + BLOCK..] == model.pages[page][start + BLOCK..];
        if !completes_page {
            self.set_block(number, ports);
        } else if self.pages[..page] == model.pages[..page] && self.pages[page + 1..] == model.pages[page + 1..] {
            self.clone_from(model);
        } else {
            Arc::make_mut(&mut self.pages)[page] = model.pages[page].clone();
        }
    }

    fn page_mut(&mut self, number: usize) -> &mut Page {
        Arc::make_mut(&mut Arc::make_mut(&mut self.pages)[number])
    }

    /// Whether the two are known to be equal without a look at their entries.
    pub fn ptr_eq(a: &Lft, b: &Lft) -> bool {
        Arc::ptr_eq(&a.pages, &b.pages) && a.len == b.len
    }

    pub fn starts_with(&self, start: &Lft) -> bool {
        start.len <= self.len && self.resized(start.len) == *start
    }

    /// The table cut or padded to `len`.
    pub fn resized(&self, len: usize) -> Lft {
        if len == self.len {
            return self.clone();
        }
        let padding = std::iter::repeat(Arc::new(BLANK_PAGE));
        let pages = self.pages.iter().cloned().chain(padding).take(len.div_ceil(PAGE)).collect();
        let mut table = Lft { pages, len };
        if len < self.len && !len.is_multiple_of(PAGE) {
            table.page_mut(len / PAGE)[len % PAGE..].fill(NO_ROUTE);
        }
        table
    }
}

impl Index<usize> for Lft {
    type Output = u8;

    #[inline]
    fn index(&self, lid: usize) -> &u8 {
        self.get(lid).expect("the LID is within the table")
    }
}

fn padded(entries: &[u8]) -> Page {
    let mut page = BLANK_PAGE;
    page[..entries.len()].copy_from_slice(entries);
    page
}

impl From<&[u8]> for Lft {
    fn from(entries: &[u8]) -> Lft {
        Lft { pages: entries.chunks(PAGE).map(|chunk| Arc::new(padded(chunk))).collect(), len: entries.len() }
    }
}

impl From<Vec<u8>> for Lft {
    fn from(entries: Vec<u8>) -> Lft {
        Lft::from(&entries[..])
    }
}

impl FromIterator<u8> for Lft {
    fn from_iter<Entries: IntoIterator<Item = u8>>(entries: Entries) -> Lft {
        Lft::from(Vec::from_iter(entries))
    }
}

impl fmt::Debug for Lft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Makes tables that share their equal pages. It keeps each page alive, so it is dropped once the tables are made.
#[derive(Default)]
pub struct PagePool(Mutex<FxHashSet<Arc<Page>>>);

impl PagePool {
    pub fn table(&self, entries: &[u8]) -> Lft {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pages = Vec::new();
        for page in entries.chunks(PAGE).map(padded) {
            if let Some(shared) = known.get(&page) {
                pages.push(shared.clone());
            } else {
                let new = Arc::new(page);
                known.insert(new.clone());
                pages.push(new);
            }
        }
        Lft { pages: pages.into(), len: entries.len() }
    }
}

pub(crate) fn block_of(table: &Lft, block: usize) -> Block {
    *table.entries_from(block * BLOCK)
}

/// The numbers of the blocks of `new` that `old` does not hold.
pub(crate) fn changed_blocks(old: &Lft, new: &Lft) -> Vec<usize> {
    let mut changed = Vec::new();
    if Lft::ptr_eq(old, new) {
        return changed;
    }
    for (number, page) in new.pages.iter().enumerate() {
        if old.pages.get(number).is_some_and(|held| Arc::ptr_eq(held, page)) {
            continue;
        }
        for block in number * PAGE / BLOCK..new.len.min((number + 1) * PAGE) / BLOCK {
            if old.entries_from::<BLOCK>(block * BLOCK) != new.entries_from(block * BLOCK) {
                changed.push(block);
            }
        }
    }
    changed
}

/// The LIDs whose entries in `new` are not those in `old`.
pub(crate) fn changed_lids<'a>(old: &'a Lft, new: &'a Lft) -> impl Iterator<Item = usize> + 'a {
    changed_blocks(old, new).into_iter().flat_map(|block| {
        let old = block_of(old, block);
        let new = block_of(new, block);
        (0..BLOCK).filter(move |&entry| old[entry] != new[entry]).map(move |entry| block * BLOCK + entry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_behaves_as_a_list_of_entries_and_leaves_its_clones_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pool = PagePool::default();
        let mut entries = vec![1; 3 * PAGE];
        let mut table = pool.table(&entries);
        for _ in 0..500 {
            let entries_before = entries.clone();
            let before = table.clone();
            let block = rng.usize(..entries.len() / BLOCK);
            let ports = [rng.u8(..2); BLOCK];
            match rng.u8(..8) {
                0 => {
                    entries.resize(rng.usize(BLOCK..4 * PAGE), NO_ROUTE);
                    table = table.resized(entries.len());
                    assert_eq!(table.starts_with(&before), entries.len() >= entries_before.len());
                }
                1 => {
                    entries[block * BLOCK] = 7;
                    table.set(block * BLOCK, 7);
                }
                kind => {
                    entries[block * BLOCK..][..BLOCK].copy_from_slice(&ports);
                    let model = if kind % 2 == 0 { pool.table(&entries) } else { pool.table(&vec![1; entries.len()]) };
                    table.set_block_towards(&model, block, &ports);
                    assert_eq!(Lft::ptr_eq(&table, &model), table == model);
                    let changed = if entries == entries_before { vec![] } else { vec![block] };
                    assert_eq!(changed_blocks(&before, &table), changed);
                }
            }
            assert_eq!((table.to_vec(), before.to_vec()), (entries.clone(), entries_before));
            assert_eq!(table, Lft::from(&entries[..]));
            assert_eq!((table.get(entries.len()), table.port(entries.len())), (None, NO_ROUTE));
        }
    }
}
