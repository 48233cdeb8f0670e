//! The lines of a topology file, one at a time.

use mad_wire::smp::NodeType;
use mad_wire::{Guid, Lid, LinkSpeed, LinkWidth};

/// The part of a line at fault, what is wrong with it, and the fix.
pub(super) struct Fault<'a>(pub &'a str, pub String, pub &'static str);

type Parsed<'a, T> = Result<T, Fault<'a>>;

pub(super) enum Line<'a> {
    /// `devid=0xd2f0`, or ibsim's `hcaguids+0x100`, whose value keeps its plus.
    Setting {
        key: &'a str,
        value: &'a str,
    },
    Header(Header<'a>),
    Port(PortLine<'a>),
    /// A comment, a prompt, a warning or a heading.
    Other,
}

/// `Switch 36 "S-e41d2d030003e470" # "leaf" base port 0 lid 268 lmc 0`
pub(super) struct Header<'a> {
    pub kind: NodeType,
    pub ports: u8,
    pub id: &'a str,
    pub description: Option<&'a str>,
    pub enhanced_port0: bool,
    pub lid: (Lid, u8),
}

/// `[2](2c903003421b2) "S-e41d2d030003e470"[35] # lid 3 lmc 0 "leaf" lid 268 4xFDR`
pub(super) struct PortLine<'a> {
    pub text: &'a str,
    pub number: u8,
    pub guid: Option<Guid>,
    pub lid: (Lid, u8),
    pub peer: &'a str,
    pub peer_port: u8,
    pub rate: Rate,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Rate {
    pub width: Option<LinkWidth>,
    pub speed: Option<LinkSpeed>,
}

const HEADER_FORM: &str = "write it as: Switch 36 \"name\"";
const PORT_FORM: &str = "write it as: [1] \"peer\"[2]";

pub(super) fn parse(line: &str) -> Parsed<'_, Line<'_>> {
    let line = without_escapes(line);
    let (word, rest) = split_while(line, |c| c.is_ascii_alphabetic());
    let rest = rest.trim_start();
    let is = |name: &str| word.eq_ignore_ascii_case(name);
    let kinds = [("Switch", NodeType::Switch), ("Ca", NodeType::Ca), ("Hca", NodeType::Ca), ("Rt", NodeType::Router)];
    if let Some((_, kind)) = kinds.into_iter().find(|kind| is(kind.0))
        && rest.contains('"')
        && rest.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '"' | '-'))
    {
        header(kind, line, rest).map(Line::Header)
    } else if is_port_line(line) {
        port(line).map(Line::Port)
    } else if line.starts_with("@[")
        || ["include", "do"].contains(&word) && rest.contains('"')
        || is("module") && rest.starts_with('=')
    {
        let fix = "load the file in ibsim, and save what ibnetdiscover prints there";
        Err(Fault(line, "ibsim's includes, modules, aliases and commands are not supported".into(), fix))
    } else if !word.is_empty() && rest.starts_with(['=', '+']) {
        let value = rest.strip_prefix('=').unwrap_or(rest).trim_start();
        Ok(Line::Setting { key: word, value: split_while(value, |c| !c.is_whitespace() && !"(#".contains(c)).0 })
    } else {
        Ok(Line::Other)
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// A terminal's log has escape sequences where a prompt ends and the output starts.
fn without_escapes(line: &str) -> &str {
    let mut line = line.trim();
    while let Some(rest) = line.strip_prefix("\x1b[") {
        line = rest.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest.trim_start());
    }
    line
}

/// A prompt may start with a bracket too, and so do the shell's `[1] 4242` and `[1]+ Done`.
fn is_port_line(line: &str) -> bool {
    let Some((number, rest)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) else { return false };
    let rest = rest.trim_start();
    if number.bytes().all(|byte| byte.is_ascii_digit()) {
        rest.starts_with(['"', '(', '[']) || rest.contains(['[', '#'])
    } else {
        rest.starts_with('"')
    }
}

/// What stands between `open` and `close` at the start of `text`, which then moves past them.
fn enclosed<'a>(text: &mut &'a str, open: &str, close: char) -> Option<&'a str> {
    let (inside, rest) = text.trim_start().strip_prefix(open)?.split_once(close)?;
    *text = rest;
    Some(inside)
}

/// What comes before, between and after the outermost quotes: a description may hold quotes of its own.
fn around_quotes(comment: &str) -> (&str, Option<&str>, &str) {
    let quoted = comment.split_once('"').and_then(|(before, rest)| Some((before, rest.rsplit_once('"')?)));
    quoted.map_or((comment, None, comment), |(before, (inside, after))| (before, Some(inside), after))
}

pub(super) fn number<T: TryFrom<u64>>(text: &str) -> Parsed<'_, T> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let value = hex.map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok());
    value.and_then(|value| T::try_from(value).ok()).ok_or_else(|| {
        let message = format!("`{text}` is not a number of at most {} bits", size_of::<T>() * 8);
        Fault(text, message, "write it in decimal, or in hex after 0x")
    })
}

fn port_number<'a>(text: &'a str, what: &str) -> Parsed<'a, u8> {
    let number = text.trim().parse().ok().filter(|number| (1..=254).contains(number));
    number.ok_or_else(|| Fault(text, format!("`{text}` is not a {what}"), "write a number from 1 to 254"))
}

/// A port that no manager has set up may show any LID; one that is not unicast counts as none.
fn lid_and_lmc(text: &str) -> Parsed<'_, (Lid, u8)> {
    let after = |name: &str| text.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case(name)).nth(1);
    let numeric = |name| after(name).filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let lid = Lid(numeric("lid").map_or(Ok(0), number)?);
    match numeric("lmc").map(|text| (text, number(text))) {
        Some((text, Ok(8..) | Err(_))) => Err(Fault(text, format!("`{text}` is not an LMC"), "write 0 to 7")),
        _ if !lid.is_unicast() => Ok((Lid::UNASSIGNED, 0)),
        Some((_, Ok(lmc))) => Ok((lid, lmc)),
        None => Ok((lid, 0)),
    }
}

fn header<'a>(kind: NodeType, line: &'a str, rest: &'a str) -> Parsed<'a, Header<'a>> {
    let (ports, mut rest) = split_while(rest, |c| !c.is_whitespace() && c != '"');
    if ports.is_empty() {
        return Err(Fault(line, "the node has no count of ports".into(), HEADER_FORM));
    }
    let ports = port_number(ports, "count of ports")?;
    let id = enclosed(&mut rest, "\"", '"');
    let id = id.ok_or_else(|| Fault(line, "the node has no name in quotes".into(), HEADER_FORM))?;
    let (_, description, after) = around_quotes(rest);
    let enhanced_port0 = after.split_whitespace().any(|word| word.eq_ignore_ascii_case("enhanced"));
    Ok(Header { kind, ports, id, description, enhanced_port0, lid: lid_and_lmc(after)? })
}

fn port(text: &str) -> Parsed<'_, PortLine<'_>> {
    let mut rest = text;
    let number = port_number(enclosed(&mut rest, "[", ']').unwrap_or(text), "port")?;
    // With grouping, a chassis's own number for the port follows.
    enclosed(&mut rest, "[ext", ']');
    let guid = enclosed(&mut rest, "(", ')').map(|digits| {
        let guid = u64::from_str_radix(digits.trim_start_matches("0x"), 16);
        guid.map(Guid).map_err(|_| Fault(digits, format!("`{digits}` is not a GUID"), "write up to 16 hex digits"))
    });
    let peer = enclosed(&mut rest, "\"", '"');
    let peer = peer.ok_or_else(|| Fault(text, "the port has no peer in quotes".into(), PORT_FORM))?;
    let peer_port = match enclosed(&mut rest, "[", ']') {
        Some(number) => port_number(number, "port")?,
        None if rest.trim_start().starts_with('[') => return Err(Fault(text, "a `]` is missing".into(), PORT_FORM)),
        None => 1,
    };
    let (options, comment) = rest.split_once('#').unwrap_or((rest, ""));
    let (own, _, link) = around_quotes(comment);
    let mut rate = Rate::default();
    for (key, value) in options.split_whitespace().filter_map(|word| word.split_once('=')) {
        rate.set(key, value)?;
    }
    rate.read(link)?;
    Ok(PortLine { text, number, guid: guid.transpose()?, lid: lid_and_lmc(own)?, peer, peer_port, rate })
}

impl Rate {
    /// Takes one of ibsim's masks of enabled widths and speeds, as a port's option or a setting. Ignores other keys.
    pub fn set<'a>(&mut self, key: &str, value: &'a str) -> Parsed<'a, ()> {
        use LinkSpeed::{Ddr, Edr, Fdr, Hdr, Ndr, Qdr, Sdr};
        let wrong =
            || Fault(value, format!("`{value}` is not a mask of widths or speeds"), "write it as PortInfo does");
        let fastest = |speeds: &[LinkSpeed]| match number::<u8>(value)?.checked_ilog2() {
            Some(bit) => speeds.get(bit as usize).copied().map(Some).ok_or_else(wrong),
            None => Ok(None),
        };
        match key {
            "w" | "width" => {
                self.width = Some(LinkWidth(number(value)?).lanes().and_then(LinkWidth::from_lanes).ok_or_else(wrong)?);
            }
            "s" | "speed" if self.speed < Some(Fdr) => self.speed = fastest(&[Sdr, Ddr, Qdr])?.or(Some(Qdr)),
            "e" | "extspeed" => self.speed = fastest(&[Fdr, Edr, Hdr, Ndr])?.or(self.speed.filter(|&s| s < Fdr)),
            _ => {}
        }
        Ok(())
    }

    /// Finds `4xEDR`. For a code that it does not know, ibnetdiscover prints `undefined (16)HDR` or `4xundefined (8)`.
    fn read<'a>(&mut self, text: &'a str) -> Parsed<'a, ()> {
        let is_rate = |word: &&str| {
            let (lanes, rest) = split_while(word, |c| c.is_ascii_digit());
            if lanes.is_empty() { word.starts_with("undefined") } else { lanes != "0" && rest.starts_with(['x', 'X']) }
        };
        let Some(word) = text.split_whitespace().find(is_rate) else { return Ok(()) };
        let fix = "write a width of 1x, 2x, 4x, 8x or 12x and a speed from SDR to XDR, as in 4xHDR";
        let wrong = || Fault(word, format!("`{word}` is not a link's rate"), fix);
        let undefined = |text: &mut &'a str| enclosed(text, "undefined (", ')')?.parse::<u8>().ok();
        let mut rest = &text[word.as_ptr().addr() - text.as_ptr().addr()..];
        let width = match undefined(&mut rest) {
            Some(code) => LinkWidth(code).lanes(),
            None => enclosed(&mut rest, "", if word.contains('x') { 'x' } else { 'X' }).and_then(|n| n.parse().ok()),
        };
        self.width = Some(width.and_then(LinkWidth::from_lanes).ok_or_else(wrong)?);
        let named = || LinkSpeed::from_name(split_while(rest.trim_start(), |c| c.is_ascii_alphanumeric()).0);
        self.speed = Some(named().or_else(|| undefined(&mut rest).map(LinkSpeed::Unknown)).ok_or_else(wrong)?);
        Ok(())
    }
}
