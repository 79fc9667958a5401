//! The environment variables that nccl-tests reads.

use std::env;
use std::fs::File;
use std::io::Read;

use rankwise_bench::{Grouping, Traffic};

use crate::failure::Usage;

const SPLIT_MASK: &str = "NCCL_TESTS_SPLIT_MASK";
const MATRIX_FILE: &str = "NCCL_TESTS_ALLTOALLV_MATRIX_FILE";
/// Enough for a matrix of about two thousand ranks.
const MOST_MATRIX_BYTES: u64 = 64 << 20;

/// An empty variable counts as not set.
fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.trim().is_empty())
}

/// A negative number counts as 0, as it does in nccl-tests.
pub(super) fn number(name: &str) -> Result<Option<f64>, Usage> {
    let parse = |text: String| match text.trim().parse::<f64>() {
        Ok(number) => Ok(number.max(0.0)),
        Err(_) => Err(Usage(format!("{name}={text} is not a number"))),
    };
    text(name).map(parse).transpose()
}

fn amount(word: &str) -> Option<f64> {
    word.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// The variable that splits the ranks, and its text. The mask wins, as it does in nccl-tests.
pub(super) fn split_variable() -> Option<(&'static str, String)> {
    [SPLIT_MASK, "NCCL_TESTS_SPLIT"].into_iter().find_map(|name| Some((name, text(name)?)))
}

pub(super) fn grouping(name: &str, text: &str) -> Result<Grouping, Usage> {
    let (grouping, expected) = match name {
        SPLIT_MASK => (mask(text), "a hexadecimal number"),
        _ => (split(text), "AND or OR and a number, or MOD or DIV and a number above 0"),
    };
    let is_possible = |it: &Grouping| !matches!(it, Grouping::Modulo(0) | Grouping::Divide(0));
    grouping.filter(is_possible).ok_or_else(|| Usage(format!("{name}={text} is not {expected}")))
}

/// The traffic of `all_to_allv`, and the variable that sets it.
pub(super) fn traffic() -> Result<Option<(Traffic, &'static str)>, Usage> {
    let Some(path) = text(MATRIX_FILE) else {
        let name = "NCCL_TESTS_ALLTOALLV_SPREAD";
        return Ok(number(name)?.map(|share| (Traffic::ByDistance(share.min(1.0)), name)));
    };
    let scale = number("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE")?.unwrap_or(1.0);
    let unusable = |reason: &str| Usage(format!("{MATRIX_FILE}={path} cannot be used: {reason}"));
    let mut content = String::new();
    let read = File::open(&path)
        .and_then(|file| file.take(MOST_MATRIX_BYTES).read_to_string(&mut content));
    if read.map_err(|error| unusable(&error.to_string()))? as u64 == MOST_MATRIX_BYTES {
        return Err(unusable("it has 64 MiB or more"));
    }
    let row = |line: &str| {
        line.split_whitespace().map(|word| Some((amount(word)? * scale) as u64)).collect()
    };
    let lines =
        content.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty());
    let table: Option<Vec<Vec<u64>>> = lines.map(row).collect();
    let table = table.filter(|rows| rows.iter().all(|row| row.len() == rows.len()));
    let table = table.ok_or_else(|| unusable("it must be a square table of numbers of bytes"))?;
    Ok(Some((Traffic::Bytes(table), MATRIX_FILE)))
}

/// A mask is hexadecimal, with or without `0x`.
fn mask(text: &str) -> Option<Grouping> {
    let text = text.trim().to_ascii_lowercase();
    usize::from_str_radix(text.strip_prefix("0x").unwrap_or(&text), 16).ok().map(Grouping::And)
}

/// Reads `MOD 8`, `AND 0x7` or `%8`. As in C, a number that starts with 0 is octal.
fn split(text: &str) -> Option<Grouping> {
    let text = text.trim().to_ascii_lowercase();
    let (operation, number) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
    let number = match number.split_at_checked(2) {
        Some(("0x", digits)) => usize::from_str_radix(digits, 16),
        Some(("0b", digits)) => usize::from_str_radix(digits, 2),
        _ => usize::from_str_radix(number, if number.starts_with('0') { 8 } else { 10 }),
    };
    let grouping = match operation.trim() {
        "and" | "&" => Grouping::And,
        "or" | "|" => Grouping::Or,
        "mod" | "%" => Grouping::Modulo,
        "div" | "/" => Grouping::Divide,
        _ => return None,
    };
    number.ok().map(grouping)
}
