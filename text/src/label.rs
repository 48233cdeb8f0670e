//! What a node is called in print. Every such label can be typed back in, and then means that node alone.

use std::borrow::Cow;
use std::fmt::Display;

use crate::printable;

/// `leaf01` of `MF0;leaf01:MQM8700/U1`, as NVIDIA's managed switches describe themselves. The chips of one chassis keep
/// their places, as in `core/L01` and `leaf01/U2`. Any other name is only trimmed.
pub fn short_name(name: &str) -> Cow<'_, str> {
    let name = name.trim();
    let Some((host, model)) = name.strip_prefix("MF0;").and_then(|rest| rest.split_once(':')) else {
        return name.into();
    };
    match (host.trim(), model.strip_suffix("/U1").unwrap_or(model).split_once('/')) {
        ("", _) => name.into(),
        (host, Some((_, place))) => format!("{host}/{place}").into(),
        (host, None) => host.into(),
    }
}

/// The short name, safe to print, with the GUID after it if the name `is_ambiguous`. A node with no name is its GUID.
pub fn node_label(name: &str, guid: impl Display, is_ambiguous: bool) -> String {
    match &*short_name(name) {
        "" => guid.to_string(),
        name if is_ambiguous => format!("{} ({guid})", printable(name)),
        name => printable(name).into_owned(),
    }
}

/// The GUID at the end of a label such as `localhost mlx5_0 (0x0002c903000e0b72)`, or else all of the text.
pub fn guid_part(label: &str) -> &str {
    match label.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")) {
        Some((_, guid)) if guid.starts_with("0x") => guid,
        _ => label,
    }
}

/// The known word that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > 64 {
        return None;
    }
    let word = word.to_ascii_lowercase();
    let most_typos = (word.len() / 4).clamp(1, 4);
    let alike = known.into_iter().filter(|name| name.len().abs_diff(word.chars().count()) <= most_typos);
    let scored = alike.map(|name| (strsim::osa_distance(&word, &name.to_ascii_lowercase()), name));
    scored.min_by_key(|(typos, _)| *typos).filter(|(typos, _)| *typos <= most_typos).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_managed_switch_goes_by_its_host_name_and_its_chips_stay_apart() {
        for (name, short) in [
            ("MF0;leaf01:MQM9701/U1", "leaf01"),
            ("MF0;leaf01:Q3400_RA/U2", "leaf01/U2"),
            ("MF0;core:CS7500/L01/U1", "core/L01"),
            ("MF0;:MQM8700/U1", "MF0;:MQM8700/U1"),
            (" node01 mlx5_0 ", "node01 mlx5_0"),
        ] {
            assert_eq!(short_name(name), short);
        }
    }
}
