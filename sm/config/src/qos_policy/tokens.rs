//! The words of a QoS policy, and where one entry's value ends.
//!
//! As in OpenSM (`osm_qos_parser_l.l`), a line end means little: a list goes on in the next line after a comma.

use rsm_text::{Source, count};

use super::{ParseError, ParseResult};

/// A group that lists every port of the largest subnet takes a tenth of them.
const MOST_TOKENS: usize = 1_000_000;

/// Each is closed by the same word with `end-` before it.
const BLOCKS: [&str; 12] = [
    "qos-ulps",
    "port-groups",
    "port-group",
    "qos-levels",
    "qos-level",
    "qos-match-rules",
    "qos-match-rule",
    "qos-setup",
    "vlarb-tables",
    "vlarb-scope",
    "sl2vl-tables",
    "sl2vl-scope",
];

/// Word processors turn the first into the others.
const QUOTES: [char; 3] = ['"', '\u{201c}', '\u{201d}'];
pub(super) const DASHES: [char; 2] = ['-', '\u{2013}'];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Quoted,
    Comma,
    Colon,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    /// A slice of the file's text, with the quotes if it has any.
    pub text: &'a str,
    pub line: usize,
}

impl<'a> Token<'a> {
    pub fn is(&self, keyword: &str) -> bool {
        self.kind == Kind::Word && self.text.eq_ignore_ascii_case(keyword)
    }

    pub fn closes(&self, block: &str) -> bool {
        let Some((end, name)) = self.text.split_at_checked(4) else { return false };
        end.eq_ignore_ascii_case("end-") && name.eq_ignore_ascii_case(block)
    }

    /// Whether it opens or closes any block.
    pub fn is_bracket(&self) -> bool {
        BLOCKS.iter().any(|block| self.is(block) || self.closes(block))
    }

    pub fn unquoted(&self) -> &'a str {
        if self.kind == Kind::Quoted { self.text.trim_matches(QUOTES) } else { self.text }
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{200b}'
}

/// The kind and the length of the token that `rest` starts with. A quote that its line does not close is a letter.
fn measure(rest: &str, first: char) -> (Kind, usize) {
    let after_first = &rest[first.len_utf8()..];
    if first == ',' {
        return (Kind::Comma, 1);
    } else if first == ':' {
        return (Kind::Colon, 1);
    } else if QUOTES.contains(&first)
        && let Some((at, quote)) = after_first.match_indices(QUOTES).next()
    {
        return (Kind::Quoted, first.len_utf8() + at + quote.len());
    }
    let end = after_first.find(|c| is_blank(c) || ",:#".contains(c) || QUOTES.contains(&c));
    (Kind::Word, first.len_utf8() + end.unwrap_or(after_first.len()))
}

pub(super) fn tokenize(source: &Source) -> ParseResult<'_, Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    for ((_, mut rest), line) in source.lines().zip(1..) {
        loop {
            rest = rest.trim_start_matches(is_blank);
            let (kind, length) = match rest.chars().next() {
                None | Some('#') => break,
                Some(first) => measure(rest, first),
            };
            let (text, after) = rest.split_at(length);
            if tokens.len() == MOST_TOKENS {
                let message = format!("the policy has more than {}, commas and colons", count(MOST_TOKENS, "word"));
                return Err(ParseError::new(text, message, "name many ports at once, by a range or a partition"));
            }
            tokens.push(Token { kind, text, line });
            rest = after;
        }
    }
    Ok(tokens)
}

/// The tokens that are still to be read.
pub(super) struct Cursor<'a> {
    pub rest: &'a [Token<'a>],
}

impl<'a> Cursor<'a> {
    pub fn next(&mut self) -> Option<Token<'a>> {
        self.rest.split_off_first().copied()
    }

    /// Takes the next token if it is of this kind.
    pub fn accept(&mut self, kind: Kind) -> Option<Token<'a>> {
        if self.rest.first()?.kind == kind { self.next() } else { None }
    }

    pub fn skip_line(&mut self, line: usize) {
        self.take(self.rest.iter().take_while(|token| token.line == line).count());
    }

    pub fn take(&mut self, count: usize) -> &'a [Token<'a>] {
        let (taken, rest) = self.rest.split_at(count);
        self.rest = rest;
        taken
    }

    /// The tokens of a value, up to a block's bracket or to one of `keys` with its colon.
    pub fn value(&mut self, keys: &[&str]) -> &'a [Token<'a>] {
        let mut length = 0;
        while let Some(token) = self.rest.get(length) {
            let has_colon = self.rest.get(length + 1).is_some_and(|next| next.kind == Kind::Colon);
            let is_keyword = token.is_bracket() || has_colon && keys.iter().any(|key| token.is(key));
            if is_keyword || length > 0 && !goes_on(&self.rest[length - 1], token) {
                break;
            }
            length += 1;
        }
        self.take(length)
    }
}

/// Whether `next` belongs to the same entry as the token before it.
pub(super) fn goes_on(last: &Token, next: &Token) -> bool {
    let is_joined = last.text.ends_with(DASHES) || next.text.starts_with(DASHES);
    last.line == next.line || is_joined || last.kind == Kind::Comma || next.kind == Kind::Comma
}
