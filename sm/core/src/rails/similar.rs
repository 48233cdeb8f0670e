//! Which servers are similar, and so may be compared.
//!
//! A login node with one adapter is not a GPU server that has lost seven, although both may sit on one leaf. Two things
//! tell them apart: a server's *layout*, which is the list of its slots, and its [`ServerKind`].

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{CabledServer, Slot};

/// Only this many of the commonest layouts count as what a server should have, since hosts can make up any number.
pub(super) const MOST_LAYOUTS: usize = 32;

/// What servers of one kind have in common besides their layout: the words in their names, and their adapters' model.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ServerKind {
    words: String,
    device_id: u16,
}

impl ServerKind {
    /// A single letter, as in `a05-p1-dgx-01`, usually names a place. It counts only at the end, as in `hpc-g01`.
    pub fn new(name: &str, device_id: u16) -> ServerKind {
        let host = name.split('.').next().unwrap_or(name);
        let mut runs = host.split(|c: char| !c.is_alphabetic()).filter(|run| !run.is_empty());
        let last = runs.next_back();
        ServerKind { words: runs.filter(|run| run.len() > 1).chain(last).collect(), device_id }
    }
}

/// The similar servers of one group, which should all have the same layout.
pub(super) struct Family<'a> {
    pub slots: Vec<Slot<'a>>,
    /// The kind of most of them. It is `None` where their names are arbitrary.
    pub kind: Option<ServerKind>,
    pub servers: Vec<CabledServer<'a>>,
}

/// How many servers of the whole fabric have each layout.
pub(super) struct LayoutCounts<'a> {
    counts: FxHashMap<Vec<Slot<'a>>, usize>,
}

fn kind_of_most(servers: &[&CabledServer]) -> Option<ServerKind> {
    let mut kinds: Vec<&ServerKind> = servers.iter().map(|server| &server.kind).collect();
    kinds.sort_unstable();
    let middle = *kinds.get(kinds.len() / 2)?;
    (2 * kinds.iter().filter(|kind| **kind == middle).count() > kinds.len()).then(|| middle.clone())
}

impl<'a> LayoutCounts<'a> {
    pub fn new(servers: &[CabledServer<'a>]) -> LayoutCounts<'a> {
        let mut counts = FxHashMap::default();
        for server in servers {
            *counts.entry(server.slots()).or_default() += 1;
        }
        LayoutCounts { counts }
    }

    /// Sorts a group by layout. A server with only a part of a more usual layout is taken to lack the rest.
    pub fn families(&self, group: &[&CabledServer<'a>]) -> Vec<Family<'a>> {
        let mut by_layout = FxHashMap::<Vec<Slot>, Vec<&CabledServer>>::default();
        for &server in group {
            by_layout.entry(server.slots()).or_default().push(server);
        }
        let mut layouts: Vec<(Vec<Slot>, Vec<&CabledServer>)> = by_layout.into_iter().collect();
        layouts.sort_by_key(|(slots, servers)| (Reverse(slots.len()), Reverse(servers.len()), servers[0].name));

        // Each family with the number of its servers that have the whole layout.
        let mut families = Vec::<(Family, usize)>::new();
        for (slots, servers) in layouts {
            let here = servers.len();
            let everywhere = self.counts[&slots];
            let mut rest = Vec::new();
            for server in servers {
                let fuller = families.iter_mut().take(MOST_LAYOUTS).filter(|(family, whole)| {
                    let has = slots.len();
                    let wants = family.slots.len();
                    let is_part = has < wants && slots.iter().all(|slot| family.slots.contains(slot));
                    let is_usual = *whole >= here.max(2) || self.counts[&family.slots] >= everywhere.max(2);
                    let is_similar = family.kind.as_ref() == Some(&server.kind) || has >= 3 && 2 * has > wants;
                    let is_smaller_model = here >= 3 && 2 * has <= wants && wants > 2;
                    is_part && is_usual && is_similar && !is_smaller_model
                });
                match fuller.max_by_key(|(_, whole)| *whole) {
                    Some((family, _)) => family.servers.push(server.clone()),
                    None => rest.push(server),
                }
            }
            let kind = kind_of_most(&rest);
            // Servers of any kind have one port or two, so there the name has to be alike too.
            if slots.len() <= 2 && kind.is_some() {
                rest.retain(|server| Some(&server.kind) == kind.as_ref());
            }
            if !rest.is_empty() {
                let whole = rest.len();
                families.push((Family { slots, kind, servers: rest.into_iter().cloned().collect() }, whole));
            }
        }
        let mut families: Vec<Family> = families.into_iter().map(|(family, _)| family).collect();
        for family in &mut families {
            family.servers.sort_by_key(|server| server.name);
        }
        families
    }
}
