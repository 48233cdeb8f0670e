//! Declaring a format once, as its table in the specification, for both directions.

use std::fmt::Debug;

/// A value that occupies `width` bits of a buffer, `offset` bits from its start, most significant bit first.
pub trait Field: Sized {
    fn get(bytes: &[u8], offset: usize, width: usize) -> Self;
    fn put(&self, bytes: &mut [u8], offset: usize, width: usize);
}

/// Where a field lies. Its position in [`Layout::FIELDS`] is its bit in an SA component mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldSpec {
    pub name: &'static str,
    pub offset: usize,
    pub width: usize,
}

/// A table of fields.
pub trait Layout: Sized + Debug {
    const NAME: &'static str;
    const FIELDS: &'static [FieldSpec];
    /// The bytes from the start of the table to the end of its last field.
    const SIZE: usize = {
        let mut end = 0;
        let mut i = 0;
        while i < Self::FIELDS.len() {
            let field_end = Self::FIELDS[i].offset + Self::FIELDS[i].width;
            end = if field_end > end { field_end } else { end };
            i += 1;
        }
        end.div_ceil(8)
    };

    fn decode(bytes: &[u8]) -> Self;
    /// Writes the fields, and leaves the reserved bits between them alone.
    fn encode(&self, bytes: &mut [u8]);
    /// Each field's name and value, for people. Keys are hidden.
    fn describe(&self) -> Vec<(&'static str, String)>;
}

/// A table that a MAD names by its attribute ID.
pub trait Attribute: Layout {
    const ID: u16;
}

/// Declares a struct and its [`Layout`] from rows of `offset + width => name: Type`, in bits. With `= ID` after the
/// name it is also an [`Attribute`]. The struct is a [`Field`] itself, so that one table can embed another.
#[macro_export]
macro_rules! attribute {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident $(= $id:literal)? {
            $( $(#[$field_meta:meta])* $offset:literal + $width:literal => $field:ident : $ty:ty ),* $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis struct $name { $( $(#[$field_meta])* pub $field: $ty, )* }

        impl $crate::Layout for $name {
            const NAME: &'static str = stringify!($name);
            const FIELDS: &'static [$crate::FieldSpec] =
                &[ $( $crate::FieldSpec { name: stringify!($field), offset: $offset, width: $width }, )* ];

            fn decode(bytes: &[u8]) -> Self {
                Self { $( $field: $crate::Field::get(bytes, $offset, $width), )* }
            }

            fn encode(&self, bytes: &mut [u8]) {
                $( $crate::Field::put(&self.$field, bytes, $offset, $width); )*
            }

            fn describe(&self) -> Vec<(&'static str, String)> {
                vec![ $( (stringify!($field), format!("{:?}", self.$field)), )* ]
            }
        }

        /// All zeros, as on the wire.
        impl Default for $name {
            fn default() -> Self {
                $crate::Layout::decode(&[])
            }
        }

        impl $crate::Field for $name {
            fn get(bytes: &[u8], offset: usize, _width: usize) -> Self {
                $crate::Layout::decode(bytes.get(offset / 8..).unwrap_or_default())
            }

            fn put(&self, bytes: &mut [u8], offset: usize, _width: usize) {
                $crate::Layout::encode(self, bytes.get_mut(offset / 8..).unwrap_or_default());
            }
        }

        $( impl $crate::Attribute for $name { const ID: u16 = $id; } )?
    };
}

/// Declares an enum of one-byte codes that keeps a code it does not know as `Unknown`.
#[macro_export]
macro_rules! codes {
    ( $(#[$meta:meta])* $vis:vis enum $name:ident { $( $(#[$variant_meta:meta])* $variant:ident = $code:literal ),* $(,)? } ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $vis enum $name { $( $(#[$variant_meta])* $variant, )* Unknown(u8) }

        impl $name {
            pub const fn from_code(code: u8) -> Self {
                match code { $( $code => Self::$variant, )* other => Self::Unknown(other) }
            }

            pub const fn code(self) -> u8 {
                match self { $( Self::$variant => $code, )* Self::Unknown(other) => other }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    $( Self::$variant => f.pad(stringify!($variant)), )*
                    Self::Unknown(code) => f.pad(&format!("unknown ({code})")),
                }
            }
        }

        impl $crate::Field for $name {
            #[inline]
            fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
                Self::from_code($crate::Field::get(bytes, offset, width))
            }

            #[inline]
            fn put(&self, bytes: &mut [u8], offset: usize, width: usize) {
                $crate::Field::put(&self.code(), bytes, offset, width);
            }
        }
    };
}

/// Makes a tuple struct round an integer a [`Field`].
macro_rules! newtype_field {
    ($($name:ty),*) => {$(
        impl $crate::Field for $name {
            #[inline]
            fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
                Self($crate::Field::get(bytes, offset, width))
            }

            #[inline]
            fn put(&self, bytes: &mut [u8], offset: usize, width: usize) {
                $crate::Field::put(&self.0, bytes, offset, width);
            }
        }
    )*};
}
pub(crate) use newtype_field;

#[inline(always)]
fn mask(width: usize) -> u128 {
    if width >= 128 { u128::MAX } else { (1 << width) - 1 }
}

/// The whole bytes that a field touches, and how far the field lies from their end.
#[inline(always)]
fn span(offset: usize, width: usize) -> (std::ops::Range<usize>, usize) {
    let end = (offset + width).div_ceil(8);
    (offset / 8..end, end * 8 - offset - width)
}

#[inline(always)]
fn get_bits(bytes: &[u8], offset: usize, width: usize) -> u128 {
    let (range, shift) = span(offset, width);
    let word = range.fold(0, |word, i| word << 8 | u128::from(bytes.get(i).copied().unwrap_or(0)));
    word >> shift & mask(width)
}

#[inline(always)]
fn put_bits(value: u128, bytes: &mut [u8], offset: usize, width: usize) {
    let (range, shift) = span(offset, width);
    let mut value = (value & mask(width)) << shift;
    let mut mask = mask(width) << shift;
    for i in range.rev() {
        if let Some(byte) = bytes.get_mut(i) {
            *byte = *byte & !(mask as u8) | value as u8;
        }
        value >>= 8;
        mask >>= 8;
    }
}

macro_rules! integer_field {
    ($($ty:ty),*) => {$(
        impl Field for $ty {
            #[inline(always)]
            fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
                get_bits(bytes, offset, width) as $ty
            }

            #[inline(always)]
            fn put(&self, bytes: &mut [u8], offset: usize, width: usize) {
                put_bits(u128::from(*self), bytes, offset, width);
            }
        }
    )*};
}
integer_field!(u8, u16, u32, u64, u128);

impl Field for bool {
    #[inline(always)]
    fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
        get_bits(bytes, offset, width) != 0
    }

    #[inline(always)]
    fn put(&self, bytes: &mut [u8], offset: usize, width: usize) {
        put_bits(u128::from(*self), bytes, offset, width);
    }
}

/// `N` entries of equal width.
impl<T: Field, const N: usize> Field for [T; N] {
    #[inline]
    fn get(bytes: &[u8], offset: usize, width: usize) -> Self {
        std::array::from_fn(|i| T::get(bytes, offset + i * (width / N), width / N))
    }

    #[inline]
    fn put(&self, bytes: &mut [u8], offset: usize, width: usize) {
        for (i, entry) in self.iter().enumerate() {
            entry.put(bytes, offset + i * (width / N), width / N);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    attribute! {
        struct Sample = 0x1234 {
             0 +  4 => high: u8,
             4 + 20 => across_bytes: u32,
            25 +  1 => flag: bool,
            32 + 16 => nibbles: [u8; 4],
        }
    }

    #[test]
    fn fields_are_big_endian_and_reserved_bits_are_left_alone() {
        let sample = Sample { high: 0xa, across_bytes: 0xbcdef, flag: false, nibbles: [1, 2, 3, 4] };
        let mut bytes = [0xff; 7];
        sample.encode(&mut bytes);
        assert_eq!(bytes, [0xab, 0xcd, 0xef, 0xbf, 0x12, 0x34, 0xff]);
        assert_eq!(Sample::decode(&bytes), sample);
        assert_eq!((Sample::SIZE, Sample::ID), (6, 0x1234));
    }

    #[test]
    fn a_value_too_wide_for_its_field_spares_its_neighbours() {
        let mut bytes = [0; 6];
        Sample { across_bytes: u32::MAX, ..Sample::default() }.encode(&mut bytes);
        assert_eq!(bytes, [0x0f, 0xff, 0xff, 0, 0, 0]);
    }

    #[test]
    fn a_short_buffer_reads_as_zeros_and_takes_what_fits() {
        assert_eq!(Sample::decode(&[0xab]), Sample { high: 0xa, across_bytes: 0xb0000, ..Sample::default() });
        let mut bytes = [0; 1];
        Sample { high: 1, nibbles: [15; 4], ..Sample::default() }.encode(&mut bytes);
        assert_eq!(bytes, [0x10]);
    }
}
