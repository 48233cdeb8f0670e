//! Compressing a scrape as it is made.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

/// Whether a value of Accept-Encoding allows gzip. A weight of 0 forbids it (RFC 9110, section 12.4.2).
pub(super) fn is_accepted(codings: &str) -> bool {
    codings.split(',').any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.split_once('=').and_then(|(_, number)| number.trim().parse::<f32>().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight.is_none_or(|weight| weight > 0.0)
    })
}

/// Some of the pieces that it gives are empty.
pub(super) fn compress(mut pieces: impl Iterator<Item = String> + Send) -> impl Iterator<Item = Vec<u8>> + Send {
    let mut encoder = Some(GzEncoder::new(Vec::new(), Compression::fast()));
    std::iter::from_fn(move || match pieces.next() {
        Some(piece) => {
            let encoder = encoder.as_mut()?;
            encoder.write_all(piece.as_bytes()).ok()?;
            Some(std::mem::take(encoder.get_mut()))
        }
        None => encoder.take()?.finish().ok(),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn the_pieces_make_one_stream() {
        let pieces = || (0..20_000).map(|number| format!("rsm_test{{port=\"{number}\"}} {}\n", number * number));
        let bytes = compress(pieces()).flatten().collect::<Vec<u8>>();
        let mut text = String::new();
        flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text).unwrap();
        assert_eq!(text, pieces().collect::<String>());
    }

    #[test]
    fn only_a_client_that_asks_gets_it() {
        assert!(["gzip", "deflate, GZIP", "zstd;q=1, gzip;q=0.5"].into_iter().all(is_accepted));
        assert!(!["", "identity", "gzip;q=0", "gzip; q=0.000, br"].into_iter().any(is_accepted));
    }
}
