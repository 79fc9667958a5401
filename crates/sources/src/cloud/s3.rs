//! Amazon S3, and the stores that speak its protocol.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use ring::digest::{SHA256, digest};

use super::aws_profile::Profile;
use super::client::{AWS_POOL, Pool, Request, host_and_path};
use super::login::{Renewed, from_command, hmac_sha256};
use super::{
    Page, RESERVED_IN_PATHS, Service, Target, encoded, endpoint, is_name, query, variable, xml_page,
};

static FOUND_KEYS: Renewed<Keys> = Renewed::new(|| Ok(in_profile().or_else(from_aws)));

struct S3 {
    bucket: String,
    endpoint: Option<String>,
    region: Mutex<String>,
}

#[derive(Clone)]
struct Keys {
    id: String,
    secret: String,
    session: Option<String>,
}

pub(super) fn connect(bucket: &str) -> io::Result<Box<dyn Service>> {
    let profile = Profile::config();
    let setting = |variables, name| variable(variables).or_else(|| profile.get(name));
    let given =
        setting(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT"], "endpoint_url");
    let region = setting(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region");
    let region = region.unwrap_or("us-east-1".to_owned());
    let endpoint = given.map(|given| endpoint(&given, "https"));
    Ok(Box::new(S3 { bucket: bucket.to_owned(), endpoint, region: Mutex::new(region) }))
}

impl S3 {
    fn address(&self, region: &str) -> String {
        let bucket = &self.bucket;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        match &self.endpoint {
            Some(endpoint) => format!("{endpoint}/{bucket}"),
            // Amazon's certificate does not cover a name with dots.
            None if bucket.contains('.') => format!("https://s3.{region}.{domain}/{bucket}"),
            None => format!("https://{bucket}.s3.{region}.{domain}"),
        }
    }
}

impl Service for S3 {
    fn request(&self, target: Target<'_>) -> io::Result<Request> {
        let region = self.region.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let address = self.address(&region);
        let mut request = match target {
            Target::List { prefix, after } => {
                // A signature needs these in order.
                let pairs = [
                    ("continuation-token", after),
                    ("list-type", Some("2")),
                    ("prefix", Some(prefix)),
                ];
                let root = if address.matches('/').count() > 2 { "" } else { "/" };
                Request { url: format!("{address}{root}?{}", query(&pairs)), headers: Vec::new() }
            }
            Target::Object { key, range } => Request {
                url: format!("{address}/{}", encoded(key, RESERVED_IN_PATHS)),
                headers: range.map(|range| ("range", range.to_owned())).into_iter().collect(),
            },
        };
        if let Some(keys) = keys()? {
            sign(&mut request, &keys, &region, SystemTime::now())?;
        }
        Ok(request)
    }

    fn page(&self, body: &str) -> Option<Page> {
        xml_page(body, ["ListBucketResult", "Contents", "Key", "Size", "NextContinuationToken"])
    }

    fn login_advice(&self) -> &'static str {
        "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    }

    fn pool(&self) -> &'static Pool {
        &AWS_POOL
    }

    fn moves_to(&self, region: &str) -> bool {
        let mut known = self.region.lock().unwrap_or_else(PoisonError::into_inner);
        is_name(region) && std::mem::replace(&mut *known, region.to_owned()) != region
    }
}

fn keys() -> io::Result<Option<Keys>> {
    let says_yes = |text: String| !matches!(&*text.to_ascii_lowercase(), "0" | "no" | "false");
    if variable(&["AWS_NO_SIGN_REQUEST"]).is_some_and(says_yes) {
        return Ok(None);
    }
    let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
    Keys::new(names.map(|name| variable(&[name])))
        .map_or_else(|| FOUND_KEYS.get(), |it| Ok(Some(it)))
}

impl Keys {
    fn new([id, secret, session]: [Option<String>; 3]) -> Option<Self> {
        Some(Self { id: id?, secret: secret?, session })
    }
}

fn in_profile() -> Option<Keys> {
    let profile = Profile::credentials();
    let names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
    Keys::new(names.map(|name| profile.get(name)))
}

fn from_aws() -> Option<Keys> {
    let printed = from_command("aws configure export-credentials --format process")?;
    let keys: serde_json::Value = serde_json::from_str(&printed).ok()?;
    let value = |name| keys[name].as_str().map(str::to_owned);
    Keys::new(["AccessKeyId", "SecretAccessKey", "SessionToken"].map(value))
}

/// Adds the headers of Signature Version 4.
fn sign(request: &mut Request, keys: &Keys, region: &str, now: SystemTime) -> io::Result<()> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let hash = |text: &str| hex(digest(&SHA256, text.as_bytes()).as_ref());
    let (time, (host, path)) = (compact_time(now), host_and_path(&request.url)?);
    let headers = &mut request.headers;
    headers.extend([
        ("host", host),
        ("x-amz-content-sha256", hash("")),
        ("x-amz-date", time.clone()),
    ]);
    headers.extend(keys.session.clone().map(|token| ("x-amz-security-token", token)));
    headers.sort();

    let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
    let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let query = request.url.split_once('?').map_or("", |(_, query)| query);
    let canonical = format!("GET\n{path}\n{query}\n{lines}\n{names}\n{}", hash(""));
    let scope = format!("{}/{region}/s3/aws4_request", &time[..8]);
    let secret = format!("AWS4{}", keys.secret).into_bytes();
    let key = scope.split('/').fold(secret, |key, part| hmac_sha256(&key, part));
    let signature = hex(&hmac_sha256(
        &key,
        &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&canonical)),
    ));
    let id = &keys.id;
    headers.push((
        "authorization",
        format!(
            "AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"
        ),
    ));
    Ok(())
}

/// `20130524T000000Z`, from `Fri, 24 May 2013 00:00:00 GMT`.
fn compact_time(time: SystemTime) -> String {
    let date = httpdate::fmt_http_date(time);
    let month = "JanFebMarAprMayJunJulAugSepOctNovDec".find(&date[8..11]).unwrap_or(0) / 3 + 1;
    format!("{}{month:02}{}T{}Z", &date[12..16], &date[5..7], date[17..25].replace(':', ""))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The request is only signed, and never sent.
    #[test]
    fn signs_the_example_in_amazons_manual() {
        let secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".to_owned();
        let keys = Keys { id: "example".to_owned(), secret, session: None };
        let s3 =
            S3 { bucket: "examplebucket".to_owned(), endpoint: None, region: Mutex::default() };
        assert_eq!(s3.address("eu-west-1"), "https://examplebucket.s3.eu-west-1.amazonaws.com");
        let mut request = Request {
            url: "https://examplebucket.s3.amazonaws.com/test.txt".to_owned(),
            headers: vec![("range", "bytes=0-9".to_owned())],
        };
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_369_353_600);
        sign(&mut request, &keys, "us-east-1", time).unwrap();
        let signature = "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41";
        assert!(request.headers.last().unwrap().1.ends_with(signature));
    }
}
