//! Which servers are of one kind, and so may be compared.
//!
//! A login node with one adapter is no GPU server that has lost seven, although both may sit on one leaf. A server's
//! *outfit* is the list of its slots.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{CabledServer, Slot};

/// Only this many of the commonest outfits count as what a server should have, since hosts can make up any number.
pub(super) const MOST_OUTFITS: usize = 32;

/// What servers of one kind have in common besides their outfit: the words in their names, and their adapters' model.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Kin {
    words: String,
    device_id: u16,
}

impl Kin {
    /// A single letter, as in `a05-p1-dgx-01`, usually names a place. It counts only at the end, as in `hpc-g01`.
    pub fn new(name: &str, device_id: u16) -> Kin {
        let host = name.split('.').next().unwrap_or(name);
        let mut runs = host.split(|c: char| !c.is_alphabetic()).filter(|run| !run.is_empty());
        let last = runs.next_back();
        Kin { words: runs.filter(|run| run.len() > 1).chain(last).collect(), device_id }
    }
}

/// The servers of one group that should have the same outfit.
pub(super) struct Family<'a> {
    pub slots: Vec<Slot<'a>>,
    /// That of most of them. There is none where names are arbitrary.
    pub kin: Option<Kin>,
    pub servers: Vec<CabledServer<'a>>,
}

/// How many servers of the whole fabric have each outfit.
pub(super) struct Census<'a> {
    counts: FxHashMap<Vec<Slot<'a>>, usize>,
}

fn kin_of_most(servers: &[&CabledServer]) -> Option<Kin> {
    let mut kins: Vec<&Kin> = servers.iter().map(|server| &server.kin).collect();
    kins.sort_unstable();
    let middle = *kins.get(kins.len() / 2)?;
    (2 * kins.iter().filter(|kin| **kin == middle).count() > kins.len()).then(|| middle.clone())
}

impl<'a> Census<'a> {
    pub fn new(servers: &[CabledServer<'a>]) -> Census<'a> {
        let mut counts = FxHashMap::default();
        for server in servers {
            *counts.entry(server.slots()).or_default() += 1;
        }
        Census { counts }
    }

    /// Sorts a group by outfit. A server with only a part of a more usual outfit is taken to lack the rest.
    pub fn families(&self, group: &[&CabledServer<'a>]) -> Vec<Family<'a>> {
        let mut by_outfit = FxHashMap::<Vec<Slot>, Vec<&CabledServer>>::default();
        for &server in group {
            by_outfit.entry(server.slots()).or_default().push(server);
        }
        let mut outfits: Vec<(Vec<Slot>, Vec<&CabledServer>)> = by_outfit.into_iter().collect();
        outfits.sort_by_key(|(slots, servers)| (Reverse(slots.len()), Reverse(servers.len()), servers[0].name));

        // Each family with the number of its servers that have the whole outfit.
        let mut families = Vec::<(Family, usize)>::new();
        for (slots, servers) in outfits {
            let here = servers.len();
            let everywhere = self.counts[&slots];
            let mut rest = Vec::new();
            for server in servers {
                let fuller = families.iter_mut().take(MOST_OUTFITS).filter(|(family, whole)| {
                    let has = slots.len();
                    let wants = family.slots.len();
                    let is_part = has < wants && slots.iter().all(|slot| family.slots.contains(slot));
                    let is_usual = *whole >= here.max(2) || self.counts[&family.slots] >= everywhere.max(2);
                    let is_like = family.kin.as_ref() == Some(&server.kin) || has >= 3 && 2 * has > wants;
                    let is_smaller_model = here >= 3 && 2 * has <= wants && wants > 2;
                    is_part && is_usual && is_like && !is_smaller_model
                });
                match fuller.max_by_key(|(_, whole)| *whole) {
                    Some((family, _)) => family.servers.push(server.clone()),
                    None => rest.push(server),
                }
            }
            let kin = kin_of_most(&rest);
            // Servers of any kind have one port or two, so there the name has to be alike too.
            if slots.len() <= 2 && kin.is_some() {
                rest.retain(|server| Some(&server.kin) == kin.as_ref());
            }
            if !rest.is_empty() {
                let whole = rest.len();
                families.push((Family { slots, kin, servers: rest.into_iter().cloned().collect() }, whole));
            }
        }
        let mut families: Vec<Family> = families.into_iter().map(|(family, _)| family).collect();
        for family in &mut families {
            family.servers.sort_by_key(|server| server.name);
        }
        families
    }
}
