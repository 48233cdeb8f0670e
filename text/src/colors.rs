//! The colour codes that `grep --color`, a highlighter or a terminal's log leaves in a saved file.

use std::borrow::Cow;

const ESCAPE: char = '\x1b';

/// The length of the code at the start of `text`: one that sets a colour, or one that comes with those.
fn code_length(text: &str) -> Option<usize> {
    // `tput sgr0` also selects the character set.
    if text.starts_with("\x1b(B") {
        return Some(3);
    }
    let rest = text.strip_prefix("\x1b[")?.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == ':');
    rest.starts_with(['m', 'K']).then(|| text.len() - rest.len() + 1)
}

/// A code between quotes may be part of a node's description, and does not show that the file was coloured.
fn is_colored(line: &str) -> bool {
    let quoted = line.find('"').zip(line.rfind('"')).map_or(0..0, |(first, last)| first..last);
    line.match_indices(ESCAPE).any(|(at, _)| !quoted.contains(&at) && code_length(&line[at..]).is_some())
}

pub(crate) fn without_colors(text: &str) -> Cow<'_, str> {
    if !text.contains(ESCAPE) || !text.lines().any(is_colored) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find(ESCAPE) {
        plain += &rest[..at];
        match code_length(&rest[at..]) {
            Some(length) => rest = &rest[at + length..],
            None => {
                plain.push(ESCAPE);
                rest = &rest[at + 1..];
            }
        }
    }
    (plain + rest).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coloured_file_loses_its_codes_and_a_description_keeps_its_own() {
        let colored = "\x1b[01;31m\x1b[K[1]\x1b[m\x1b[K \"\x1b[38:5:2mleaf\x1b(B\x1b[0m\" lmc 0\x1b[0m\n\x1b[2J\x1b";
        assert_eq!(without_colors(colored), "[1] \"leaf\" lmc 0\n\x1b[2J\x1b");
        let described = "Ca 1 \"H-1\" # \"\x1b[31mred\"\n";
        assert_eq!(without_colors(described), described);
    }
}
