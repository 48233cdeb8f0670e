//! Matching records against a request, and collecting them into its response.

use mad_wire::sa::{Components, Record, Selector};
use mad_wire::{Layout, Mad, Method, Status};

use super::{Answer, limits};

/// The records of one response. The caller offers each candidate, and those that match the request are kept.
///
/// A record is encoded first, and its bytes are then compared with the request's under a mask. So one piece of code
/// matches every component of every kind of record.
pub(super) struct RecordSet<'a> {
    request: &'a Mad,
    stride: usize,
    /// The bits in which a record has to equal the request's. Empty if there are none.
    compared_bits: Vec<u8>,
    records: Vec<u8>,
}

impl<'a> RecordSet<'a> {
    /// The components in the request's mask have to be equal, except the `special` ones, which the caller checks
    /// itself.
    pub fn new<R: Record>(request: &'a Mad, special: Components) -> Self {
        let components = request.components().without(special);
        let mut table = RecordSet::unfiltered::<R>(request);
        let mut offset = 0;
        for (&width, number) in R::WIDTHS.iter().zip(0..) {
            let end = offset + usize::from(width);
            if components.has(Components::bit(number)) {
                table.compared_bits.resize(end.div_ceil(8), 0);
                for bit in offset..end {
                    table.compared_bits[bit / 8] |= 0x80 >> (bit % 8);
                }
            }
            offset = end;
        }
        table
    }

    pub fn unfiltered<R: Record>(request: &'a Mad) -> Self {
        RecordSet { request, stride: R::STRIDE, compared_bits: Vec::new(), records: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Adds the record if it matches.
    pub fn offer(&mut self, record: &impl Layout) -> Result<(), Status> {
        self.offer_with(|bytes| record.encode(bytes))
    }

    pub fn offer_with(&mut self, encode: impl FnOnce(&mut [u8])) -> Result<(), Status> {
        let start = self.records.len();
        self.records.resize(start + self.stride, 0);
        encode(&mut self.records[start..]);
        let asked = self.request.data().iter().chain(std::iter::repeat(&0));
        let mut compared = self.compared_bits.iter().zip(&self.records[start..]).zip(asked);
        if compared.any(|((mask, byte), asked)| (byte ^ asked) & mask != 0) {
            self.records.truncate(start);
            Ok(())
        } else if start > 0 && self.request.method() == Method::Get {
            Err(Status::TOO_MANY_RECORDS)
        } else if self.records.len() > limits::TABLE_BYTES {
            Err(Status::NO_RESOURCES)
        } else {
            Ok(())
        }
    }

    pub fn finish(self) -> Answer {
        if self.is_empty() && self.request.method() == Method::Get {
            return Err(Status::NO_RECORDS);
        }
        Ok(self.request.sa_records(&self.records, self.stride))
    }

    /// The answer made of those of `records` that match.
    pub fn of<R: Record>(request: &Mad, special: Components, records: impl IntoIterator<Item = R>) -> Answer {
        let mut table = RecordSet::new::<R>(request, special);
        for record in records {
            table.offer(&record)?;
        }
        table.finish()
    }
}

/// The component's value, if the request's mask has it.
pub(super) fn given<T>(request: &Mad, component: Components, value: T) -> Option<T> {
    request.components().has(component).then_some(value)
}

/// An MTU, a rate or a lifetime with its selector.
#[derive(Clone, Copy)]
pub(super) struct Constraint<T>(pub Option<(Selector, T)>);

impl<T: Copy + Ord> Constraint<T> {
    /// `both` is the selector's component and the value's. Without either there is no constraint.
    pub fn of(request: &Mad, both: Components, selector: Selector, value: T) -> Self {
        Constraint(given(request, both, (selector, value)))
    }

    /// Refuses a value that is no code of the specification.
    pub fn checked(self, is_known: impl Fn(T) -> bool) -> Result<Self, Status> {
        if self.0.is_none_or(|(_, value)| is_known(value)) { Ok(self) } else { Err(Status::REQUEST_INVALID) }
    }

    pub fn admits(self, value: T) -> bool {
        self.0.is_none_or(|(selector, asked)| selector.admits(value, asked))
    }

    /// The largest of `all` that does not exceed `most` and meets the constraint.
    pub fn fit(self, most: T, all: impl Iterator<Item = T>) -> Option<T> {
        if self.admits(most) { Some(most) } else { all.filter(|&value| value < most && self.admits(value)).max() }
    }
}

impl<T: std::fmt::Display> std::fmt::Display for Constraint<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Some((Selector::GreaterThan, value)) => write!(f, "above {value}"),
            Some((Selector::LessThan, value)) => write!(f, "below {value}"),
            Some((Selector::Exactly, value)) => value.fmt(f),
            _ => f.write_str("any"),
        }
    }
}
