//! The file that `rankwise digest` writes: a line with the version, and then JSON compressed with zstd.
//!
//! Every field is stored under its name. So a later release can add a field with `#[serde(default)]`,
//! drop one, or rename one with `#[serde(alias)]`, and still read earlier files. Any other change needs
//! a new version and a migration. `crates/cli/tests/cli/digest.rs` reads files of each version.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::RangeInclusive;

use rankwise_sources::decompressed;
use rankwise_trace::{LoadError, LoadErrorKind};
use serde::{Deserialize, Serialize};

use crate::{Digest, Options, Source};

/// What a digest's file begins with, before its version.
pub const DIGEST_MARK: &str = "rankwise digest ";
const VERSION: u32 = 1;
/// Text that most digests hold, which would otherwise be a fifth of a small one. Stored files refer to
/// it, so it must never change.
const DICTIONARY: &[u8] = include_bytes!("dictionary-v1.txt");
/// Up to this length, a high level of compression takes only milliseconds.
const SHORT_JSON_BYTES: usize = 256 << 10;

/// The digests of the ranks in one trace.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredDigests {
    settings: Settings,
    ranks: Vec<Digest>,
}

/// The options that shaped the figures, and so cannot be changed afterwards.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Settings {
    steps: Vec<RangeInclusive<u64>>,
    communication: Vec<String>,
}

impl Settings {
    fn of(options: &Options) -> Self {
        let patterns = options.communication.iter().map(ToString::to_string);
        Self { steps: options.steps.clone(), communication: patterns.collect() }
    }

    fn flags(&self) -> String {
        let steps = self.steps.iter().map(|range| match (range.start(), range.end()) {
            (first, last) if first == last => format!("--step {first}"),
            (first, last) => format!("--step {first}-{last}"),
        });
        let patterns =
            self.communication.iter().map(|pattern| format!("--communication '{pattern}'"));
        match steps.chain(patterns).collect::<Vec<_>>() {
            flags if flags.is_empty() => "without --step and --communication".to_owned(),
            flags => format!("with {}", flags.join(" ")),
        }
    }
}

impl StoredDigests {
    pub(crate) fn new(ranks: Vec<Digest>, options: &Options) -> Self {
        Self { settings: Settings::of(options), ranks }
    }

    /// The file's content. It is read back first, since the trace may be deleted on the strength of it.
    pub(crate) fn into_bytes(self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(&self)?;
        drop(self);
        let level = if json.len() <= SHORT_JSON_BYTES { 16 } else { 9 };
        let mut compressor = zstd::bulk::Compressor::with_dictionary(level, DICTIONARY)?;
        compressor.include_checksum(true)?;
        let bytes = [format!("{DIGEST_MARK}{VERSION}\n").into_bytes(), compressor.compress(&json)?]
            .concat();
        drop(json);
        Self::parse(&mut &bytes[..]).map_err(io::Error::other)?;
        Ok(bytes)
    }

    /// The digests in `stream`, as they would be if they had been made from `file` with `options`.
    pub(crate) fn read(
        file: &Source,
        stream: &mut (dyn Read + Send),
        options: &Options,
    ) -> Result<Vec<Digest>, LoadError> {
        let failure = |kind| LoadError::new(&file.entry.path, kind);
        let Self { settings, mut ranks } = Self::parse(stream).map_err(failure)?;
        let refusal = |reason| Err(failure(LoadErrorKind::Refused(reason)));
        if settings != Settings::of(options) {
            return refusal(format!(
                "the digest was made {}, which cannot be changed afterwards; give the same flags \
                 here, or give `rankwise digest` the ones that you need",
                settings.flags()
            ));
        }
        if let Some(name) = options.scenario.as_ref().and_then(|it| it.speedup_by_name()) {
            return refusal(format!(
                "a digest can speed up only a phase; to speed up '{name}', give the traces"
            ));
        }
        ranks.iter_mut().for_each(|digest| digest.adapt(file, options));
        Ok(ranks)
    }

    /// Not generic, or every crate that reads a digest would compile all of its parser again.
    fn parse(stream: &mut (dyn Read + Send)) -> Result<Self, LoadErrorKind> {
        let damaged = |cause: io::Error| {
            LoadErrorKind::Io(io::Error::other(format!(
                "the digest is damaged or cut short ({cause})"
            )))
        };
        let (mut stream, mut heading) =
            (BufReader::new(decompressed(stream).map_err(damaged)?), String::new());
        stream.by_ref().take(64).read_line(&mut heading).map_err(damaged)?;
        match heading.trim_start_matches(DIGEST_MARK).trim_end().parse() {
            Ok(1..=VERSION) => {}
            Ok(newer) => {
                return Err(LoadErrorKind::Refused(format!(
                    "the digest has version {newer}, and this Rankwise reads up to version \
                     {VERSION}: upgrade Rankwise"
                )));
            }
            Err(_) => return Err(damaged(io::Error::other("it has no version"))),
        }
        // The checksum comes last, and nothing is trusted before it.
        let mut json = Vec::new();
        zstd::Decoder::with_dictionary(stream, DICTIONARY)
            .and_then(|mut text| text.read_to_end(&mut json))
            .map_err(damaged)?;
        serde_json::from_slice(&json).map_err(|error| damaged(error.into()))
    }
}
