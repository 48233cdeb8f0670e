//! What a leaf that was never seen is called, by analogy with the leaves of whole units.

use std::collections::BTreeMap;

use crate::fabric::Fabric;
use crate::rails::Unit;

/// This many other units are enough for a vote.
const MOST_MODELS: usize = 16;

/// The name of the leaf of `unit` for the rail with this number, if most analogies agree. Safe to print.
pub(super) fn guess(fabric: &Fabric, unit: &Unit, rail: usize, others: &[&Unit]) -> Option<String> {
    let name = |unit: &Unit, rail: usize| {
        let leaf = unit.rails[rail].home.leaf()?;
        let has_own_name = !fabric.is_ambiguous(leaf) && !fabric.node(leaf)?.name.trim().is_empty();
        has_own_name.then(|| fabric.node_label(leaf))
    };
    let mut votes = BTreeMap::<String, usize>::new();
    let mut asked = 0;
    for other in others.iter().take(MOST_MODELS) {
        for beside in 0..unit.rails.len() {
            if let (Some(from), Some(to), Some(own)) = (name(other, beside), name(other, rail), name(unit, beside)) {
                asked += 1;
                if let Some(found) = analogy(&from, &to, &own) {
                    *votes.entry(found).or_default() += 1;
                }
            }
        }
    }
    votes.into_iter().find(|(_, count)| 2 * count > asked).map(|(name, _)| name)
}

/// Runs of digits, and runs of anything else.
fn runs(name: &str) -> Vec<&str> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.filter_map(|run| std::str::from_utf8(run).ok()).collect()
}

/// The name that differs from `own` as `to` does from `from`. For `leaf01`, `leaf04` and `leaf09`, that is `leaf12`.
fn analogy(from: &str, to: &str, own: &str) -> Option<String> {
    let from = runs(from);
    let to = runs(to);
    let own = runs(own);
    if from.len() != to.len() || from.len() != own.len() {
        return None;
    }
    let mut name = String::new();
    for ((from, to), own) in from.into_iter().zip(to).zip(own) {
        if from == to {
            name += own;
        } else if from == own {
            name += to;
        } else {
            let [start, end, base] = [from, to, own].map(|run| run.parse::<u64>().ok());
            let width = if [from, to, own].iter().any(|run| run.starts_with('0')) { own.len() } else { 0 };
            name += &format!("{:0width$}", base?.checked_add(end?)?.checked_sub(start?)?);
        }
    }
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::analogy;

    #[test]
    fn names_follow_by_their_parts_or_by_counting() {
        for (from, to, own, wanted) in [
            ("B09-LEAF-01-05", "B09-LEAF-03-05", "A09-LEAF-01-01", Some("A09-LEAF-03-01")),
            ("leaf01", "leaf04", "leaf09", Some("leaf12")),
            ("leaf8", "leaf5", "leaf12", Some("leaf9")),
            ("su1a", "su1b", "su2a", Some("su2b")),
            ("castor", "pollux", "vega", None),
        ] {
            assert_eq!(analogy(from, to, own).as_deref(), wanted);
        }
    }
}
