//! Every file that a command writes goes through here, so that no command can harm one.
//!
//! An output never replaces an input, or a file of another kind. It is written under a hidden name
//! and then renamed, so a failure leaves the earlier file as it was.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use flate2::read::GzDecoder;
use rankwise_analysis::DIGEST_MARK;
use rankwise_schema::without_byte_order_mark;
use same_file::Handle;

use crate::failure::Usage;

/// How much of an existing file is read to learn its kind.
const HEAD_BYTES: u64 = 4096;
/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// What an output holds.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Html,
    Perfetto,
    /// Benchmark results or a schedule.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    Json,
    Digest,
    /// One rank's calls, in PARAM's basic format.
    #[cfg(target_os = "linux")]
    Calls,
}

/// A file that a command is to write.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    pub(crate) path: &'a Path,
    pub(crate) kind: Kind,
}

impl Kind {
    /// The output at `path`, if its flag was given.
    pub(crate) fn at(self, path: &Option<PathBuf>) -> Option<Output<'_>> {
        path.as_deref().map(|path| Output { path, kind: self })
    }

    fn description(self) -> &'static str {
        match self {
            Self::Html => "a web page",
            Self::Perfetto => "an earlier export for Perfetto",
            Self::Json => "JSON that Rankwise saved",
            Self::Digest => "a digest",
            #[cfg(target_os = "linux")]
            Self::Calls => "a list of calls",
        }
    }

    fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Html => &["html", "htm"],
            Self::Perfetto => &["json", "gz"],
            Self::Json => &["json"],
            Self::Digest => &[],
            #[cfg(target_os = "linux")]
            Self::Calls => &["json"],
        }
    }

    /// Whether a file that begins with `head` is an output of this kind.
    fn matches(self, head: &[u8]) -> bool {
        let mut text = String::from_utf8_lossy(head).to_ascii_lowercase();
        text.retain(|character| !character.is_whitespace());
        match self {
            Self::Html => text.starts_with("<!doctypehtml") || text.starts_with("<html"),
            Self::Perfetto => {
                let start = r#"{"displaytimeunit":"ms","traceevents":[{"ph":"m","name":"process_name","pid":"#;
                let after_pid = text.strip_prefix(start).and_then(|rest| rest.split_once(','));
                after_pid.is_some_and(|(_, rest)| rest.starts_with(r#""args":{"name":"rank"#))
            }
            Self::Digest => head.starts_with(DIGEST_MARK.as_bytes()),
            #[cfg(target_os = "linux")]
            Self::Calls => text.starts_with(r#"[{"comms":"#),
            // An execution trace begins with a `schema` too, but that is a string.
            Self::Json => (text.strip_prefix(r#"{"schema":"#))
                .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit())),
        }
    }
}

/// Refuses outputs that would replace an input, each other, or a file of another kind. Call it
/// before the work, so that the user does not wait for the refusal.
pub(crate) fn check<'a>(
    outputs: impl IntoIterator<Item = Option<Output<'a>>>,
    inputs: impl IntoIterator<Item = impl AsRef<Path>> + Clone,
) -> anyhow::Result<()> {
    let mut targets = Vec::new();
    for output in outputs.into_iter().flatten() {
        // Opening a pipe to compare it could block, and nothing in one can be overwritten.
        let is_output = |input: &Path| {
            output.path.is_file()
                && input.is_file()
                && same_file::is_same_file(input, output.path).unwrap_or(false)
        };
        if let Some(input) = inputs.clone().into_iter().find(|input| is_output(input.as_ref())) {
            let input = input.as_ref().display();
            return Err(Usage(format!("that would overwrite the input, {input}")).into());
        }
        match output.destination() {
            Ok(Destination::File(target)) if targets.contains(&target) => {
                let path = output.path.display();
                return Err(Usage(format!("two outputs would both be written to {path}")).into());
            }
            Ok(Destination::File(target)) => targets.push(target),
            Err(refusal) if refusal.is::<Usage>() => return Err(refusal),
            // A folder that is missing now is reported when the output is written.
            _ => {}
        }
    }
    Ok(())
}

/// Whether one of the outputs goes to standard output, where a summary after it would spoil it.
pub(crate) fn takes_standard_output<'a>(
    outputs: impl IntoIterator<Item = Option<Output<'a>>>,
) -> bool {
    outputs.into_iter().flatten().any(Output::is_standard_output)
}

enum Destination {
    /// A regular file, new or to be replaced, with every link followed.
    File(PathBuf),
    /// Written through the process's own handle, which knows how far the file has been filled.
    StandardOutput,
    /// A pipe, a device or an open descriptor, none of which can be replaced by renaming.
    Stream,
}

impl Output<'_> {
    /// Writes the output whole or, unless it is a stream, not at all.
    pub(crate) fn write(
        self,
        fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            fill(&mut out)?;
            anyhow::Ok(out.flush()?)
        };
        let written = match self.destination()? {
            Destination::File(target) => replace(&target, buffered),
            Destination::StandardOutput => buffered(&mut io::stdout().lock()),
            Destination::Stream => File::create(self.path)
                .map_err(Into::into)
                .and_then(|mut stream| buffered(&mut stream)),
        };
        written.with_context(|| self.cannot_write())
    }

    pub(crate) fn write_bytes(self, bytes: &[u8]) -> anyhow::Result<()> {
        self.write(|out| Ok(out.write_all(bytes)?))
    }

    fn destination(self) -> anyhow::Result<Destination> {
        if self.path.exists() && !self.path.is_file() {
            return Ok(Destination::Stream);
        }
        let target = follow_links(self.path).with_context(|| self.cannot_write())?;
        if self.is_standard_output() {
            return Ok(Destination::StandardOutput);
        }
        if self.path.is_file() && !self.may_replace().with_context(|| self.cannot_write())? {
            return Err(Usage(format!(
                "that would overwrite {}, which is not {}; name another file, or remove this one first",
                self.path.display(),
                self.kind.description()
            ))
            .into());
        }
        Ok(target.map_or(Destination::Stream, Destination::File))
    }

    fn is_standard_output(self) -> bool {
        let is_same = || Ok::<_, io::Error>(Handle::from_path(self.path)? == Handle::stdout()?);
        // Opening a pipe to compare it could block, so one counts only under these names.
        let has_its_name = ["/dev/stdout", "/dev/fd/1"].map(Path::new).contains(&self.path);
        let is_descriptor = matches!(follow_links(self.path), Ok(None));
        has_its_name || (is_descriptor && self.path.is_file() && is_same().unwrap_or(false))
    }

    /// Traces, dumps and snapshots are all JSON or binary. So besides an earlier output, only plain
    /// text may go, and only if it is named like the output.
    fn may_replace(self) -> io::Result<bool> {
        let mut stored = Vec::new();
        File::open(self.path)?.take(HEAD_BYTES).read_to_end(&mut stored)?;
        let mut inflated = Vec::new();
        // It fails where the head ends, or at once if the file is not gzip.
        let _ = GzDecoder::new(&stored[..]).take(HEAD_BYTES).read_to_end(&mut inflated);
        let head = without_byte_order_mark(&stored).trim_ascii_start();

        let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        let is_plain_text = !matches!(head, [b'{' | b'[', ..]) && !head.iter().any(is_binary);
        let extension = self.path.extension().unwrap_or_default();
        let is_named_so =
            self.kind.extensions().iter().any(|it| extension.eq_ignore_ascii_case(it));
        Ok(stored.is_empty()
            || self.kind.matches(head)
            || self.kind.matches(&inflated)
            || (is_plain_text && is_named_so))
    }

    fn cannot_write(self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

/// The file that `path` leads to, which need not exist. `None` if it names an open descriptor.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { break };
        let folder = folder.canonicalize()?;
        if folder.starts_with("/proc") || folder == Path::new("/dev/fd") {
            return Ok(None);
        }
        match fs::read_link(folder.join(name)) {
            Ok(next) => path = folder.join(next),
            Err(_) => return Ok(Some(folder.join(name))),
        }
    }
    Err(io::Error::other("it does not lead to a file"))
}

fn replace(
    target: &Path,
    fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // Passing `ulimit -f` would otherwise end the process, and leave the hidden file behind.
    #[cfg(target_os = "linux")]
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default())?;

    // Renaming would replace a write-protected file too.
    let earlier = target.exists().then(|| File::options().write(true).open(target)).transpose()?;
    let earlier = earlier.map(|file| file.metadata()).transpose()?;
    let folder = target.parent().unwrap_or(target);
    let mut draft = tempfile::Builder::new()
        .prefix(".rankwise-")
        .make_in(folder, |path| File::create_new(path))?;
    if let Some(earlier) = earlier {
        // Only root can give a file away, and some file systems have no permissions to set.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let _ = fchown(draft.as_file(), None, Some(earlier.gid()));
            let _ = fchown(draft.as_file(), Some(earlier.uid()), None);
        }
        let _ = draft.as_file().set_permissions(earlier.permissions());
    }
    fill(draft.as_file_mut())?;
    // A network file system may report a full disk only now.
    draft.as_file().sync_all()?;
    draft.persist(target).map_err(|failure| failure.error)?;
    Ok(())
}
