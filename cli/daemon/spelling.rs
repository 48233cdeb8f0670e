//! Flags as OpenSM reads them. It uses `getopt_long_only`, so a long name may have one dash, and may be cut short.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, Command};

/// The command line with each long flag in full, after two dashes. Without this, `-inactive` would be `-i nactive`.
pub fn normalise(mut command: Command, words: impl Iterator<Item = OsString>) -> Result<Vec<OsString>, clap::Error> {
    command.build();
    let mut normal = Vec::new();
    // The first word is the program.
    let mut is_value = true;
    for word in words {
        let text = if is_value { None } else { word.to_str().filter(|text| text.starts_with('-')) };
        let Some(text) = text else {
            is_value = false;
            normal.push(word);
            continue;
        };
        let (name, attached) = text.split_at(text.find('=').unwrap_or(text.len()));
        match long_flags(&command, name)[..] {
            [flag] => {
                is_value = needs_value(flag) && attached.is_empty();
                normal.push(format!("--{}{attached}", flag.get_long().unwrap_or_default()).into());
            }
            [] if text == "-?" => normal.push("--help".into()),
            [] => {
                is_value = letters_need_value(&command, text);
                normal.push(word);
            }
            // OpenSM refuses these, but rsm has always taken `-ve` for `-v -e`.
            _ if text[1..].chars().all(|c| short_flag(&command, c).is_some_and(|flag| !needs_value(flag))) => {
                normal.push(word);
            }
            ref flags => {
                let names: Vec<String> =
                    flags.iter().filter_map(|flag| flag.get_long()).map(|it| format!("--{it}")).collect();
                let message = format!("'{name}' could mean {}. Write the whole name", names.join(" or "));
                return Err(command.error(ErrorKind::UnknownArgument, message));
            }
        }
    }
    Ok(normal)
}

/// The flag with this long name, or else all whose long names begin so. One dash and one letter is no long name.
fn long_flags<'a>(command: &'a Command, word: &str) -> Vec<&'a Arg> {
    if word.chars().count() <= 2 {
        return Vec::new();
    }
    let name = word.strip_prefix("--").unwrap_or(&word[1..]);
    if let Some(exact) = command.get_arguments().find(|flag| flag.get_long() == Some(name)) {
        return vec![exact];
    }
    command.get_arguments().filter(|flag| flag.get_long().is_some_and(|long| long.starts_with(name))).collect()
}

fn short_flag(command: &Command, letter: char) -> Option<&Arg> {
    command.get_arguments().find(|flag| flag.get_short() == Some(letter))
}

fn needs_value(flag: &Arg) -> bool {
    flag.get_num_args().is_some_and(|range| range.min_values() > 0)
}

/// Whether the next word is the value of a run of letters, as after `-of`.
fn letters_need_value(command: &Command, word: &str) -> bool {
    let letters = &word[1..];
    let first = letters.find(|letter| short_flag(command, letter).is_none_or(needs_value));
    first.is_some_and(|at| at + 1 == letters.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::command;

    fn normal(line: &str) -> Result<String, String> {
        let words = normalise(command(), format!("rsm {line}").split(' ').map(OsString::from));
        words.map(|words| words[1..].join(" ".as_ref()).into_string().unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn every_long_name_can_have_one_dash() {
        for long in command().get_arguments().filter_map(Arg::get_long).filter(|long| long.len() > 1) {
            assert_eq!(normal(&format!("-{long}")), Ok(format!("--{long}")));
        }
    }

    #[test]
    fn a_name_may_be_cut_short_unless_that_leaves_a_doubt() {
        assert_eq!(normal("-inact --prio=3 -sweep 5 -?").unwrap(), "--inactive --priority=3 --sweep 5 --help");
        assert!(normal("-log x").unwrap_err().contains("--log_file or"));
    }

    #[test]
    fn letters_and_values_stay_as_they_are() {
        for line in ["-vv -oB -ve -p5 -Rftree -d2 -fstdout", "-f -qos -of -once --log_prefix -daemon", "-c - -- -é"] {
            assert_eq!(normal(line).unwrap(), line);
        }
        assert_eq!(normal("-f log -qos -simulate -once").unwrap(), "-f log --qos --simulate --once");
    }
}
