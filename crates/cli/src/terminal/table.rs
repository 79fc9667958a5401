//! One table: filtered, sorted, and written for a person, as CSV or as JSON.

use std::io::{self, Write};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use console::style;
use rankwise_analysis::tables::{Column, Role, Table, TableOf, Unit};
use serde_json::{Map, Value};

use crate::failure::Usage;
use crate::terminal::{self, Align, Format, Grid, csv, names, units};

/// The rows that a terminal gets unless `--limit` says otherwise.
const DEFAULT_ROWS: usize = 40;
/// The width of a table in a file or a pipe, where one kernel's name could otherwise make it thousands.
const PIPED_WIDTH: usize = 200;
/// The innermost frames of a stack that a terminal gets.
const FRAMES: usize = 6;

#[derive(clap::Args)]
#[group(id = "view", requires = "table")]
#[command(next_help_heading = "Tables")]
pub(crate) struct Args {
    /// Sort by this column, with the largest number first; add :asc or :desc to choose the direction
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,

    /// Show this many rows; 0 for all [default: 40, or all in CSV and JSON]
    #[arg(long, short = 'n', value_name = "ROWS")]
    limit: Option<usize>,
}

/// The parser of a `--table` flag, for a command that has these tables.
pub(crate) fn one_of<R>(
    tables: &'static [TableOf<R>],
) -> impl TypedValueParser<Value = &'static TableOf<R>> {
    let values = tables.iter().map(|table| PossibleValue::new(table.name).help(table.about));
    PossibleValuesParser::new(values)
        .try_map(move |name| tables.iter().find(|table| table.name == name).ok_or("no such table"))
}

/// Refuses CSV of a whole result. It is for a command that was given no `--table`.
pub(crate) fn refuse_csv(format: Format) -> Result<(), Usage> {
    if format == Format::Csv {
        return Err(Usage(
            "--format csv can print only one table; choose it with --table".to_owned(),
        ));
    }
    Ok(())
}

/// How to show a table, checked before any file is read.
pub(crate) struct View<'a> {
    about: &'static str,
    needs: &'static str,
    args: &'a Args,
    /// The column, and whether to descend if the user said.
    order: Option<(usize, Option<bool>)>,
}

impl<'a> View<'a> {
    /// `empty` has the table's columns. `about` and `needs` are as in [`TableOf`].
    pub(crate) fn new(
        empty: &Table,
        about: &'static str,
        needs: &'static str,
        args: &'a Args,
    ) -> Result<Self, Usage> {
        let order = args.sort.as_deref().map(|sort| parse_order(empty, sort)).transpose()?;
        Ok(Self { about, needs, args, order })
    }

    /// The view of the table that `--table` chose, if it chose one. Without one, CSV is refused.
    pub(crate) fn of_chosen<R>(
        chosen: Option<&TableOf<R>>,
        format: Format,
        args: &'a Args,
    ) -> Result<Option<Self>, Usage> {
        match chosen {
            Some(kind) => Self::new(&kind.empty(), kind.about, kind.needs, args).map(Some),
            None => refuse_csv(format).map(|()| None),
        }
    }

    pub(crate) fn write(
        &self,
        out: &mut impl Write,
        mut table: Table,
        format: Format,
    ) -> anyhow::Result<()> {
        if table.rows.is_empty() {
            terminal::remark("note", &format!("this table is empty: it needs {}", self.needs));
        }
        if let Some((column, descending)) = self.order {
            let ascends = is_text(&table, column) || table.columns[column].role == Role::Identifier;
            table.sort_by(column, descending.unwrap_or(!ascends));
        }

        let count = table.rows.len();
        let default = if format == Format::Table { DEFAULT_ROWS } else { 0 };
        table.rows.truncate(
            Some(self.args.limit.unwrap_or(default)).filter(|&rows| rows > 0).unwrap_or(count),
        );
        match format {
            Format::Table if count == 0 => {}
            Format::Table => write_text(out, self.about, &table, count)?,
            Format::Csv => csv::print(&table)?,
            Format::Json => {
                let names = || table.names().map(str::to_owned);
                let rows: Vec<Map<_, _>> = table
                    .rows
                    .iter()
                    .map(|row| names().zip(row.iter().cloned()).collect())
                    .collect();
                terminal::print_json(&serde_json::json!({"schema": 1, "rows": rows}))?;
            }
        }
        Ok(())
    }
}

fn parse_order(table: &Table, sort: &str) -> Result<(usize, Option<bool>), Usage> {
    let (name, descending) = match sort.rsplit_once(':') {
        Some((name, "asc")) => (name, Some(false)),
        Some((name, "desc")) => (name, Some(true)),
        _ => (sort, None),
    };
    let spaced = name.replace(['-', '_'], " ");
    let by_heading = || table.columns.iter().position(|column| heading(column) == spaced);
    let column = table.position(name).or_else(by_heading).ok_or_else(|| {
        let names: Vec<_> = table.names().collect();
        Usage(format!("cannot sort by '{name}'; the columns are {}", names.join(", ")))
    })?;
    Ok((column, descending))
}

/// A column's name in words, without the unit, which each cell shows.
fn heading(column: &Column) -> String {
    let unit = column.unit.map(<&str>::from);
    let words: Vec<&str> = column.name().split('_').filter(|&word| Some(word) != unit).collect();
    if words.is_empty() { column.name().to_owned() } else { words.join(" ") }
}

fn is_text(table: &Table, column: usize) -> bool {
    table.rows.iter().any(|row| row[column].is_string())
}

fn write_text(out: &mut impl Write, title: &str, table: &Table, count: usize) -> io::Result<()> {
    let is_constant =
        |column: usize| table.rows.iter().all(|row| row[column] == table.rows[0][column]);
    let is_shown = |&column: &usize| match table.columns[column] {
        Column { role: Role::Depth | Role::Sentences | Role::Stack, .. } => false,
        // A trace without device events would otherwise fill half the screen with zeros.
        Column { unit: Some(Unit::Microseconds), .. } => {
            table.rows.iter().any(|row| row[column] != 0.0)
        }
        other if other.name() == "cut_off" => table.rows.iter().any(|row| row[column] == true),
        other => !matches!(other.name(), "run" | "snapshot") || !is_constant(column),
    };
    let mut columns: Vec<usize> = (0..table.columns.len()).filter(is_shown).collect();
    // Long texts go last, so that the figures stay together.
    columns
        .sort_by_key(|&column| matches!(table.columns[column].role, Role::Name | Role::LongText));

    let align = |column: usize| {
        if is_text(table, column) && table.columns[column].role != Role::Identifier {
            Align::Left
        } else {
            Align::Right
        }
    };
    let mut grid =
        Grid::new(columns.iter().map(|&column| (heading(&table.columns[column]), align(column))));
    let depth = table.columns.iter().position(|column| column.role == Role::Depth);
    for row in &table.rows {
        let indent =
            "  ".repeat(depth.and_then(|depth| row[depth].as_u64()).unwrap_or(0).min(20) as usize);
        grid.row(columns.iter().map(|&column| match (table.columns[column].role, &row[column]) {
            (Role::Name, Value::String(name)) => format!("{indent}{}", names::shorten(name)),
            (_, value) => cell(&table.columns[column], value),
        }));
        for (column, value) in table.columns.iter().zip(row) {
            match (column.role, value.as_str()) {
                (Role::Stack, Some(stack)) => {
                    stack.split("; ").take(FRAMES).for_each(|frame| grid.note(frame))
                }
                (Role::Sentences, Some(text)) => grid.note(text),
                _ => {}
            }
        }
    }

    writeln!(out, "{}", style(title).bold())?;
    grid.write(out, terminal::width().or(Some(PIPED_WIDTH)))?;
    if count > table.rows.len() {
        let rest = format!(
            "{}: add --limit 0 to see all",
            units::counted(count - table.rows.len(), "more row")
        );
        writeln!(out, "  {}", style(rest).dim())?;
    }
    Ok(())
}

fn cell(column: &Column, value: &Value) -> String {
    let Some(number) = value.as_f64() else {
        return match value {
            Value::String(text) => text.clone(),
            Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
            _ => units::UNAVAILABLE.to_owned(),
        };
    };
    match column.unit {
        Some(Unit::Microseconds) => units::time(number),
        Some(Unit::Bytes) => units::bytes(number),
        Some(Unit::Share) => units::percent(number),
        Some(Unit::GigabytesPerSecond) if number < 0.001 => "<0.001 GB/s".to_owned(),
        Some(Unit::GigabytesPerSecond) => format!("{} GB/s", units::number(number)),
        None if column.role == Role::Identifier => value.to_string(),
        None => value.as_u64().map_or_else(|| units::number(number), units::count),
    }
}
