//! CSV and xlsx files as rows of text.

use std::io::{self, Cursor, Read};

use calamine::{DataRef, Dimensions, Reader, SheetType, SheetVisible, Xlsx};
use rsm_text::{Diagnostic, count};

/// A subnet of the largest size has about 150,000 cables.
pub const MOST_BYTES: u64 = 32 << 20;
const MOST_ROWS: usize = 250_000;
const MOST_COLUMNS: usize = 128;
const MOST_CELLS: usize = 5_000_000;
/// Of what a workbook unpacks to, and of the text of its cells, which may all repeat one string.
const MOST_UNPACKED: u64 = 128 << 20;
const MOST_PARTS: usize = 1024;
const MOST_SHEETS: u64 = 256;
/// The rest of a longer cell is dropped. No name is so long.
const LONGEST_CELL: usize = 255;
/// Stands for a cell that the spreadsheet holds as a date, as it does when someone types `1/2`.
pub const DATE: &str = "(a date)";

pub struct Sheet {
    /// Only a workbook's sheets have one.
    pub name: Option<String>,
    /// Those that are not empty.
    pub rows: Vec<Row>,
}

pub struct Row {
    /// From 1, as a spreadsheet shows it.
    pub number: usize,
    pub cells: Vec<String>,
}

impl Row {
    pub fn cell(&self, column: Option<usize>) -> &str {
        column.and_then(|column| self.cells.get(column)).map_or("", String::as_str)
    }
}

/// A cell with its spaces made plain, and without the marks by which people keep a spreadsheet from changing it.
fn tidy(cell: &str) -> String {
    let cell = cell.trim();
    let cell = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell);
    let cell = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell);
    let cell = cell.strip_prefix('\'').map_or(cell, |rest| rest.strip_suffix('\'').unwrap_or(rest));
    let cell = cell[..cell.floor_char_boundary(LONGEST_CELL)].replace(['\u{200b}', '\u{feff}'], "");
    cell.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn too_large(file: &str, limit: String) -> Diagnostic {
    Diagnostic::error(format!("{file} is over the limit of {limit}")).help("keep only the cables of this subnet in it")
}

/// Reads at most `wanted` rows that are not empty.
pub fn csv(file: &str, text: &str, separator: u8, wanted: usize) -> Result<Sheet, Diagnostic> {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut rows = Vec::new();
    let mut record = csv::StringRecord::new();
    let mut number = 0;
    let mut cells_so_far = 0;
    while rows.len() < wanted {
        let start = reader.position().byte() as usize;
        if !reader
            .read_record(&mut record)
            .map_err(|error| Diagnostic::error(format!("cannot read {file}: {error}")))?
        {
            break;
        }
        // The reader passes over empty lines, each of which is a row in a spreadsheet.
        let with_gaps = text.get(start..reader.position().byte() as usize).unwrap_or_default();
        let raw = with_gaps.trim_start_matches('\n');
        number += 1 + with_gaps.len() - raw.len();
        if raw.trim_end().contains('\n') && raw.matches('"').count() % 2 == 1 {
            let message = format!("{file}, row {number}: a quote is not closed, so the rows after it would be lost");
            return Err(Diagnostic::error(message).help("close it, or take it out"));
        }
        let mut cells: Vec<String> = record.iter().take(MOST_COLUMNS).map(tidy).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        cells_so_far += record.len();
        if !cells.is_empty() {
            rows.push(Row { number, cells });
        }
        if rows.len() > MOST_ROWS {
            return Err(too_large(file, count(MOST_ROWS, "row")));
        } else if cells_so_far > 4 * MOST_CELLS {
            return Err(too_large(file, count(4 * MOST_CELLS, "cell")));
        }
    }
    Ok(Sheet { name: None, rows })
}

fn unreadable(file: &str, error: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(format!("cannot read {file} as an xlsx workbook: {error}")).help("save it again as xlsx or CSV")
}

/// Unpacks every part once, since the sizes that an archive declares may be false. Gives the size of the largest.
fn check_unpacked_size(file: &str, bytes: &[u8]) -> Result<u64, Diagnostic> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| unreadable(file, error))?;
    if archive.len() > MOST_PARTS {
        return Err(too_large(file, count(MOST_PARTS, "part")));
    }
    let over = || too_large(file, format!("{} MiB when unpacked", MOST_UNPACKED >> 20));
    let mut room = MOST_UNPACKED;
    let mut largest = 0;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(|error| unreadable(file, error))?;
        if part.size() > room {
            return Err(over());
        }
        let size = io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(|error| unreadable(file, error))?;
        room = room.checked_sub(size).ok_or_else(over)?;
        largest = largest.max(size);
    }
    Ok(largest)
}

fn text_of(value: &DataRef) -> String {
    match value {
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => tidy(&number.to_string()),
        DataRef::String(text) => tidy(text),
        DataRef::SharedString(text) => tidy(&text[..text.floor_char_boundary(4 * LONGEST_CELL)]),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::DateTime(_) | DataRef::DateTimeIso(_) | DataRef::DurationIso(_) => DATE.into(),
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    }
}

/// What the cells of one workbook may still take.
struct Budget {
    rows: usize,
    cells: usize,
    bytes: u64,
}

impl Budget {
    fn put(&mut self, file: &str, row: &mut Row, column: usize, text: String) -> Result<(), Diagnostic> {
        let cells = (column + 1).saturating_sub(row.cells.len()).max(1);
        self.cells = self.cells.checked_sub(cells).ok_or_else(|| too_large(file, count(MOST_CELLS, "cell")))?;
        let over = || too_large(file, format!("{} MiB of text", MOST_UNPACKED >> 20));
        self.bytes = self.bytes.checked_sub(text.len() as u64).ok_or_else(over)?;
        row.cells.resize(row.cells.len().max(column + 1), String::new());
        row.cells[column] = text;
        Ok(())
    }
}

/// A cell that is merged downwards, as a switch's name is beside its ports, holds for each of its rows.
fn fill_down(file: &str, rows: &mut [Row], merged: &[Dimensions], budget: &mut Budget) -> Result<(), Diagnostic> {
    for area in merged {
        let top = area.start.0 as usize + 1;
        let bottom = area.end.0 as usize + 1;
        let column = area.start.1 as usize;
        let Ok(first) = rows.binary_search_by_key(&top, |row| row.number) else { continue };
        let text = rows[first].cell(Some(column)).to_owned();
        if !text.is_empty() {
            for row in rows[first + 1..].iter_mut().take_while(|row| row.number <= bottom) {
                budget.put(file, row, column, text.clone())?;
            }
        }
    }
    Ok(())
}

/// The sheets that are not hidden. Cells are read one by one, since a sheet's whole area may be billions of them.
pub fn workbook(file: &str, bytes: &[u8]) -> Result<Vec<Sheet>, Diagnostic> {
    let largest = check_unpacked_size(file, bytes)?;
    let mut book = Xlsx::new(Cursor::new(bytes)).map_err(|error| unreadable(file, error))?;
    let is_shown =
        |sheet: &&calamine::Sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible;
    let names: Vec<String> = book.sheets_metadata().iter().filter(is_shown).map(|sheet| sheet.name.clone()).collect();
    // Every sheet may name the same part, which would then be read again each time.
    let most_sheets = (4 * MOST_UNPACKED / largest.max(1)).min(MOST_SHEETS) as usize;
    if names.len() > most_sheets {
        return Err(too_large(file, format!("{} of this size", count(most_sheets, "sheet"))));
    }
    let mut budget = Budget { rows: MOST_ROWS, cells: MOST_CELLS, bytes: MOST_UNPACKED };
    let mut sheets = Vec::new();
    for name in names {
        let mut rows = Vec::<Row>::new();
        let mut reader = book.worksheet_cells_reader(&name).map_err(|error| unreadable(file, error))?;
        while let Some(cell) = reader.next_cell().map_err(|error| unreadable(file, error))? {
            let number = cell.get_position().0 as usize + 1;
            let column = cell.get_position().1 as usize;
            let text = text_of(cell.get_value());
            if text.is_empty() || column >= MOST_COLUMNS {
                continue;
            }
            if rows.last().is_none_or(|row| row.number != number) {
                budget.rows = budget.rows.checked_sub(1).ok_or_else(|| too_large(file, count(MOST_ROWS, "row")))?;
                rows.push(Row { number, cells: Vec::new() });
            }
            if let Some(row) = rows.last_mut() {
                budget.put(file, row, column, text)?;
            }
        }
        drop(reader);
        let merged = book.merge_cells_by_sheet_name(&name).map_err(|error| unreadable(file, error))?;
        fill_down(file, &mut rows, &merged, &mut budget)?;
        sheets.push(Sheet { name: Some(tidy(&name)), rows });
    }
    Ok(sheets)
}
