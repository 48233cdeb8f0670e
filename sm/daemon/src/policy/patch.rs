//! The difference between two texts, from which either can be made of the other.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// After this long the search for a short patch settles for a longer one.
const SEARCH_LIMIT: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Patch(Vec<Hunk>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Hunk {
    /// The bytes that both texts share between the hunk before and this one.
    kept: usize,
    old: String,
    new: String,
}

impl Patch {
    pub fn between(old: &str, new: &str) -> Patch {
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let mut hunks = Vec::new();
        let mut kept = 0;
        for step in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + SEARCH_LIMIT)) {
            let (tag, old_lines, new_lines) = step.as_tag_tuple();
            if tag == DiffTag::Equal {
                kept += old[old_lines].iter().map(|line| line.len()).sum::<usize>();
            } else {
                let [old, new] =
                    [old.get(old_lines), new.get(new_lines)].map(|lines| lines.unwrap_or_default().concat());
                hunks.push(Hunk { kept: std::mem::take(&mut kept), old, new });
            }
        }
        Patch(hunks)
    }

    /// `None` if it was not made from this text.
    pub fn apply(&self, old: &str) -> Option<String> {
        replace(old, self.0.iter().map(|hunk| (hunk.kept, &hunk.old, &hunk.new)))
    }

    /// `None` if it did not make this text.
    pub fn undo(&self, new: &str) -> Option<String> {
        replace(new, self.0.iter().map(|hunk| (hunk.kept, &hunk.new, &hunk.old)))
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|hunk| size_of::<Hunk>() + hunk.old.len() + hunk.new.len()).sum()
    }
}

fn replace<'a>(mut rest: &str, hunks: impl Iterator<Item = (usize, &'a String, &'a String)>) -> Option<String> {
    let mut result = String::with_capacity(rest.len());
    for (kept, from, to) in hunks {
        let (same, after) = rest.split_at_checked(kept)?;
        result += same;
        result += to;
        rest = after.strip_prefix(from.as_str())?;
    }
    Some(result + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_leads_both_ways_between_any_two_texts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [old, new]: [String; 2] = [(); 2]
                .map(|()| (0..random.usize(..30)).map(|_| ["a\n", "b\n", "\n", "é"][random.usize(..4)]).collect());
            let patch = Patch::between(&old, &new);
            assert_eq!((patch.apply(&old), patch.undo(&new)), (Some(new), Some(old)));
        }
    }

    #[test]
    fn a_patch_does_not_fit_another_text() {
        let patch = Patch::between("a\nb\n", "a\nc\n");
        assert_eq!([patch.apply("a\nx\n"), patch.apply("a"), patch.apply("aé")], [None, None, None]);
    }
}
