//! Pages of long lists.
//!
//! A page begins after the key of the last item of the page before, and not at a count of items. So whatever comes or
//! goes meanwhile, an item whose key stays the same is listed exactly once.

use serde::{Deserialize, Serialize};
use sm_api::{AsOf, Port};
use utoipa::ToSchema;

const DEFAULT_LIMIT: u16 = 500;
const LARGEST_LIMIT: u16 = 5000;

/// The most items in a page.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "u32")]
#[schema(value_type = u16, default = 500)]
pub struct Limit(u16);

impl Limit {
    pub const RANGE: std::ops::RangeInclusive<u32> = 1..=LARGEST_LIMIT as u32;

    pub fn or_default(limit: Option<Limit>) -> usize {
        limit.map_or(DEFAULT_LIMIT, |limit| limit.0).into()
    }
}

impl TryFrom<u32> for Limit {
    type Error = String;

    fn try_from(number: u32) -> Result<Limit, String> {
        if Limit::RANGE.contains(&number) {
            Ok(Limit(number as u16))
        } else {
            Err(format!("give a number from 1 to {LARGEST_LIMIT}"))
        }
    }
}

/// Where a page begins: the `next` of the page before, with the other parameters as they were.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, pattern = "^([0-9a-fA-F]{2})+$")]
pub struct Cursor(pub Vec<u8>);

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Cursor, &'static str> {
        match hex::decode(text) {
            Ok(bytes) if !bytes.is_empty() => Ok(Cursor(bytes)),
            _ => Err("give the `next` of the page before"),
        }
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> String {
        hex::encode(cursor.0)
    }
}

/// An item's key is the cursor of the page after it. It is built of parts, so that its bytes sort as the list does.
impl Cursor {
    pub fn byte(mut self, byte: u8) -> Cursor {
        self.0.push(byte);
        self
    }

    pub fn number(mut self, number: u64) -> Cursor {
        self.0.extend(number.to_be_bytes());
        self
    }

    /// The bits are arranged so that they sort as the numbers do.
    pub fn real(self, number: f64) -> Cursor {
        let bits = number.to_bits();
        self.number(if number.is_sign_negative() { !bits } else { bits | 1 << 63 })
    }

    /// The text exactly, which has to be the last part.
    pub fn text(mut self, text: &str) -> Cursor {
        self.0.extend(text.as_bytes());
        self
    }

    /// Sorts `leaf9` before `Leaf10`.
    pub fn name(mut self, name: &str) -> Cursor {
        for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            if run[0].is_ascii_digit() {
                let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
                self.0.extend([b'0', digits.len().min(255) as u8]);
                self.0.extend(digits);
            } else {
                self.0.extend(run.iter().map(|byte| byte.to_ascii_lowercase().max(1)));
            }
        }
        self.byte(0)
    }

    pub fn port(self, port: &Port) -> Cursor {
        self.name(port.name.as_ref().unwrap_or(&port.node)).number(port.guid.0).byte(port.port.0)
    }

    pub fn append(mut self, parts: Cursor) -> Cursor {
        self.0.extend(parts.0);
        self
    }

    /// Reverses the order of the parts so far.
    pub fn reversed(self) -> Cursor {
        Cursor(self.0.into_iter().map(|byte| !byte).collect())
    }
}

/// One page of a list. Any other list in the reply is whole in the first page, and empty in the later ones.
#[derive(Serialize, ToSchema)]
pub struct Paged<T> {
    #[serde(flatten)]
    pub reply: T,
    /// How many items match, in all pages.
    pub total: usize,
    /// What to give as `after` for the next page. `None` in the last one.
    #[schema(value_type = Option<String>)]
    next: Option<Cursor>,
    as_of: AsOf,
}

impl<T> Paged<T> {
    pub fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Paged<U> {
        Paged { reply: wrap(self.reply), total: self.total, next: self.next, as_of: self.as_of }
    }
}

/// The page that a client has asked for.
pub struct Paging {
    pub limit: Option<Limit>,
    pub after: Option<Cursor>,
}

impl Paging {
    /// `key` gives each item's place in the list, and must differ between any two.
    pub fn page<'a, T: Clone + 'a>(
        &self,
        items: impl IntoIterator<Item = &'a T>,
        as_of: AsOf,
        key: impl Fn(Cursor, &T) -> Cursor,
    ) -> Paged<Vec<T>> {
        let mut keyed: Vec<(Cursor, &T)> = items.into_iter().map(|item| (key(Cursor::default(), item), item)).collect();
        let total = keyed.len();
        if let Some(after) = &self.after {
            keyed.retain(|(key, _)| key > after);
        }
        keyed.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let limit = Limit::or_default(self.limit);
        let next = (keyed.len() > limit).then(|| keyed[limit - 1].0.clone());
        Paged { reply: keyed.into_iter().take(limit).map(|(_, item)| item.clone()).collect(), total, next, as_of }
    }

    /// A list that goes beside the one that is paged.
    pub fn in_first_page<T: Clone>(&self, items: &[T]) -> Vec<T> {
        if self.after.is_none() { items.to_vec() } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_people_expect() {
        let names = ["", "2", "10", "leaf", "leaf 1", "leaf9", "Leaf10", "leaf010a", "leaf11", "leafy"];
        assert!(names.map(|name| Cursor::default().name(name)).is_sorted_by(|a, b| a < b));
        assert!(names.map(|name| Cursor::default().name(name).reversed()).is_sorted_by(|a, b| a > b));
        assert!([-26.0, -0.5, 0.0, 1e-15, 1e-6, 3.0].map(|it| Cursor::default().real(it)).is_sorted_by(|a, b| a < b));
    }
}
