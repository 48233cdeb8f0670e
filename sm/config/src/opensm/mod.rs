//! opensm.conf, translated into rsm's settings.

mod bad_values;
mod import;
mod keys;
mod launcher;
mod misread;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use mad_wire::Mtu;
use rsm_text::{Diagnostic, Severity, Source};

use self::bad_values::{BadValue, is_protective};
pub use self::import::import_opensm;
use self::keys::{APPLIED, Form, NEEDLESS, TUNING, UNSUPPORTED};
pub(crate) use self::launcher::Launch;
pub use self::launcher::{Launcher, LauncherPorts};
use self::misread::{Treatment, WrittenLine};
use crate::assignments::{Assignment, Origin};
use crate::options::{DATA_VLS, Draft, ENGINES, PARTITION_FILE, names_under, suggest_key};
use crate::report::{MOST_BAD_LINES, Report, Span, nearest, quoted};
use crate::value::{self, Parsed, boolean, integer, number, trim, without_comment};
use crate::{congestion, link_rates};

/// Every key of OpenSM 3.3.23, with its default.
pub(crate) const DEFAULTS: &str = include_str!("defaults.conf");

/// What OpenSM writes for a text that is not set.
const NULL: &str = "(null)";

/// The name of a key and of a flag.
pub(crate) const NUE_VLS: &str = "nue_max_num_vls";

/// What `max_wire_smps 0` becomes. Devices drop SMPs long before there is no limit.
const WIDEST_WINDOW: u64 = 256;

/// `OSM_LOG_ROUTING`, in `log_flags`.
const LOG_ROUTING: u64 = 0x40;

/// What rsm does with one of OpenSM's keys.
enum Handling {
    /// It sets `key` of rsm.toml. A `tuning` key that has its `default` counts as not set.
    Applied { default: &'static str, form: Form, key: String, tuning: bool },
    /// It gets a warning, unless it has one of the `harmless` values, which `|` separates.
    Unsupported { harmless: &'static str, instead: &'static str },
    /// It is ignored without a word.
    Needless,
}

static HANDLING: LazyLock<BTreeMap<String, Handling>> = LazyLock::new(|| {
    let mut by_name: BTreeMap<_, _> =
        value::items(NEEDLESS).map(|name| (name.to_owned(), Handling::Needless)).collect();
    for (table, tuning) in [(APPLIED, false), (TUNING, true)] {
        for &(name, default, form, key) in table {
            by_name.insert(name.into(), Handling::Applied { default, form, key: key.into(), tuning });
        }
    }
    for (key, name, default) in crate::qos::names() {
        by_name.insert(name, Handling::Applied { default, form: Form::Same, key, tuning: false });
    }
    for &(instead, keys) in UNSUPPORTED {
        for key in value::items(keys) {
            let (name, harmless) = key.split_once('=').unwrap_or((key, "(null)|FALSE|0"));
            by_name.insert(name.into(), Handling::Unsupported { harmless, instead });
        }
    }
    by_name
});

/// By the key's own name, or else by a family of keys such as `hm_*`.
fn handling_of(name: &str) -> Option<&'static Handling> {
    let family = |end: usize| {
        let start = &name[..=end];
        let handling = HANDLING.get(&format!("{start}*"))?;
        // A family must not hide a misspelling of one of its members that matters.
        let members = HANDLING.range(start.to_owned()..).take_while(|(known, _)| known.starts_with(start));
        let important =
            members.filter(|(_, handling)| !matches!(handling, Handling::Needless)).map(|(known, _)| known.as_str());
        nearest(name, important).is_none().then_some(handling)
    };
    HANDLING.get(name).or_else(|| name.match_indices('_').take(4).find_map(|(end, _)| family(end)))
}

/// rsm.toml's name for one of OpenSM's keys.
pub(crate) fn own_name(name: &str) -> Option<&'static str> {
    match HANDLING.get(name)? {
        Handling::Applied { key, .. } => Some(key),
        _ => None,
    }
}

/// rsm's key and value for one of OpenSM's keys that is applied.
pub(crate) fn translate(name: &str, text: &str) -> Parsed<(&'static str, String)> {
    let Some(Handling::Applied { form, key, .. }) = HANDLING.get(name) else {
        return Err("rsm has no such setting".into());
    };
    let count = || number::<u64>(text, 0..=u32::MAX.into());
    let truth = || boolean(text).map_err(|_| "write TRUE or FALSE");
    let value = match form {
        Form::Same => text.into(),
        Form::Boolean => truth()?.to_string(),
        Form::Seconds => format!("{}s", count()?),
        Form::Milliseconds => format!("{}ms", count()?),
        Form::Window => match count()? {
            window @ 1..=4096 => window.to_string(),
            _ => WIDEST_WINDOW.to_string(),
        },
        Form::VlCode => DATA_VLS[number::<usize>(text, 1..=5)? - 1].to_string(),
        Form::MtuCode => Mtu(number(text, 1..=5)?).to_string(),
        Form::RateCode => value::rate_code(text)?.to_string(),
        Form::OriginalRates => if truth()? { "18" } else { "24" }.into(),
        // OpenSM takes what is no number for 0.
        Form::LogFlags => integer(text).is_some_and(|flags| flags & LOG_ROUTING != 0).to_string(),
        Form::Unenforced => if truth()? { "off" } else { "both" }.into(),
        Form::LinkMask(mask) => mask.translate(text)?,
        Form::Fdr10Code => link_rates::translate_fdr10(text)?,
        Form::PortMask => congestion::translate_mask(text)?,
        Form::BySl => congestion::translate_by_sl(text)?,
        Form::DelayTable => congestion::translate_table(text),
    };
    Ok((key, value))
}

/// rsm's value for one of OpenSM's keys that is applied, if rsm can use it.
fn checked(name: &str, text: &str) -> Parsed<String> {
    let (key, value) = translate(name, text)?;
    Draft::default().set(key, &value)?;
    Ok(value)
}

/// What rsm does in place of what one of OpenSM's keys asks for.
pub(crate) fn instead_of(name: &str) -> Option<&'static str> {
    match HANDLING.get(name)? {
        Handling::Unsupported { instead, .. } => Some(instead),
        _ => None,
    }
}

/// Whether `text` means the same as the `known` value, in which a leading `*` stands for any start.
pub(crate) fn is_same_value(text: &str, known: &str) -> bool {
    match known {
        NULL => text.is_empty() || text.eq_ignore_ascii_case(NULL),
        "TRUE" | "FALSE" => boolean(text) == boolean(known),
        _ if known.starts_with('*') => text.ends_with(&known[1..]),
        _ => text == known || integer(text).is_some_and(|value| Some(value) == integer(known)),
    }
}

/// What the configuration file and the flags say, before it is applied to a [`crate::Config`].
#[derive(Default)]
pub(crate) struct Settings {
    pub assignments: Vec<Assignment>,
    /// The tuning keys that have OpenSM's default, each with its value.
    pub unset: Vec<String>,
    /// They wait for [`Settings::pass_over_bad_values`].
    pub bad_values: Vec<BadValue>,
    /// The keys of the lines that OpenSM would not read as they are meant.
    pub misread: BTreeSet<String>,
    /// It waits for [`Settings::check_nue`].
    pub nue_vls: Option<Assignment>,
}

impl Settings {
    /// `auto` stands in for `nue` on one VL only. With 0, OpenSM takes all the VLs that there are.
    pub fn check_nue(&self, source: Option<&Source>, report: &mut Report) {
        let engines = self.assignments.iter().rfind(|assignment| assignment.key == ENGINES);
        let has_nue = engines.is_some_and(|list| value::items(&list.value).any(|it| it.eq_ignore_ascii_case("nue")));
        if let Some(vls) = &self.nue_vls
            && has_nue
            && integer(&vls.value).is_some_and(|count| count != 1)
        {
            let warning = Diagnostic::warning("rsm does not spread routes over several VLs, as `nue` would");
            vls.report(source, warning.help("it routes with `auto`, on one VL. `rsmctl plan` grades that"), report);
            report.note_lost(&vls.written);
        }
    }
}

/// A key and its value. People also write `key=value`, and OpenSM takes a value in quotes.
pub(crate) fn split_line(line: &str) -> (&str, &str) {
    let (name, rest) = line.split_at(line.find(|c: char| c.is_whitespace() || c == '=').unwrap_or(line.len()));
    let text = trim(trim(rest).strip_prefix('=').unwrap_or(rest));
    let unquoted = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
    (name, unquoted.unwrap_or(text))
}

/// What rsm does with a known key, the place of its line, and its value.
type Line<'a> = (&'static Handling, Span, &'a str);

/// The last line of each known key, by its name and the SL that the line is for. The keys that OpenSM would
/// misread are added to `misread`.
fn last_lines<'a>(
    source: &'a Source,
    misread: &mut BTreeSet<String>,
    report: &mut Report,
) -> BTreeMap<(String, Option<u8>), Line<'a>> {
    let mut last = BTreeMap::new();
    let mut first_unknown = None;
    let mut unknowns = 0;
    let mut well_formed = BTreeSet::new();
    let mut has_known_key = false;
    for line in source.lines().map(|(_, line)| trim(without_comment(line))).filter(|line| !line.is_empty()) {
        let (written, mut text) = split_line(line);
        let name = written.to_ascii_lowercase();
        let Some(handling) = handling_of(&name) else {
            first_unknown.get_or_insert(line);
            report_unknown_key(source, written, report);
            unknowns += 1;
            if unknowns > MOST_BAD_LINES {
                let error = Diagnostic::error(format!("{} has too many lines with no known key", source.name));
                report.add(error.help("check that it is the right file"));
                break;
            }
            continue;
        };
        has_known_key = true;
        match (WrittenLine { name: &name, line, value: text }).treatment(handling, well_formed.contains(&name)) {
            None => {
                well_formed.insert(name.clone());
            }
            Some(treatment) => {
                report.at(source, source.span_of(written), treatment.warning(&name));
                misread.insert(name.clone());
                match treatment {
                    Treatment::Obey => {}
                    Treatment::PassOver => continue,
                    Treatment::ReadAs(value) => text = value,
                }
            }
        }
        let sl = match handling {
            Handling::Applied { form: Form::BySl, .. } => {
                value::items(text).next().and_then(|sl| number(sl, 0..=15).ok())
            }
            _ => None,
        };
        last.insert((name, sl), (handling, source.span_of(line), text));
    }
    if !has_known_key && let Some(line) = first_unknown {
        report_no_known_key(source, line, report);
    }
    last
}

/// A file without one known key is the wrong file, or else its only key is misspelt. `line` is its first.
fn report_no_known_key(source: &Source, line: &str, report: &mut Report) {
    let (written, _) = split_line(line);
    let as_opensm_key = || nearest(written, known_keys()).map(|name| format!("did you mean `{name}`?"));
    // An rsm.toml ends up here if it has no section and its first value is a bare number or word.
    let as_toml_key = || suggest_key(written, &names_under(""));
    let suggestion = if line.contains(';') {
        // This is a partition's rule, and its name may resemble any key.
        None
    } else if line.contains('=') {
        as_toml_key().or_else(as_opensm_key)
    } else {
        as_opensm_key().or_else(as_toml_key)
    };
    let otherwise = "name a partition file with -P. `rsm -c FILE` writes a configuration to start from";
    let error = Diagnostic::error(format!("{} has no setting of rsm.toml or of opensm.conf", source.name));
    report.at_unquoted(source, source.span_of(written), error.help(suggestion.unwrap_or_else(|| otherwise.into())));
}

fn known_keys<'a>() -> impl Iterator<Item = &'a str> {
    HANDLING.keys().map(String::as_str).filter(|name| !name.ends_with('*'))
}

/// Translates an opensm.conf into assignments to the keys of rsm.toml.
pub(crate) fn read(source: &Source, report: &mut Report) -> Settings {
    let mut settings = Settings::default();
    let last = last_lines(source, &mut settings.misread, report);
    let mut lines: Vec<_> = last.into_iter().map(|((name, _), line)| (name, line)).collect();
    // The older key overrides `part_enforce` wherever it stands.
    lines.sort_by_key(|(name, (_, span, _))| (name == "no_partition_enforcement", span.start));
    for (name, (handling, span, text)) in lines {
        let origin = Origin::OpensmConf(span.clone());
        let assignment = |key: &str, value| Assignment { key: key.into(), value, written: name.clone(), origin };
        match handling {
            Handling::Applied { default, tuning: true, .. } if is_same_value(text, default) => {
                settings.unset.push(format!("{name} {default}"));
            }
            Handling::Applied { key, .. } if key == PARTITION_FILE && text.is_empty() => {
                settings.assignments.push(assignment(key, String::new()));
            }
            Handling::Applied { default, .. }
                if is_same_value(text, default) || text == NULL && default.starts_with('/') => {}
            // NVIDIA's manager writes this for its default.
            Handling::Applied { form: Form::Fdr10Code, .. } if is_same_value(text, "255") => {}
            // OpenSM takes the lesser of this code and the link's own, so a code past the last one is no limit.
            Handling::Applied { form: Form::VlCode, .. }
                if integer(text).is_some_and(|code| (6..=255).contains(&code)) =>
            {
                let warning = Diagnostic::warning(format!("`{name} {text}` sets no limit, since the value is a code"));
                report.at(source, span, warning.help("write 1, 2, 3, 4 or 5, for 1, 2, 4, 8 or 15 VLs"));
            }
            Handling::Applied { key, .. } => match checked(&name, text) {
                Ok(value) => settings.assignments.push(assignment(key, value)),
                Err(help) if is_protective(key) => {
                    report.at(source, span, Diagnostic::error(format!("bad value for `{name}`")).help(help));
                }
                Err(help) => settings.bad_values.push(BadValue { assignment: assignment(key, String::new()), help }),
            },
            Handling::Unsupported { harmless, instead }
                if !harmless.split('|').any(|known| is_same_value(text, known)) =>
            {
                report.at(source, span, Diagnostic::warning(format!("`{name}` is not supported")).help(*instead));
                report.note_lost(&name);
            }
            Handling::Needless if name == NUE_VLS => settings.nue_vls = Some(assignment(NUE_VLS, text.into())),
            _ => {}
        }
    }
    settings
}

/// Each release of NVIDIA's manager adds keys, so an unknown one is only a warning. Its line may hold a key.
fn report_unknown_key(source: &Source, written: &str, report: &mut Report) {
    // A line that a shell has added to a file in UTF-16 is read as text without any ASCII, not even a line end.
    let rest_of_file = &source.text[source.span_of(written).start..];
    if !rest_of_file.contains(|c: char| c.is_ascii()) {
        let help = "if the file is UTF-16 and a shell has added this line, save all of it as UTF-8";
        let error = Diagnostic::error("the last line cannot be read").help(help);
        return report.at_unquoted(source, source.span_of(written), error);
    }
    // A no-break space in Latin-1 joins a key to its value, and the setting would be lost.
    if written.split(char::REPLACEMENT_CHARACTER).any(|part| part != written && HANDLING.contains_key(part)) {
        let help = "write a plain space there, or save the file as UTF-8";
        let error = Diagnostic::error("there is a byte beside this key that is not UTF-8").help(help);
        return report.at_unquoted(source, source.span_of(written), error);
    }
    let lower = written.to_ascii_lowercase();
    let may_end_in_key = lower.split_once("key").is_some_and(|(_, rest)| rest.contains(|c: char| c.is_ascii_digit()));
    let may_be_key = may_end_in_key || lower.contains("0x") || value::guid(written).is_some();
    let is_word = written.starts_with(char::is_alphabetic) && !may_be_key;
    let message = if is_word { format!("unknown key {}", quoted(written)) } else { "this line has no key".into() };
    if is_word {
        report.note_lost(written);
    }
    // The search is costly, so a warning that will not be shown gets no suggestion.
    let similar = if report.has_room(Severity::Warning) {
        nearest(written, known_keys())
    } else {
        nearest(written, ["partition_config_file"])
    };
    let diagnostic = match similar {
        // To pass over this one would put every host in one partition.
        Some(name @ "partition_config_file") => Diagnostic::error(message).help(format!("did you mean `{name}`?")),
        Some(name) => Diagnostic::warning(message).help(format!("did you mean `{name}`? The line is ignored")),
        None => Diagnostic::warning(message).help("the line is ignored. A comment starts with `#`"),
    };
    report.at_unquoted(source, source.span_of(written), diagnostic);
}
