//! Streams an object, and goes on where a dropped connection left off.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ureq::http::StatusCode;

use super::Target;
use super::client::{Client, Failure, header, retrying};
use crate::Stream;

pub(crate) struct Object {
    client: Arc<Client>,
    key: String,
    size: u64,
    /// The `ETag` of the first answer, so that parts of two versions are never joined.
    version: OnceLock<Option<String>>,
}

/// `None` if there is no such object. A login that may not list is told so too, and that is left for
/// the listing to report.
pub(super) fn size(client: &Client, key: &str) -> io::Result<Option<u64>> {
    let response = match retrying(|| client.get(Target::Object { key, range: Some("bytes=0-0") })) {
        Err(error) if error.kind() != io::ErrorKind::Other => return Ok(None),
        answer => answer?,
    };
    let size = match response.status() {
        StatusCode::RANGE_NOT_SATISFIABLE => Some("0"),
        StatusCode::PARTIAL_CONTENT => {
            header(&response, "content-range").and_then(|range| range.rsplit('/').next())
        }
        _ => header(&response, "content-length"),
    };
    Ok(size.and_then(|size| size.parse().ok()))
}

impl Object {
    pub(super) fn new(client: Arc<Client>, key: &str, size: u64) -> Self {
        Self { client, key: key.to_owned(), size, version: OnceLock::new() }
    }

    /// Nothing is asked for until the first read.
    pub(crate) fn open(self: &Arc<Self>, range: Range<u64>) -> Stream<'static> {
        let left = range.start..range.end.min(self.size);
        Box::new(Download { object: Arc::clone(self), left, body: None })
    }

    fn fetch(&self, part: &Range<u64>) -> Result<Stream<'static>, Failure> {
        let range = format!("bytes={}-{}", part.start, part.end - 1);
        let is_whole = *part == (0..self.size);
        let target = Target::Object { key: &self.key, range: (!is_whole).then_some(&range) };
        let response = self.client.get(target)?;
        let version = header(&response, "etag").map(str::to_owned);
        let length = header(&response, "content-length").and_then(|length| length.parse().ok());
        let has_all = response.status() == StatusCode::OK;
        if *self.version.get_or_init(|| version.clone()) != version
            || response.status() == StatusCode::RANGE_NOT_SATISFIABLE
            || (has_all && length.is_some_and(|length: u64| length != self.size))
        {
            return Err(io::Error::other("the object changed while it was being read").into());
        }
        let mut body = response.into_body().into_reader();
        // A server may ignore the range.
        let unwanted = if has_all { part.start } else { 0 };
        io::copy(&mut body.by_ref().take(unwanted), &mut io::sink()).map_err(dropped)?;
        Ok(Box::new(body))
    }
}

struct Download {
    object: Arc<Object>,
    left: Range<u64>,
    body: Option<Stream<'static>>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted =
            self.left.end.saturating_sub(self.left.start).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        // Each read has its own attempts, so a long download survives any number of drops.
        retrying(|| {
            let mut body = match self.body.take() {
                Some(body) => body,
                None => self.object.fetch(&self.left)?,
            };
            match body.read(&mut buffer[..wanted]).map_err(dropped)? {
                0 => Err(dropped(io::ErrorKind::UnexpectedEof.into())),
                count => {
                    self.left.start += count as u64;
                    self.body = Some(body);
                    Ok(count)
                }
            }
        })
    }
}

fn dropped(error: io::Error) -> Failure {
    Failure::Temporary(format!("the connection dropped ({error})"))
}
