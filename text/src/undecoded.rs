//! Keeping the bytes that are not UTF-8, such as a comment in Latin-1, when a file is rewritten from its text.
//!
//! [`Source::decode`] turns such bytes into U+FFFD. Here each line of the new text that has U+FFFD is looked up in the
//! old file, and gets the bytes that it had there. In a line that has changed, the comment and each word before it are
//! looked up instead.

use std::char::REPLACEMENT_CHARACTER;
use std::collections::BTreeMap;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8};

use crate::colors::without_colors;
use crate::source::Source;

type Span = Range<usize>;

/// What [`restore_undecoded`] has made of a text.
#[derive(Debug)]
pub struct Restored {
    /// What to write.
    pub bytes: Vec<u8>,
    /// The first line of the text, from 1, with a U+FFFD whose bytes were not found. It is written as U+FFFD.
    pub unknown_line: Option<usize>,
    /// Whether some undecoded bytes of the old file are not in the new one. That is right if their line was removed.
    pub has_dropped_bytes: bool,
}

/// What tells apart pieces that read alike but have different bytes, as `é` and `à` in Latin-1 do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TieBreak {
    /// Their order, if there are as many as before. An edit does not reorder the lines that it leaves unchanged.
    Order,
    Nothing,
}

/// Pieces of the old file and of the new text, each list in rising order.
#[derive(Default)]
struct Pieces {
    old: Vec<Span>,
    new: Vec<Span>,
}

struct Matcher<'a> {
    old: &'a [u8],
    new: &'a [u8],
    /// Each piece of the new text that was found, with its bytes in the old file.
    found: Vec<(Span, &'a [u8])>,
}

/// Encodes `text`, which was made from the text of `old_file`, with the old bytes in place of each U+FFFD.
pub fn restore_undecoded(old_file: &[u8], text: &str) -> Restored {
    // A file in UTF-16 is either decoded whole or refused.
    let is_utf16 = Encoding::for_bom(old_file).is_some_and(|(encoding, _)| encoding != UTF_8);
    let old = if is_utf16 { &[][..] } else { old_file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(old_file) };
    let new = text.as_bytes();
    let mut matcher = Matcher { old, new, found: Vec::new() };

    let changed = matcher.pair_up(Pieces { old: lines(old), new: lines(new) }, TieBreak::Order);
    let parts = Pieces { old: words_and_comments(old, changed.old), new: words_and_comments(new, changed.new) };
    let unmatched = matcher.pair_up(parts, TieBreak::Nothing);

    Restored {
        bytes: matcher.into_bytes(),
        unknown_line: unmatched.new.first().map(|piece| text[..piece.start].matches('\n').count() + 1),
        has_dropped_bytes: !unmatched.old.is_empty(),
    }
}

impl Matcher<'_> {
    /// Finds the old piece for each new one that has U+FFFD. It returns those of both sides that have no partner.
    fn pair_up(&mut self, pieces: Pieces, tie_break: TieBreak) -> Pieces {
        let old_file = self.old;
        let mut by_text = BTreeMap::<String, Pieces>::new();
        for piece in pieces.old {
            by_text.entry(text_of(&old_file[piece.clone()])).or_default().old.push(piece);
        }
        for piece in pieces.new {
            by_text.entry(text_of(&self.new[piece.clone()])).or_default().new.push(piece);
        }
        by_text.retain(|text, _| text.contains(REPLACEMENT_CHARACTER));

        let mut unmatched = Pieces::default();
        for Pieces { old, new } in by_text.into_values() {
            let originals: Vec<&[u8]> = old.iter().map(|piece| &old_file[piece.clone()]).collect();
            if !originals.is_empty() && originals.iter().all(|bytes| *bytes == originals[0]) {
                unmatched.old.extend(old.into_iter().skip(new.len()));
                self.found.extend(new.into_iter().map(|piece| (piece, originals[0])));
            } else if tie_break == TieBreak::Order && old.len() == new.len() {
                self.found.extend(new.into_iter().zip(originals));
            } else {
                unmatched.old.extend(old);
                unmatched.new.extend(new);
            }
        }
        unmatched.old.sort_by_key(|piece| piece.start);
        unmatched.new.sort_by_key(|piece| piece.start);
        unmatched
    }

    fn into_bytes(mut self) -> Vec<u8> {
        self.found.sort_by_key(|(piece, _)| piece.start);
        let mut bytes = Vec::with_capacity(self.new.len());
        let mut copied = 0;
        for (piece, original) in self.found {
            bytes.extend_from_slice(&self.new[copied..piece.start]);
            bytes.extend_from_slice(original);
            copied = piece.end;
        }
        bytes.extend_from_slice(&self.new[copied..]);
        bytes
    }
}

/// What [`Source::decode`] makes of a piece of a file.
fn text_of(piece: &[u8]) -> String {
    Source::new("", &without_colors(&UTF_8.decode_without_bom_handling(piece).0)).text
}

/// The pieces of `within` between separators. Those that are plain ASCII are left out, since they need no care.
fn split(bytes: &[u8], within: Span, is_separator: fn(&u8) -> bool) -> Vec<Span> {
    let mut pieces = Vec::new();
    let mut start = within.start;
    for piece in bytes[within].split(is_separator) {
        if !piece.is_ascii() {
            pieces.push(start..start + piece.len());
        }
        start += piece.len() + 1;
    }
    pieces
}

fn lines(bytes: &[u8]) -> Vec<Span> {
    split(bytes, 0..bytes.len(), |byte| matches!(byte, b'\n' | b'\r'))
}

/// The words of each line, and then its comment as one piece, without the `#` and the blanks around it.
fn words_and_comments(bytes: &[u8], lines: Vec<Span>) -> Vec<Span> {
    let mut pieces = Vec::new();
    for line in lines {
        let hash = bytes[line.clone()].iter().position(|&byte| byte == b'#').map(|at| line.start + at);
        let before_comment = line.start..hash.unwrap_or(line.end);
        pieces.extend(split(bytes, before_comment, |byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()));
        if let Some(hash) = hash {
            let comment = bytes[hash + 1..line.end].trim_ascii_start();
            let start = line.end - comment.len();
            pieces.push(start..start + comment.trim_ascii_end().len());
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(old: &[u8], from: &str, to: &str) -> Restored {
        let text = Source::decode("f".as_ref(), old).unwrap().text;
        assert!(text.contains(from));
        restore_undecoded(old, &text.replace(from, to))
    }

    #[test]
    fn unchanged_lines_keep_their_bytes_even_if_they_read_alike() {
        let restored = edited(b"\xef\xbb\xbf# \xe9\r\na=1 : ;\r\n# \xe0\r\n# \xc3\xa9 \xef\xbf\xbd\r\n", "a=1", "b=2");
        assert_eq!(restored.bytes, b"# \xe9\nb=2 : ;\n# \xe0\n# \xc3\xa9 \xef\xbf\xbd\n");
        assert!(restored.unknown_line.is_none() && !restored.has_dropped_bytes);
    }

    #[test]
    fn a_changed_line_keeps_its_words_and_its_comment() {
        let restored = edited(b"caf\xe9=1 : 0x1 ;  # \xe0 \xe9 \n", "0x1 ;", "0x1,");
        assert_eq!(restored.bytes, b"caf\xe9=1 : 0x1,  # \xe0 \xe9 \n");
        assert!(restored.unknown_line.is_none() && !restored.has_dropped_bytes);
    }

    #[test]
    fn a_removed_line_takes_its_bytes_along() {
        let restored = edited(b"0x1,  # \xe9\n0x2 ;  # \xe0\n", "0x1,  # \u{fffd}\n", "");
        assert_eq!(restored.bytes, b"0x2 ;  # \xe0\n");
        assert!(restored.unknown_line.is_none() && restored.has_dropped_bytes);
    }

    #[test]
    fn bytes_that_cannot_be_told_apart_are_not_guessed() {
        let restored = edited(b"a=1 :\n0x1,  # \xe9\n0x2 ;  # \xe0\n", ",  # \u{fffd}\n0x2", "");
        assert_eq!(restored.bytes, "a=1 :\n0x1 ;  # \u{fffd}\n".as_bytes());
        assert!(restored.unknown_line == Some(2) && restored.has_dropped_bytes);
    }

    #[test]
    fn utf16_has_no_bytes_to_restore() {
        let old: Vec<u8> = "\u{feff}a # \u{e9}\u{fffd}\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let restored = edited(&old, "a", "b");
        assert!(restored.bytes == "b # \u{e9}\u{fffd}\n".as_bytes() && !restored.has_dropped_bytes);
    }
}
