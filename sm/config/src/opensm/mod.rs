//! opensm.conf, translated into rsm's settings.

mod bad_values;
mod create;
mod import;
mod keys;
mod launcher;
mod misread;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use mad_wire::Mtu;
use rsm_text::{Diagnostic, Severity, Source};

use self::bad_values::{BadValue, is_protective};
pub use self::create::{OpensmConf, create_opensm_conf};
pub use self::import::import_opensm;
use self::keys::{APPLIED, Form, NEEDLESS, TUNING, UNSUPPORTED};
pub(crate) use self::launcher::Launch;
pub use self::launcher::{Launcher, LauncherPorts};
use self::misread::{Remedy, Spelling};
use crate::assignments::{Assignment, Origin};
use crate::options::{DATA_VLS, Draft, ENGINES, PARTITION_FILE};
use crate::report::{HOPELESS, Report, Span, nearest, quoted};
use crate::value::{self, Parsed, boolean, code, integer, number, trim};
use crate::{congestion, link_rates};

const NULL: &str = "(null)";

/// The name of a key and of a flag.
pub(crate) const NUE_VLS: &str = "nue_max_num_vls";

/// What `max_wire_smps 0` becomes. Devices drop SMPs long before there is no limit.
const WIDEST_WINDOW: u64 = 256;

/// `OSM_LOG_ROUTING`, in `log_flags`.
const LOG_ROUTING: u64 = 0x40;

enum Fate {
    Applied { default: &'static str, form: Form, key: String, tuning: bool },
    Unsupported { harmless: &'static str, instead: &'static str },
    Needless,
}

static FATES: LazyLock<BTreeMap<String, Fate>> = LazyLock::new(|| {
    let mut fates: BTreeMap<_, _> = value::items(NEEDLESS).map(|name| (name.to_owned(), Fate::Needless)).collect();
    for (table, tuning) in [(APPLIED, false), (TUNING, true)] {
        for &(name, default, form, key) in table {
            fates.insert(name.into(), Fate::Applied { default, form, key: key.into(), tuning });
        }
    }
    for (key, name, default) in crate::qos::names() {
        fates.insert(name, Fate::Applied { default, form: Form::Same, key, tuning: false });
    }
    for &(instead, keys) in UNSUPPORTED {
        for key in value::items(keys) {
            let (name, harmless) = key.split_once('=').unwrap_or((key, "(null)|FALSE|0"));
            fates.insert(name.into(), Fate::Unsupported { harmless, instead });
        }
    }
    fates
});

fn fate(name: &str) -> Option<&'static Fate> {
    let family = |end: usize| {
        let start = &name[..=end];
        let fate = FATES.get(&format!("{start}*"))?;
        // A family must not hide a slip in the name of a member that matters.
        let members = FATES.range(start.to_owned()..).take_while(|(known, _)| known.starts_with(start));
        let weighty = members.filter(|(_, fate)| !matches!(fate, Fate::Needless)).map(|(known, _)| known.as_str());
        nearest(name, weighty).is_none().then_some(fate)
    };
    FATES.get(name).or_else(|| name.match_indices('_').take(4).find_map(|(end, _)| family(end)))
}

/// rsm.toml's name for one of OpenSM's keys.
pub(crate) fn own_name(name: &str) -> Option<&'static str> {
    match FATES.get(name)? {
        Fate::Applied { key, .. } => Some(key),
        _ => None,
    }
}

/// rsm's key and value for one of OpenSM's keys that is applied.
pub(crate) fn translate(name: &str, text: &str) -> Parsed<(&'static str, String)> {
    let Some(Fate::Applied { form, key, .. }) = FATES.get(name) else { return Err("rsm has no such setting".into()) };
    let count = || number::<u64>(text, 0..=u32::MAX.into());
    let truth = || boolean(text).map_err(|_| "write TRUE or FALSE");
    let value = match form {
        Form::Same => text.into(),
        Form::Boolean => truth()?.to_string(),
        Form::Seconds => format!("{}s", count()?),
        Form::Milliseconds => format!("{}ms", count()?),
        Form::Window => Some(count()?).filter(|count| (1..=4096).contains(count)).unwrap_or(WIDEST_WINDOW).to_string(),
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
    match FATES.get(name)? {
        Fate::Unsupported { instead, .. } => Some(instead),
        _ => None,
    }
}

fn equal(text: &str, known: &str) -> bool {
    match known {
        NULL => text.is_empty() || text.eq_ignore_ascii_case(NULL),
        "TRUE" | "FALSE" => boolean(text) == boolean(known),
        _ if known.starts_with('*') => text.ends_with(&known[1..]),
        _ => text == known || integer(text).is_some_and(|value| Some(value) == integer(known)),
    }
}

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
            report.lose(&vls.written);
        }
    }
}

/// A key and its value. People also write `key=value`, and OpenSM takes a value in quotes.
fn split(line: &str) -> (&str, &str) {
    let (name, rest) = line.split_at(line.find(|c: char| c.is_whitespace() || c == '=').unwrap_or(line.len()));
    let text = trim(trim(rest).strip_prefix('=').unwrap_or(rest));
    let unquoted = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
    (name, unquoted.unwrap_or(text))
}

/// A known key's fate, the place of its line, and its value.
type Line<'a> = (&'static Fate, Span, &'a str);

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
    let mut sound = BTreeSet::new();
    let mut has_known_key = false;
    for line in source.lines().map(|(_, line)| trim(code(line))).filter(|line| !line.is_empty()) {
        let (written, mut text) = split(line);
        let name = written.to_ascii_lowercase();
        let Some(fate) = fate(&name) else {
            first_unknown.get_or_insert(written);
            unknown(source, written, report);
            unknowns += 1;
            if unknowns > HOPELESS {
                let error = Diagnostic::error(format!("{} has too many lines with no known key", source.name));
                report.add(error.help("check that it is the right file"));
                break;
            }
            continue;
        };
        has_known_key = true;
        match (Spelling { name: &name, line, value: text }).remedy(fate, sound.contains(&name)) {
            None => _ = sound.insert(name.clone()),
            Some(remedy) => {
                report.at(source, source.span_of(written), remedy.warning(&name));
                misread.insert(name.clone());
                match remedy {
                    Remedy::Obey => {}
                    Remedy::PassOver => continue,
                    Remedy::ReadAs(value) => text = value,
                }
            }
        }
        let sl = match fate {
            Fate::Applied { form: Form::BySl, .. } => value::items(text).next().and_then(|sl| number(sl, 0..=15).ok()),
            _ => None,
        };
        last.insert((name, sl), (fate, source.span_of(line), text));
    }
    if let Some(written) = first_unknown.filter(|_| !has_known_key) {
        let error = Diagnostic::error(format!("{} has no setting of rsm.toml or of opensm.conf", source.name));
        let help = "name a partition file with -P. `rsm -c FILE` writes a configuration to start from";
        report.at_unquoted(source, source.span_of(written), error.help(help));
    }
    last
}

pub(crate) fn read(source: &Source, report: &mut Report) -> Settings {
    let mut settings = Settings::default();
    let last = last_lines(source, &mut settings.misread, report);
    let mut lines: Vec<_> = last.into_iter().map(|((name, _), line)| (name, line)).collect();
    // The older key overrides `part_enforce` wherever it stands.
    lines.sort_by_key(|(name, (_, span, _))| (name == "no_partition_enforcement", span.start));
    for (name, (fate, span, text)) in lines {
        let origin = Origin::OpensmConf(span.clone());
        let assignment = |key: &str, value| Assignment { key: key.into(), value, written: name.clone(), origin };
        match fate {
            Fate::Applied { default, tuning: true, .. } if equal(text, default) => {
                settings.unset.push(format!("{name} {default}"));
            }
            Fate::Applied { key, .. } if key == PARTITION_FILE && text.is_empty() => {
                settings.assignments.push(assignment(key, String::new()));
            }
            Fate::Applied { default, .. } if equal(text, default) || text == NULL && default.starts_with('/') => {}
            // NVIDIA's manager writes this for its default.
            Fate::Applied { form: Form::Fdr10Code, .. } if equal(text, "255") => {}
            // OpenSM takes the lesser of this code and the link's own, so a code past the last one is no limit.
            Fate::Applied { form: Form::VlCode, .. } if integer(text).is_some_and(|code| (6..=255).contains(&code)) => {
                let warning = Diagnostic::warning(format!("`{name} {text}` sets no limit, since the value is a code"));
                report.at(source, span, warning.help("write 1, 2, 3, 4 or 5, for 1, 2, 4, 8 or 15 VLs"));
            }
            Fate::Applied { key, .. } => match checked(&name, text) {
                Ok(value) => settings.assignments.push(assignment(key, value)),
                Err(help) if is_protective(key) => {
                    report.at(source, span, Diagnostic::error(format!("bad value for `{name}`")).help(help));
                }
                Err(help) => settings.bad_values.push(BadValue { assignment: assignment(key, String::new()), help }),
            },
            Fate::Unsupported { harmless, instead } if !harmless.split('|').any(|known| equal(text, known)) => {
                report.at(source, span, Diagnostic::warning(format!("`{name}` is not supported")).help(*instead));
                report.lose(&name);
            }
            Fate::Needless if name == NUE_VLS => settings.nue_vls = Some(assignment(NUE_VLS, text.into())),
            _ => {}
        }
    }
    settings
}

/// Each release of NVIDIA's manager adds keys, so an unknown one is only a warning. Its line may hold a key.
fn unknown(source: &Source, written: &str, report: &mut Report) {
    let lower = written.to_ascii_lowercase();
    let may_end_in_key = lower.split_once("key").is_some_and(|(_, rest)| rest.contains(|c: char| c.is_ascii_digit()));
    let may_be_key = may_end_in_key || lower.contains("0x") || value::guid(written).is_some();
    let is_word = written.starts_with(char::is_alphabetic) && !may_be_key;
    let message = if is_word { format!("unknown key {}", quoted(written)) } else { "this line has no key".into() };
    if is_word {
        report.lose(written);
    }
    let shown = report.has_room(Severity::Warning);
    let known = FATES.keys().map(String::as_str).take_while(|_| shown).filter(|name| !name.ends_with('*'));
    let known = known.chain(["partition_config_file"]);
    let diagnostic = match nearest(written, known) {
        // To pass over this one would put every host in one partition.
        Some(name @ "partition_config_file") => Diagnostic::error(message).help(format!("did you mean `{name}`?")),
        Some(name) => Diagnostic::warning(message).help(format!("did you mean `{name}`? The line is ignored")),
        None => Diagnostic::warning(message).help("the line is ignored. A comment starts with `#`"),
    };
    report.at_unquoted(source, source.span_of(written), diagnostic);
}
