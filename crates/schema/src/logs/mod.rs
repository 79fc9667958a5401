//! Reads what nccl-tests and PARAM print, as benchmark results.

mod nccl_tests;
mod param;
#[cfg(test)]
mod tests;

use crate::{
    BenchResults, BenchRow, Collective, FormatError, bandwidth_gbps, without_byte_order_mark,
};

impl BenchResults {
    /// Reads the JSON of `rankwise bench`, or a log of nccl-tests or PARAM. An older log does not
    /// say which collective it measured, and the file's `name` then may.
    pub fn from_file(name: &str, content: &[u8]) -> Result<Self, FormatError> {
        let content = without_byte_order_mark(content);
        let as_json = Self::from_json(content);
        if !matches!(as_json, Err(FormatError::Malformed { .. })) {
            return as_json;
        }
        let text = String::from_utf8_lossy(content);
        let text = console::strip_ansi_codes(&text);
        match nccl_tests::read(name, &text).or_else(|| param::read(&text)) {
            Some(results) if !results.rows.is_empty() => Ok(results),
            Some(results) => Err(FormatError::Inconsistent(
                results.notes.into_iter().next().unwrap_or("the log has no rows of results".into()),
            )),
            None if text.trim_start().starts_with('{') => as_json,
            None => Err(FormatError::Malformed {
                format: "the JSON of `rankwise bench`, or a log of nccl-tests or PARAM",
                reason: "it has no table of results".to_owned(),
            }),
        }
    }

    fn note_once(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// A line without the label that `srun --label`, `mpirun --tag-output` or `torchrun --tee` puts first,
/// and without the pod's name and the time that `kubectl logs` or a CI service puts before that.
fn without_label(mut line: &str) -> &str {
    let is_time =
        |word: &str| matches!(word.as_bytes(), [b'2', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]);
    while let Some((_, rest)) =
        line.split_once(' ').filter(|(word, _)| word.starts_with("[pod/") || is_time(word))
    {
        line = rest;
    }
    let is_label = |label: &str| {
        let label = label.trim_start();
        label.parse::<u32>().is_ok() || (label.starts_with('[') && label.ends_with([']', '>']))
    };
    line.split_once(':').filter(|(label, _)| is_label(label)).map_or(line, |(_, rest)| rest)
}

fn time(word: &str) -> Option<f64> {
    word.parse().ok().filter(|time: &f64| time.is_finite() && *time > 0.0)
}

/// Works out the bandwidths anew, since the logs round those of small sizes to 0.
fn with_bandwidths(mut row: BenchRow) -> BenchRow {
    row.algbw_gbps = bandwidth_gbps(row.bytes, row.p50_us).unwrap_or(0.0);
    row.busbw_gbps = row.algbw_gbps * row.kind().map_or(1.0, |kind| kind.bus_factor(row.ranks));
    if row.collective == "hypercube" {
        // nccl-tests leaves a rank's own chunk out of both bandwidths.
        row.algbw_gbps *= Collective::AllGather.bus_factor(row.ranks);
        row.busbw_gbps = row.algbw_gbps;
    }
    row
}
