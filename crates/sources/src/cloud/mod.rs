//! Objects in S3, Google Cloud Storage and Azure Blob Storage.
//!
//! Reading needs only two requests, to list and to get. So they are written here over a small
//! blocking client, since the clouds' own libraries would more than double the time of a build.

mod aws_profile;
mod azure;
mod client;
mod gcs;
mod login;
mod object;
mod s3;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::listing::{is_hidden, of_file};
use crate::place::Place;
use crate::{Entry, Listing};
use client::{COMMON_POOL, Client, Pool, Request};
pub(crate) use object::Object;

/// What may not stand in a query's value.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// What may not stand in a path.
const RESERVED_IN_PATHS: &AsciiSet = &RESERVED.remove(b'/');

/// What differs between the clouds. Each value is for one bucket.
trait Service: Send + Sync {
    fn request(&self, target: Target<'_>) -> io::Result<Request>;

    fn page(&self, body: &str) -> Option<Page>;

    /// Where the login comes from, for the message when it is refused.
    fn login_advice(&self) -> &'static str;

    fn pool(&self) -> &'static Pool {
        &COMMON_POOL
    }

    /// Takes note of the region that a refusal names, and says whether to ask again.
    fn moves_to(&self, _region: &str) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
enum Target<'a> {
    /// The keys that begin with `prefix`, from where an earlier page ended.
    List { prefix: &'a str, after: Option<&'a str> },
    /// An object, or the part that a `Range` header names.
    Object { key: &'a str, range: Option<&'a str> },
}

struct Page {
    /// Each key with its object's size.
    objects: Vec<(String, u64)>,
    next: Option<String>,
}

/// `None` if the path is no address of a cloud.
pub(crate) fn list(path: &Path) -> Option<io::Result<Listing>> {
    let (scheme, rest) = path.to_str()?.split_once("://")?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let connect: fn(&str) -> io::Result<Box<dyn Service>> = match scheme {
        "s3" => s3::connect,
        "gs" => gcs::connect,
        "az" => azure::connect,
        _ => return None,
    };
    if !is_name(bucket) {
        return Some(Err(io::Error::other(format!("expected {scheme}://BUCKET/PATH"))));
    }
    Some(connect(bucket).and_then(Client::new).and_then(|client| {
        Bucket { client: Arc::new(client), name: bucket, address: format!("{scheme}://{bucket}") }
            .list(key)
    }))
}

struct Bucket<'a> {
    client: Arc<Client>,
    name: &'a str,
    address: String,
}

impl Bucket<'_> {
    /// A key names an object or else, as a folder's name does, the objects below it.
    fn list(&self, key: &str) -> io::Result<Listing> {
        let is_folder = key.is_empty() || key.ends_with('/');
        let size = if is_folder { None } else { object::size(&self.client, key)? };
        // Some stores keep an empty object for each folder.
        if let Some(size @ 1..) = size {
            return of_file(self.entry(key, size));
        }
        let folder = key.trim_end_matches('/');
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let objects = self.objects(&prefix)?;
        if objects.is_empty() && size.is_some() {
            return of_file(self.entry(key, 0));
        } else if objects.is_empty() {
            return Err(io::Error::new(
                io::ErrorKind::NotFound,
                "there is no such object or folder",
            ));
        }
        let found = objects.iter().filter_map(|(key, size)| {
            let below = PathBuf::from(key.strip_prefix(&prefix).filter(|_| !key.ends_with('/'))?);
            (!is_hidden(&below)).then(|| Entry { below: Some(below), ..self.entry(key, *size) })
        });
        let mut files: Vec<Entry> = found.collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let name = folder.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(self.name);
        Ok(Listing { name: name.to_owned(), files, ..Listing::default() })
    }

    fn objects(&self, prefix: &str) -> io::Result<Vec<(String, u64)>> {
        let (mut objects, mut after) = (Vec::new(), None);
        loop {
            let page = self.client.page(Target::List { prefix, after: after.as_deref() })?;
            objects.extend(page.objects);
            match page.next.filter(|next| !next.is_empty()) {
                None => return Ok(objects),
                next if next == after => {
                    return Err(io::Error::other("the store repeats a page of its list"));
                }
                next => after = next,
            }
        }
    }

    fn entry(&self, key: &str, size: u64) -> Entry {
        let object = Object::new(Arc::clone(&self.client), key, size);
        Entry::new(format!("{}/{key}", self.address).into(), size, Place::Object(Arc::new(object)))
    }
}

/// Whether `text` can be part of a host's name, and so cannot lead a request to another host.
fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-._$".contains(it))
}

/// The first of these variables that is set and not empty.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// An endpoint with a scheme and without a final slash.
fn endpoint(given: &str, scheme: &str) -> String {
    let given = given.trim_end_matches('/');
    if given.contains("://") { given.to_owned() } else { format!("{scheme}://{given}") }
}

fn encoded(text: &str, reserved: &'static AsciiSet) -> String {
    utf8_percent_encode(text, reserved).to_string()
}

/// A query of those pairs that have a value.
fn query(pairs: &[(&str, Option<&str>)]) -> String {
    let pair = |&(name, value): &(&str, Option<&str>)| {
        Some(format!("{name}={}", encoded(value?, RESERVED)))
    };
    pairs.iter().filter_map(pair).collect::<Vec<_>>().join("&")
}

/// The text of the first element with this name at or below `node`.
fn xml_text<'a>(node: roxmltree::Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.descendants().find(|inner| inner.has_tag_name(name))?.text()
}

/// A page in XML, given the names of the list, an item, its key, its size and the next page's token.
fn xml_page(body: &str, [list, item, key, size, next]: [&str; 5]) -> Option<Page> {
    let document = roxmltree::Document::parse(body).ok()?;
    let root = Some(document.root_element()).filter(|root| root.has_tag_name(list))?;
    let items = root.descendants().filter(|node| node.has_tag_name(item));
    let object =
        |item| Some((xml_text(item, key)?.to_owned(), xml_text(item, size)?.parse().ok()?));
    let next = xml_text(root, next).map(str::to_owned);
    Some(Page { objects: items.map(object).collect::<Option<_>>()?, next })
}
