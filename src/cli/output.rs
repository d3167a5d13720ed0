//! Data on standard output, as a table, JSON or CSV.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::Value;

use crate::store::export::spreadsheet_safe;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

/// Whoever read our output has gone, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ClosedPipe;

/// Prints one line of plain text.
pub fn line(text: impl std::fmt::Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(output_error)
}

/// Prints a list. JSON has every field of each row; a table and CSV have the fields in `columns`.
pub fn rows<T: Serialize>(
    format: Format,
    columns: &[&str],
    rows: impl IntoIterator<Item = T>,
) -> Result<()> {
    let mut printer = Printer::new(format, columns)?;
    for row in rows {
        printer.push(&row)?;
    }
    printer.finish()
}

/// Prints one thing: a JSON object, a line for each field, or one CSV row.
pub fn object(format: Format, object: &impl Serialize) -> Result<()> {
    let object = serde_json::to_value(object)?;
    let fields = object.as_object().into_iter().flatten();
    match format {
        Format::Json => line(format_args!("{object:#}")),
        Format::Table => {
            let mut table = Table::new();
            table.add_rows(fields.map(|(name, value)| [name.clone(), table_cell(value)]));
            line(render(table))
        }
        Format::Csv => {
            let columns: Vec<_> = fields.map(|(name, _)| name.as_str()).collect();
            rows(format, &columns, [&object])
        }
    }
}

/// Prints as [`rows`] does, one row at a time. JSON and CSV keep none of them in memory.
pub struct Printer<'a, W: Write = BufWriter<StdoutLock<'static>>> {
    format: Format,
    columns: &'a [&'a str],
    out: W,
    table: Table,
    is_empty: bool,
}

impl<'a> Printer<'a> {
    pub fn new(format: Format, columns: &'a [&'a str]) -> Result<Self> {
        Self::with_writer(format, columns, BufWriter::new(io::stdout().lock()))
    }
}

impl<'a, W: Write> Printer<'a, W> {
    fn with_writer(format: Format, columns: &'a [&'a str], out: W) -> Result<Self> {
        let mut printer = Self {
            format,
            columns,
            out,
            table: Table::new(),
            is_empty: true,
        };
        match format {
            Format::Table => {
                let titles = columns.iter().map(|column| column.to_uppercase());
                printer.table.set_header(titles);
            }
            Format::Json => printer.write(b"[")?,
            Format::Csv => printer.write_record(columns)?,
        }
        Ok(printer)
    }

    pub fn push(&mut self, row: &impl Serialize) -> Result<()> {
        let row = serde_json::to_value(row)?;
        let cells = self.columns.iter().map(|&column| &row[column]);
        match self.format {
            Format::Table => {
                self.table.add_row(cells.map(table_cell));
            }
            Format::Json => {
                let comma = if self.is_empty { "" } else { "," };
                self.write(format!("{comma}\n  {row}").as_bytes())?;
            }
            Format::Csv => self.write_record(cells.map(csv_cell))?,
        }
        self.is_empty = false;
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        let ending = match self.format {
            Format::Table => render(std::mem::take(&mut self.table)) + "\n",
            Format::Json if self.is_empty => "]\n".into(),
            Format::Json => "\n]\n".into(),
            Format::Csv => String::new(),
        };
        self.write(ending.as_bytes())?;
        self.out.flush().map_err(output_error)
    }

    fn write_record(&mut self, cells: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        let mut record = csv::Writer::from_writer(Vec::new());
        record.write_record(cells)?;
        self.write(&record.into_inner()?)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes).map_err(output_error)
    }
}

fn render(mut table: Table) -> String {
    table.load_style(presets::NOTHING);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Replaces control characters, which would reach the terminal as commands.
fn table_cell(value: &Value) -> String {
    match plain(value) {
        text if text.is_empty() => "-".into(),
        text => text.replace(char::is_control, "\u{fffd}"),
    }
}

fn csv_cell(value: &Value) -> String {
    spreadsheet_safe(plain(value))
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

fn output_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn printed(format: Format, rows: &[Value]) -> String {
        let mut out = Vec::new();
        let mut printer = Printer::with_writer(format, &["name", "cost"], &mut out).unwrap();
        for row in rows {
            printer.push(row).unwrap();
        }
        printer.finish().unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_stays_text_in_every_format() {
        let rows = [
            json!({"name": "=1+1,\u{1b}", "cost": "-0.5", "more": 1}),
            json!({"name": "b", "cost": null}),
        ];
        assert_eq!(
            printed(Format::Table, &rows),
            "NAME    COST\n=1+1,\u{fffd}  -0.5\nb       -\n"
        );
        assert_eq!(
            printed(Format::Csv, &rows),
            "name,cost\n\"'=1+1,\u{1b}\",-0.5\nb,\n"
        );
        let json: Vec<Value> = serde_json::from_str(&printed(Format::Json, &rows)).unwrap();
        assert_eq!(json, rows);
    }

    #[test]
    fn an_empty_list_is_still_well_formed() {
        assert_eq!(printed(Format::Json, &[]), "[]\n");
        assert_eq!(printed(Format::Csv, &[]), "name,cost\n");
    }
}
