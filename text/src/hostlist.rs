//! Lists of hosts as Slurm and pdsh write them: `node[01-16,20],login1`.

/// The most names that one list may stand for.
pub const LIMIT: usize = 65_536;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`{0}` has an unmatched bracket; write a range as node[01-16]")]
    Bracket(String),
    #[error("`{0}` is not a number or a rising range; write a range as node[01-16]")]
    Range(String),
    #[error("the list stands for more than {LIMIT} names")]
    TooMany,
}

/// Every name in `list`, in its order.
pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    let mut inside = false;
    let items = list.split(|c| {
        inside = c == '[' || (inside && c != ']');
        c == ',' && !inside
    });
    let mut names = Vec::new();
    for item in items.map(str::trim).filter(|item| !item.is_empty()) {
        names.extend(expand_item(item, LIMIT - names.len())?);
    }
    Ok(names)
}

fn expand_item(item: &str, room: usize) -> Result<Vec<String>, Error> {
    let bracket = || Error::Bracket(item.to_owned());
    let (mut names, mut rest) = (vec![String::new()], item);
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').filter(|_| !before.contains(']')).ok_or_else(bracket)?;
        let numbers = numbers(ranges, room / names.len())?;
        names = names.iter().flat_map(|name| numbers.iter().map(move |n| format!("{name}{before}{n}"))).collect();
        rest = after;
    }
    match rest {
        _ if rest.contains(']') => Err(bracket()),
        _ if names.len() > room => Err(Error::TooMany),
        _ => Ok(names.into_iter().map(|name| name + rest).collect()),
    }
}

fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, Error> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = first.parse::<u64>().ok().zip(last.parse::<u64>().ok()).filter(|(low, high)| low <= high);
        let (low, high) = bounds.filter(|_| first.len() <= 20).ok_or_else(|| Error::Range(range.to_owned()))?;
        if high - low >= (room - numbers.len()) as u64 {
            return Err(Error::TooMany);
        }
        numbers.extend((low..=high).map(|n| format!("{n:0width$}", width = first.len())));
    }
    Ok(numbers)
}

/// The shortest usual spelling of a set of names, sorted.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut parts: Vec<(&str, usize, Option<u64>, &str)> = names
        .into_iter()
        .map(|name| {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            match name[stem.len()..].parse() {
                Ok(number) => (stem, name.len(), Some(number), &name[stem.len()..]),
                Err(_) => (name, 0, None, ""),
            }
        })
        .collect();
    parts.sort_unstable();
    parts.dedup();
    let groups = parts.chunk_by(|a, b| a.0 == b.0 && a.2.is_some() && b.2.is_some()).map(|group| {
        let runs = group.chunk_by(|a, b| a.1 == b.1 && a.2.and_then(|n| n.checked_add(1)) == b.2);
        let runs = runs.map(|run| match run {
            [first, .., last] => format!("{}-{}", first.3, last.3),
            _ => run[0].3.to_owned(),
        });
        match group {
            [only] => format!("{}{}", only.0, only.3),
            _ => format!("{}[{}]", group[0].0, runs.collect::<Vec<_>>().join(",")),
        }
    });
    groups.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        assert_eq!(
            expand("n[08-10,3], login1,r[1-2]c[1-2]").unwrap(),
            ["n08", "n09", "n10", "n3", "login1", "r1c1", "r1c2", "r2c1", "r2c2"]
        );
    }

    #[test]
    fn mistakes_and_huge_lists_are_refused() {
        assert!(matches!(expand("n[1-2"), Err(Error::Bracket(_))) && matches!(expand("n1]"), Err(Error::Bracket(_))));
        assert!(matches!(expand("n[2-1]"), Err(Error::Range(_))) && matches!(expand("n[]"), Err(Error::Range(_))));
        assert_eq!(expand("n[0-18446744073709551615]"), Err(Error::TooMany));
        assert_eq!(expand("a[1-999]b[1-999]"), Err(Error::TooMany));
    }

    #[test]
    fn compressing_undoes_expanding() {
        let list = "a,a[1-3,07-09,11],login1";
        assert_eq!(compress(expand(list).unwrap().iter().rev().map(String::as_str)), list);
    }
}
