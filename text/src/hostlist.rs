//! Lists of hosts as Slurm and pdsh write them: `node[01-16,20],login1`.

/// The most names that one list may stand for.
pub const LIMIT: usize = 65_536;
/// In bytes, as in the DNS. With [`LIMIT`] it bounds the memory that a list takes.
const LONGEST_NAME: usize = 255;
/// In digits, with leading zeros.
const WIDEST_NUMBER: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`{0}` has an unmatched bracket; write a range as node[01-16]")]
    Bracket(String),
    #[error("`{0}` is not a number or a rising range; write a range as node[01-16]")]
    Range(String),
    #[error("the list stands for more than {LIMIT} names")]
    TooMany,
    #[error("a name in the list is longer than {LONGEST_NAME} bytes")]
    TooLong,
}

/// Every name in `list`, in its order. A line end does for a comma, so that `"$(cat hosts)"` is a list.
pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    // A comma inside brackets separates ranges, not items.
    let mut inside = false;
    let items = list.split(|c| {
        inside = c == '[' || (inside && c != ']');
        matches!(c, ',' | '\n') && !inside
    });
    let mut names = Vec::new();
    for item in items.map(|item| item.trim_start_matches('\u{feff}').trim()).filter(|item| !item.is_empty()) {
        names.extend(expand_item(item, LIMIT - names.len())?);
    }
    Ok(names)
}

/// The names of one item such as `r[1-2]n[01-16]`, if there are at most `room` of them.
fn expand_item(item: &str, room: usize) -> Result<Vec<String>, Error> {
    let bracket = || Error::Bracket(item.to_owned());
    let mut names = vec![String::new()];
    let mut length = 0;
    let mut rest = item;
    while let Some((before, after)) = rest.split_once('[') {
        if before.contains(']') {
            return Err(bracket());
        }
        let (ranges, after) = after.split_once(']').ok_or_else(bracket)?;
        let numbers = numbers(ranges, room / names.len())?;
        length += before.len() + numbers.iter().map(String::len).max().unwrap_or(0);
        if length > LONGEST_NAME {
            return Err(Error::TooLong);
        }
        names = names.iter().flat_map(|name| numbers.iter().map(move |n| format!("{name}{before}{n}"))).collect();
        rest = after;
    }
    if rest.contains(']') {
        Err(bracket())
    } else if names.len() > room {
        Err(Error::TooMany)
    } else if length + rest.len() > LONGEST_NAME {
        Err(Error::TooLong)
    } else {
        Ok(names.into_iter().map(|name| name + rest).collect())
    }
}

fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, Error> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = match (first.parse::<u64>(), last.parse::<u64>()) {
            (Ok(low), Ok(high)) if low <= high && first.len() <= WIDEST_NUMBER => (low, high),
            _ => return Err(Error::Range(range.to_owned())),
        };
        if high - low >= (room - numbers.len()) as u64 {
            return Err(Error::TooMany);
        }
        numbers.extend((low..=high).map(|n| format!("{n:0width$}", width = first.len())));
    }
    Ok(numbers)
}

/// A name, split before its last digits. They sort as the names of a list do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Numbered<'a> {
    stem: &'a str,
    width: usize,
    number: Option<u64>,
    digits: &'a str,
}

impl<'a> Numbered<'a> {
    fn of(name: &'a str) -> Numbered<'a> {
        let (stem, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        match digits.parse() {
            Ok(number) if digits.len() <= WIDEST_NUMBER => {
                Numbered { stem, width: digits.len(), number: Some(number), digits }
            }
            _ => Numbered { stem: name, width: 0, number: None, digits: "" },
        }
    }

    fn shares_brackets_with(&self, other: &Numbered) -> bool {
        self.stem == other.stem && self.number.is_some() && other.number.is_some()
    }

    fn is_followed_by(&self, other: &Numbered) -> bool {
        self.width == other.width && self.number.and_then(|number| number.checked_add(1)) == other.number
    }
}

/// The shortest usual spelling of a set of names, sorted.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.into_iter().map(Numbered::of).collect();
    names.sort_unstable();
    names.dedup();
    let groups = names.chunk_by(Numbered::shares_brackets_with).map(|group| {
        let runs = group.chunk_by(Numbered::is_followed_by).map(|run| match run {
            [first, .., last] => format!("{}-{}", first.digits, last.digits),
            _ => run[0].digits.to_owned(),
        });
        match group {
            [only] => format!("{}{}", only.stem, only.digits),
            _ => format!("{}[{}]", group[0].stem, runs.collect::<Vec<_>>().join(",")),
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
    fn a_long_name_is_refused_before_it_is_multiplied() {
        let long = "n".repeat(1 << 20);
        for list in [format!("{long}[1-60000]"), format!("[1-60000]{long}"), "[1]".repeat(1 << 20)] {
            assert_eq!(expand(&list), Err(Error::TooLong));
        }
    }

    #[test]
    fn a_file_with_a_host_on_each_line_is_a_list() {
        assert_eq!(expand("\u{feff}n[1-2]\r\n\r\nlogin1\r").unwrap(), ["n1", "n2", "login1"]);
    }

    #[test]
    fn compressing_undoes_expanding() {
        let list = "a,a[1-3,07-09,11],login1";
        assert_eq!(compress(expand(list).unwrap().iter().rev().map(String::as_str)), list);
    }
}
