//! Sorting servers into groups that share their leaves, although some are miscabled.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mad_wire::Guid;
use rustc_hash::FxHashMap;

use super::CabledServer;

/// How many groups may share one leaf, as they do a leaf for storage. It bounds the work on a fabric of any shape.
const MOST_SHARERS: usize = 16;

struct Group {
    /// The servers that have exactly its leaves, by their index, rising.
    exact: Vec<usize>,
    /// The others, which have some of its leaves.
    partial: Vec<usize>,
}

impl Group {
    /// How far a server is from the nearest exact member, in the order of their names.
    fn distance(&self, server: usize) -> usize {
        let next = self.exact.partition_point(|&member| member < server);
        let around = &self.exact[next.saturating_sub(1)..self.exact.len().min(next + 1)];
        around.iter().map(|member| member.abs_diff(server)).min().unwrap_or(usize::MAX)
    }
}

/// Groups the servers by their leaves. Each of the commonest sets of leaves starts a group, and a rarer set joins the
/// group with which it has most leaves in common.
///
/// `servers` are in the order of their names, and so is each group.
pub(super) fn by_leaves<'s, 'a>(servers: &'s [CabledServer<'a>]) -> Vec<Vec<&'s CabledServer<'a>>> {
    let mut by_set = BTreeMap::<Vec<Guid>, Vec<usize>>::new();
    for (index, server) in servers.iter().enumerate() {
        by_set.entry(server.leaves()).or_default().push(index);
    }
    let mut sets: Vec<(Vec<Guid>, Vec<usize>)> = by_set.into_iter().collect();
    sets.sort_by_key(|(leaves, members)| {
        (leaves.len() == 1, Reverse(members.len()), Reverse(leaves.len()), members[0])
    });

    let mut groups = Vec::<Group>::new();
    let mut groups_of_leaf = FxHashMap::<Guid, Vec<usize>>::default();
    for (leaves, members) in sets {
        let mut shared = BTreeMap::<usize, usize>::new();
        for &group in leaves.iter().filter_map(|leaf| groups_of_leaf.get(leaf)).flatten() {
            *shared.entry(group).or_default() += 1;
        }
        let nearest = shared.into_iter().min_by_key(|&(at, shared)| (Reverse(shared), groups[at].distance(members[0])));
        if let Some((at, shared)) = nearest {
            let is_rare = members.len() == 1 || 2 * members.len() <= groups[at].exact.len();
            if 2 * shared > leaves.len() || 2 * shared == leaves.len() && is_rare {
                groups[at].partial.extend(members);
                continue;
            }
        }
        for leaf in leaves {
            let sharers = groups_of_leaf.entry(leaf).or_default();
            if sharers.len() < MOST_SHARERS {
                sharers.push(groups.len());
            }
        }
        groups.push(Group { exact: members, partial: Vec::new() });
    }

    let members = |group: Group| {
        let mut all = [group.exact, group.partial].concat();
        all.sort_unstable();
        all.into_iter().map(|index| &servers[index]).collect()
    };
    groups.into_iter().map(members).collect()
}
