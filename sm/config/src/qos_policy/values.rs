//! The values of a QoS policy's entries: numbers, ranges and names.

use std::ops::RangeInclusive;

use mad_wire::{Mtu, PKey, PortNum, Rate};
use rsm_text::Source;

use super::tokens::{DASHES, Kind, Token};
use super::{ParseError, ParseResult};
use crate::report::quoted;
use crate::value::{self, Parsed};

/// What the numbers of a list stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Numbers {
    Guids,
    PKeys,
    ServiceIds,
    Classes,
    PathBits,
    TcpPorts,
}

impl Numbers {
    fn parse(self, text: &str) -> Option<u64> {
        match self {
            Numbers::Guids if text.contains(':') => value::guid(text).map(|guid| guid.0),
            Numbers::PKeys | Numbers::TcpPorts => value::number(text, 0..=0xffff).ok(),
            Numbers::Guids | Numbers::ServiceIds | Numbers::Classes | Numbers::PathBits => value::integer(text),
        }
    }

    fn name_and_example(self) -> (&'static str, &'static str) {
        match self {
            Numbers::Guids => ("port GUID", "0x0002c903000e0b72"),
            Numbers::PKeys => ("P_Key", "0x0002, 0x10-0x1f"),
            Numbers::ServiceIds => ("service ID", "0x10603db, 0x10000-0x1ffff"),
            Numbers::Classes => ("QoS class", "7-9, 11"),
            Numbers::PathBits => ("number", "2, 4, 8-32"),
            Numbers::TcpPorts => ("port number", "3260, 10000-20000"),
        }
    }
}

/// What follows a keyword. It has at least one token that is no comma.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    source: &'a Source,
    pub key: Token<'a>,
    tokens: &'a [Token<'a>],
}

impl<'a> Value<'a> {
    pub fn new(source: &'a Source, key: Token<'a>, tokens: &'a [Token<'a>]) -> ParseResult<'a, Value<'a>> {
        if tokens.iter().all(|token| token.kind == Kind::Comma) {
            let message = format!("{} has no value", quoted(key.text));
            return Err(ParseError::new(key.text, message, "write one after it, or take the line out"));
        }
        Ok(Value { source, key, tokens })
    }

    /// All of it, as a slice of the file's text.
    pub fn written(&self) -> &'a str {
        let (Some(first), Some(last)) = (self.tokens.first(), self.tokens.last()) else { return self.key.text };
        &self.source.text[self.source.span_of(first.text).start..self.source.span_of(last.text).end]
    }

    /// The parts between its commas.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        let parts = self.tokens.split(|token| token.kind == Kind::Comma);
        parts.filter(|tokens| !tokens.is_empty()).map(move |tokens| Value { tokens, ..self })
    }

    /// As OpenSM reads a name: blanks count only between quotes.
    pub fn name(&self) -> String {
        self.tokens.iter().map(Token::unquoted).collect::<String>().trim().to_owned()
    }

    /// Whether [`Value::name`] drops a blank.
    pub fn has_bare_blank(&self) -> bool {
        self.written().len() > self.tokens.iter().map(|token| token.text.len()).sum()
    }

    fn parsed<T>(&self, parse: impl FnOnce(&str) -> Parsed<T>) -> ParseResult<'a, T> {
        let message = || format!("bad value for {}", quoted(self.key.text));
        parse(self.written()).map_err(|help| ParseError::new(self.written(), message(), help))
    }

    pub fn sl(&self) -> ParseResult<'a, u8> {
        let message = || format!("{} is no SL", quoted(self.written()));
        value::number(self.written(), 0..=15).map_err(|help| ParseError::new(self.written(), message(), help))
    }

    pub fn packet_life(&self) -> ParseResult<'a, u8> {
        self.parsed(|text| value::number(text, 0..=63))
    }

    /// OpenSM has never applied a policy with a size in this place, so a size is refused and not guessed at.
    pub fn mtu(&self) -> ParseResult<'a, Mtu> {
        self.parsed(|text| match (value::number(text, 1..=5), value::mtu(text)) {
            (Ok(code), _) => Ok(Mtu(code)),
            (_, Ok(size)) => Err(format!("write {}, which is the code of {size} bytes", size.0)),
            _ => Err("write the MTU's code: 1 to 5 stand for 256, 512, 1024, 2048 and 4096 bytes".into()),
        })
    }

    pub fn rate(&self) -> ParseResult<'a, Rate> {
        self.parsed(|text| match (value::rate_code(text), value::rate(text)) {
            (Err(_), Ok(rate)) => Err(format!("write {}, which is the code of {rate}", rate.0)),
            (code, _) => code,
        })
    }

    /// As in OpenSM, a range may be written backwards, and a P_Key counts without its full-member bit.
    pub fn ranges(self, numbers: Numbers) -> ParseResult<'a, Vec<RangeInclusive<u64>>> {
        let mut ranges = Vec::new();
        for item in self.items() {
            let written = item.written();
            // A range may go on in the next line, after a comment.
            let text = written.lines().map(value::without_comment).collect::<Vec<_>>().join(" ");
            let (first, last) = text.split_once(DASHES).unwrap_or((&text, &text));
            let [Some(mut first), Some(mut last)] = [first, last].map(|end| numbers.parse(value::trim(end))) else {
                let (name, example) = numbers.name_and_example();
                let help = format!("write numbers or ranges with commas between them, such as {example}");
                return Err(ParseError::new(written, format!("{} is no {name}", quoted(written)), help));
            };
            if numbers == Numbers::PKeys {
                [first, last] = [first, last].map(|key| PKey(key as u16).base().0.into());
            }
            ranges.push(first.min(last)..=first.max(last));
        }
        Ok(ranges)
    }

    /// A node's name and its port, from `name/P1`.
    pub fn port_name(&self) -> ParseResult<'a, (String, PortNum)> {
        let name = self.name();
        if let Some((node, port)) = name.rsplit_once('/')
            && let Some(digits) = port.strip_prefix(['P', 'p'])
            && let Ok(number) = value::number(digits, 1..=254)
        {
            return Ok((node.into(), PortNum(number)));
        }
        let help = "write the node's description, /P and the port's number, in quotes: \"node01 mlx5_0/P1\"";
        Err(ParseError::new(self.written(), format!("{} is no port name", quoted(self.written())), help))
    }
}
