//! Ports and speeds as people write them.

use mad_wire::{LinkSpeed, LinkWidth};

/// A number as a spreadsheet may have saved it: `7`, `07` or `7.0`.
fn whole(text: &str) -> Option<u32> {
    let digits = match text.trim().split_once(['.', ',']) {
        Some((digits, zeros)) if !zeros.is_empty() && zeros.len() < 3 && zeros.bytes().all(|byte| byte == b'0') => {
            digits
        }
        _ => text.trim(),
    };
    if digits.bytes().all(|byte| byte.is_ascii_digit()) { digits.parse().ok() } else { None }
}

/// The text after a word such as `Port`. `text` is in lower case.
fn without_prefix(text: &str) -> &str {
    let rest = ["port", "swp", "sw", "ib", "p"].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(text);
    rest.trim_start_matches([' ', '#', '_', ':']).trim_start_matches(|c| c == '-' && rest.len() < text.len())
}

/// `21`, `Port 21` or `P21`, in lower case.
pub fn port_number(text: &str) -> Option<u32> {
    whole(without_prefix(text))
}

/// The number of a port of a switch that has `num_ports`, or why `text`, in lower case, gives none.
pub fn switch_port(text: &str, num_ports: u8) -> Result<u8, String> {
    let parts: Option<Vec<u32>> = without_prefix(text).split(['/', 'p']).map(whole).collect();
    // These switches have two ports in each cage. One more port may lead to an aggregation node.
    let has_twin_cages = matches!(num_ports, 64 | 65 | 144 | 145);
    let number = match parts.as_deref() {
        Some(&[number]) => number,
        Some(&[1, number]) if (1..=41).contains(&num_ports) => number,
        Some(&[cage @ 1..=127, half @ 1..=2] | &[1, cage @ 1..=127, half @ 1..=2]) if has_twin_cages => {
            2 * cage - 2 + half
        }
        Some(_) => return Err(format!("cannot be placed on a switch of {num_ports} ports")),
        None => return Err("is not a port number".into()),
    };
    match u8::try_from(number) {
        Ok(number) if number >= 1 && (number <= num_ports || num_ports == 0) => Ok(number),
        _ => Err(format!("is not among its ports, 1 to {num_ports}")),
    }
}

/// `mlx5_0` and 2 of `mlx5_0/2`, `mlx5_0:2` or `mlx5_0 port 2`, in lower case.
pub fn device_and_port(text: &str) -> Option<(&str, u32)> {
    let (device, port) = text.rsplit_once(['/', ':', ' '])?;
    let device = device.trim_end();
    Some((device.strip_suffix("port").unwrap_or(device).trim_end_matches([' ', '/', ':', ',']), port_number(port)?))
}

/// An adapter's number from 1. NVIDIA's driver calls `mlx5_0` `HCA-1`, and one cluster can have both spellings.
pub fn adapter_number(device: &str) -> Option<u32> {
    if let Some(number) = device.strip_prefix("hca") {
        return whole(number.trim_start_matches(['-', '_', ' ']));
    }
    whole(device.strip_prefix("mlx")?.split_once('_')?.1)?.checked_add(1)
}

/// The Mb/s of `EDR`, `2x HDR`, `NDR200`, `400G` or `400 Gb/s`.
pub fn mbps(text: &str) -> Option<u32> {
    let text: String = text.to_lowercase().replace("infiniband", "").replace([' ', '-', '_', '(', ')'], "");
    let text = text.trim_start_matches("ib").trim_end_matches("ib");
    let lanes =
        text.split_once('x').and_then(|(lanes, rest)| Some((LinkWidth::from_lanes(lanes.parse().ok()?)?, rest)));
    let (width, text) = lanes.unwrap_or((LinkWidth::X4, text));
    if let Some(speed) = LinkSpeed::from_name(text) {
        return speed.mbps(width);
    }
    let rate = if text.get(..3).and_then(LinkSpeed::from_name).is_some() { &text[3..] } else { text };
    let rate = ["gbit/s", "gb/s", "gbps", "gb", "g"].iter().find_map(|unit| rate.strip_suffix(unit)).unwrap_or(rate);
    match whole(rate)? {
        gbps @ 8..=3200 => Some(gbps * 1000),
        mbps @ 8000..=3_200_000 => Some(mbps),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switchs_port_is_read_in_every_usual_spelling_and_never_guessed() {
        for text in ["21", "021", "21.0", "port 21", "port-21", "p21", "#21", "ib1/21", "1/21", "swp21"] {
            assert_eq!(switch_port(text, 41), Ok(21), "{text}");
        }
        for text in ["22", "11/2", "1/11/2", "ib1/11/2", "sw11p2"] {
            assert_eq!(switch_port(text, 65), Ok(22), "{text}");
        }
        for (text, ports) in [("1/21", 65), ("11/2", 41), ("11/2", 129), ("0", 41), ("42", 41), ("-1", 41), ("1.5", 41)]
        {
            assert!(switch_port(text, ports).is_err(), "{text}");
        }
    }

    #[test]
    fn speeds_are_read_by_name_or_by_rate() {
        for text in ["EDR", "4x EDR", "4xEDR", "2x hdr", "HDR100", "100G", "100 Gb/s", "100", "100000", "IB EDR"] {
            assert_eq!(mbps(text), Some(100_000), "{text}");
        }
        assert_eq!(["FDR10", "XDR", "fast", "4"].map(mbps), [Some(40_000), Some(800_000), None, None]);
    }
}
