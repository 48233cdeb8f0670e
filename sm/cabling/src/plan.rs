//! A plan's cables, with their names as people wrote them.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use rsm_text::{Diagnostic, ReadError, Source, count};

use crate::columns::{Columns, Side};
use crate::sheet::{self, MOST_BYTES, Row, Sheet};
use crate::spelling;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is among this many first rows that are not empty.
const HEADER_WITHIN: usize = 50;
const ZIP: &[u8] = b"PK\x03\x04";
/// How an `.xls` file begins, and a workbook that has a password.
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";
const EXTENSIONS: [&str; 6] = ["csv", "tsv", "xlsx", "xlsm", "xls", "ods"];
/// A column for the protocol or type that has one of these words marks a cable of another network.
const OTHER_NETWORKS: [&str; 9] =
    ["ethernet", "eth", "nvlink", "power", "console", "serial", "mgmt", "management", "oob"];

/// With one of these too it is kept, since cables are sold as `IB/ETH` or `HDR AOC, low power`.
const INFINIBAND: [&str; 9] = ["infiniband", "ib", "vpi", "qdr", "fdr", "edr", "hdr", "ndr", "xdr"];

fn is_other_network(cell: &str) -> bool {
    let cell = cell.to_lowercase();
    let words: Vec<&str> = cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let is_low_power = |at: usize| words[..=at].ends_with(&["low", "power"]);
    let is_infiniband = |word: &&str| INFINIBAND.contains(&word.trim_end_matches(|c: char| c.is_ascii_digit()));
    (0..words.len()).any(|at| OTHER_NETWORKS.contains(&words[at]) && !is_low_power(at))
        && !words.iter().any(is_infiniband)
}

/// Where a cable stands in the file.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    /// Only where several sheets have cables.
    pub sheet: Option<Rc<str>>,
    pub row: usize,
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sheet {
            Some(sheet) => write!(f, "row {} of {sheet}", self.row),
            None => write!(f, "row {}", self.row),
        }
    }
}

/// One end of a cable. All its text is untrusted.
#[derive(Clone, Debug)]
pub(crate) struct PlannedEnd {
    pub node: String,
    pub port: String,
    pub rack: String,
}

/// `leaf01/7`, or `gpu07 mlx5_1`.
impl Display for PlannedEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PlannedEnd { node, port, .. } = self;
        match spelling::port_number(&port.to_lowercase()) {
            Some(number) => write!(f, "{node}/{number}"),
            None if port.is_empty() => f.write_str(node),
            None if port.strip_prefix(node).is_some_and(|rest| rest.starts_with(' ')) => f.write_str(port),
            None => write!(f, "{node} {port}"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PlannedCable {
    pub place: Place,
    pub label: String,
    pub ends: [PlannedEnd; 2],
    /// As written, and in Mb/s.
    pub speed: Option<(String, u32)>,
}

/// A cabling plan as its file has it. [`Plan::read`] makes one, and [`crate::compare`] checks a fabric against it.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(crate) file: String,
    pub(crate) cables: Vec<PlannedCable>,
    /// The rows that do not name two nodes.
    pub(crate) left_out: usize,
    /// What was left out of the file, and why.
    pub notes: Vec<Diagnostic>,
}

/// The rows that share one cause for a note.
#[derive(Default)]
struct Rows {
    first: Option<(Place, String)>,
    count: usize,
}

impl Rows {
    fn add(&mut self, place: &Place, text: &str) {
        self.first.get_or_insert_with(|| (place.clone(), text.into()));
        self.count += 1;
    }

    fn describe(&self, file: &str, what: impl Fn(&str) -> String) -> Option<String> {
        let (place, text) = self.first.as_ref()?;
        let more = if self.count > 1 {
            format!(", and likewise {}", count(self.count - 1, "more row"))
        } else {
            String::new()
        };
        Some(format!("{file}, {place}: {}{more}", what(text)))
    }
}

/// The rows of one sheet that get a note, by its cause.
#[derive(Default)]
struct OddRows {
    /// They do not name two nodes.
    incomplete: Rows,
    other_network: Rows,
    unknown_speed: Rows,
    /// They take a node's name from the row above.
    filled_down: Rows,
}

/// The index of the row that is most like a header, and its columns.
fn header(sheet: &Sheet) -> Option<(usize, Columns)> {
    let candidates = sheet.rows.iter().take(HEADER_WITHIN).map(Columns::of).enumerate();
    let rank = |columns: &Columns| (columns.score(), columns.misspelt().count());
    candidates.filter(|(_, columns)| columns.score() > 0).min_by_key(|(_, columns)| std::cmp::Reverse(rank(columns)))
}

/// The separator with which the file's header has most of the columns, and how many those are.
fn separator(source: &Source) -> (u8, usize) {
    let start = &source.text[..source.text.floor_char_boundary(64 << 10)];
    let score = |separator| {
        // A line is read by itself, so that a stray quote does not hide the header.
        let lines = start.lines().filter(|line| line.chars().any(char::is_alphanumeric)).take(HEADER_WITHIN);
        let rows = lines.filter_map(|line| sheet::csv("", line, separator, 1).ok()?.rows.pop());
        let whole = sheet::csv("", start, separator, HEADER_WITHIN).map(|sheet| sheet.rows).unwrap_or_default();
        rows.chain(whole).map(|row| Columns::of(&row).score()).max().unwrap_or(0)
    };
    SEPARATORS
        .into_iter()
        .rev()
        .map(|separator| (separator, score(separator)))
        .max_by_key(|it| it.1)
        .unwrap_or((b',', 0))
}

fn first_bytes(path: &Path, limit: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Plan {
    /// Whether the file is meant as a spreadsheet, by its name or else by how it begins.
    pub fn is_spreadsheet(path: &Path) -> bool {
        if path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it))) {
            return true;
        }
        // What is read from a pipe would be gone.
        if !path.is_file() {
            return false;
        }
        let start = first_bytes(path, 16 << 10).unwrap_or_default();
        start.starts_with(ZIP) || Source::decode(path, &start).is_ok_and(|source| separator(&source).1 >= 2)
    }

    pub fn read(path: &Path) -> Result<Plan, Vec<Diagnostic>> {
        let refuse = |error: ReadError| vec![Diagnostic::from(error)];
        if !path.is_file() {
            return Plan::from_text(&Source::read(path, MOST_BYTES).map_err(refuse)?);
        }
        let bytes =
            first_bytes(path, MOST_BYTES + 1).map_err(|source| refuse(ReadError::Io { path: path.into(), source }))?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(refuse(ReadError::TooLarge { path: path.into(), limit: MOST_BYTES }));
        }
        Plan::parse(path, &bytes)
    }

    /// Reads a workbook or a CSV file. `path` is only for messages.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Plan, Vec<Diagnostic>> {
        let file = path.display().to_string();
        if bytes.starts_with(COMPOUND_FILE) {
            let message = format!("{file} is in Excel's old format, or has a password");
            return Err(vec![Diagnostic::error(message).help("save it as xlsx or CSV, with no password")]);
        } else if bytes.starts_with(ZIP) {
            return Plan::from_sheets(&file, sheet::workbook(&file, bytes).map_err(|error| vec![error])?);
        }
        Plan::from_text(&Source::decode(path, bytes).map_err(|error| vec![error.into()])?)
    }

    fn from_text(source: &Source) -> Result<Plan, Vec<Diagnostic>> {
        let sheet = sheet::csv(&source.name, &source.text, separator(source).0, usize::MAX);
        let mut plan = Plan::from_sheets(&source.name, vec![sheet.map_err(|error| vec![error])?])?;
        if let Some(at) = source.text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)) {
            let message =
                format!("{} is not UTF-8, so some characters are not read, first in line {}", source.name, at + 1);
            plan.notes.push(
                Diagnostic::note(message).help("a name with one cannot match. Save it as `CSV UTF-8`, or as xlsx"),
            );
        }
        Ok(plan)
    }

    fn from_sheets(file: &str, sheets: Vec<Sheet>) -> Result<Plan, Vec<Diagnostic>> {
        let mut plan = Plan { file: file.into(), ..Plan::default() };
        let sheets: Vec<_> = sheets.into_iter().filter(|it| !it.rows.is_empty()).map(|it| (header(&it), it)).collect();
        let several = sheets.len() > 1;
        let mut errors = Vec::new();
        for (header, sheet) in &sheets {
            let name: Option<Rc<str>> = if several { sheet.name.as_deref().map(Rc::from) } else { None };
            match header {
                Some((at, columns)) if columns.lacking().is_empty() => plan.add(name, &sheet.rows[*at..], columns),
                // A list of nodes has a name and perhaps a port, but one with three of the columns is meant as a plan.
                Some((at, columns)) if !several || columns.score() >= 3 => {
                    errors.push(lacks_columns(file, &Place { sheet: name, row: sheet.rows[*at].number }, columns));
                }
                _ if several => {
                    let name = name.unwrap_or_default();
                    plan.notes.push(Diagnostic::note(format!(
                        "{file}: the sheet `{name}` has no columns for cables, and is left out"
                    )));
                }
                _ => errors.push(no_header(file, sheet)),
            }
        }
        if errors.is_empty() && plan.cables.is_empty() {
            errors.push(Diagnostic::error(format!("{file} holds no cables")).help(COLUMNS_HELP));
            errors.append(&mut plan.notes);
        }
        if errors.is_empty() { Ok(plan) } else { Err(errors) }
    }

    /// Adds the cables of one sheet, whose header is the first of `rows`.
    fn add(&mut self, sheet: Option<Rc<str>>, rows: &[Row], columns: &Columns) {
        let place = |row: &Row| Place { sheet: sheet.clone(), row: row.number };
        let mut odd = OddRows::default();
        let mut nodes_above = [String::new(), String::new()];
        for row in &rows[1..] {
            let place = place(row);
            let [from, to] = columns.sides;
            let is_header = [from, to].iter().all(|side| row.cell(side.node) == rows[0].cell(side.node));
            // A plan that was made from a topology file has the links inside switches, which are no cables.
            let is_inside =
                [from, to].iter().any(|side| row.cell(side.node).to_lowercase().ends_with("aggregation node"));
            if is_header || is_inside {
                continue;
            } else if is_other_network(row.cell(columns.network)) {
                odd.other_network.add(&place, row.cell(columns.network));
                continue;
            }
            // A cell that was merged downwards has its text only in its first row, once it is saved as CSV.
            let mut ends = [end(row, from), end(row, to)];
            for (end, above) in ends.iter_mut().zip(&mut nodes_above) {
                if end.node.is_empty() && !end.port.is_empty() && !above.is_empty() {
                    end.node.clone_from(above);
                    odd.filled_down.add(&place, above);
                }
                above.clone_from(&end.node);
            }
            if ends.iter().any(|end| end.node.is_empty()) {
                odd.incomplete.add(&place, "");
                continue;
            }
            let speed = row.cell(columns.speed);
            let mbps = spelling::mbps(speed);
            if mbps.is_none() && !speed.is_empty() {
                odd.unknown_speed.add(&place, speed);
            }
            let mut labels: Vec<&str> =
                [from, to].iter().map(|side| row.cell(side.label)).filter(|it| !it.is_empty()).collect();
            labels.dedup();
            let label = labels.join(" / ");
            self.cables.push(PlannedCable { place, label, ends, speed: mbps.map(|mbps| (speed.into(), mbps)) });
        }
        self.left_out += odd.incomplete.count;
        self.note_unknown_columns(&place(&rows[0]), columns);
        self.note_odd_rows(&odd);
    }

    fn note_unknown_columns(&mut self, header: &Place, columns: &Columns) {
        let file = &self.file;
        let mut unknown: Vec<&str> = columns.unknown.iter().map(String::as_str).collect();
        for (heading, meant) in columns.misspelt() {
            unknown.retain(|other| *other != heading);
            let message = format!("{file}, {header}: the column `{heading}` is unknown, and is left out");
            self.notes.push(Diagnostic::warning(message).help(format!("did you mean `{meant}`?")));
        }
        if !unknown.is_empty() {
            let message = format!("{file}, {header}: these columns are not used: `{}`", unknown.join("`, `"));
            self.notes.push(Diagnostic::note(message));
        }
    }

    fn note_odd_rows(&mut self, odd: &OddRows) {
        let file = &self.file;
        if let Some(message) = odd.incomplete.describe(file, |_| "it does not name two nodes, and is left out".into()) {
            self.notes.push(Diagnostic::warning(message).help("give both ends of each cable in its row"));
        }
        if let Some(message) =
            odd.unknown_speed.describe(file, |text| format!("`{text}` is not a speed, and is not checked"))
        {
            self.notes.push(Diagnostic::warning(message).help("write it as NDR, 2x HDR or 400G"));
        }
        let filled = odd
            .filled_down
            .describe(file, |above| format!("a port has no node, and is taken for one of `{above}` above it"));
        self.notes.extend(filled.map(Diagnostic::note));
        let foreign =
            odd.other_network.describe(file, |text| format!("`{text}` is not InfiniBand, so the row is left out"));
        self.notes.extend(foreign.map(Diagnostic::note));
    }
}

fn end(row: &Row, side: Side) -> PlannedEnd {
    let port = match (row.cell(side.adapter), row.cell(side.port)) {
        ("", port) | (port, "") => port.to_owned(),
        (adapter, port) => format!("{adapter}/{port}"),
    };
    PlannedEnd { node: row.cell(side.node).into(), port, rack: row.cell(side.rack).into() }
}

const COLUMNS_HELP: &str =
    "a plan has a header with the columns from, from_port, to and to_port, and then one cable in each row";

fn lacks_columns(file: &str, place: &Place, columns: &Columns) -> Diagnostic {
    let lacking = columns.lacking();
    let error = Diagnostic::error(format!("{file}, {place}: the header has no column `{}`", lacking.join("` or `")));
    let typos = columns.misspelt().filter(|(_, meant)| lacking.contains(meant));
    let typos: Vec<String> = typos.map(|(heading, meant)| format!("did you mean `{meant}` by `{heading}`?")).collect();
    match &columns.unknown[..] {
        _ if !typos.is_empty() => error.help(typos.join(" ")),
        [] => error.help(COLUMNS_HELP),
        unknown => error.help(format!("if it is one of `{}`, rename that: {COLUMNS_HELP}", unknown.join("`, `"))),
    }
}

fn no_header(file: &str, sheet: &Sheet) -> Diagnostic {
    let Row { number, cells } = &sheet.rows[0];
    let start = cells[..cells.len().min(6)].join("`, `");
    Diagnostic::error(format!("{file} has no header that names its columns: row {number} has `{start}`"))
        .help(COLUMNS_HELP)
}
