//! Sends requests, and tries again after temporary failures.

use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, thread};

use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body};

use super::{Page, Service, Target, variable, xml_text};
use crate::decompressed;

const ATTEMPTS: u32 = 6;
/// It doubles with each attempt, so they span about three seconds.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_CONNECTING: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const LARGEST_PAGE_BYTES: u64 = 64 << 20;

pub(super) struct Request {
    pub(super) url: String,
    pub(super) headers: Vec<(&'static str, String)>,
}

pub(super) struct Client {
    agent: Agent,
    service: Box<dyn Service>,
}

pub(super) enum Failure {
    /// A dropped connection, or a store that is busy.
    Temporary(String),
    Permanent(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Permanent(error)
    }
}

/// Makes attempts until one succeeds or fails for good.
pub(super) fn retrying<T>(mut attempt: impl FnMut() -> Result<T, Failure>) -> io::Result<T> {
    let mut made = 0;
    loop {
        made += 1;
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Permanent(error)) => return Err(error),
            Err(Failure::Temporary(reason)) if made == ATTEMPTS => {
                return Err(io::Error::other(format!("{reason}; gave up after {made} attempts")));
            }
            Err(Failure::Temporary(_)) => thread::sleep(FIRST_PAUSE * (1 << (made - 1))),
        }
    }
}

/// Connections that the whole process shares, and that trust the same certificates.
pub(super) struct Pool {
    /// The variables that may name a file of certificates.
    bundles: &'static [&'static str],
    agent: OnceLock<Agent>,
}

pub(super) static COMMON_POOL: Pool = Pool { bundles: &["SSL_CERT_FILE"], agent: OnceLock::new() };
pub(super) static AWS_POOL: Pool =
    Pool { bundles: &["AWS_CA_BUNDLE", "SSL_CERT_FILE"], agent: OnceLock::new() };

impl Pool {
    pub(super) fn agent(&self) -> io::Result<Agent> {
        if let Some(agent) = self.agent.get() {
            return Ok(agent.clone());
        }
        let agent = trusting(root_certificates(self.bundles)?);
        Ok(self.agent.get_or_init(|| agent).clone())
    }
}

fn trusting(roots: RootCerts) -> Agent {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(roots);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("rankwise/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        // A login is meant for one host.
        .max_redirects(0)
        .max_idle_connections_per_host(8)
        .timeout_connect(Some(LONGEST_CONNECTING))
        .timeout_per_read(Some(LONGEST_SILENCE));
    config.build().into()
}

fn root_certificates(bundles: &[&str]) -> io::Result<RootCerts> {
    let Some(path) = variable(bundles) else {
        return Ok(RootCerts::WebPki);
    };
    let bundle = fs::read(&path).map_err(|error| {
        io::Error::other(format!("cannot read the certificates in {path}: {error}"))
    })?;
    let certificates = parse_pem(&bundle).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    Ok(RootCerts::new_with_certs(&certificates.collect::<Vec<_>>()))
}

/// The host of `url`, with its port, and its path.
pub(super) fn host_and_path(url: &str) -> io::Result<(String, String)> {
    let parts = url.parse::<Uri>().ok().and_then(|uri| {
        Some((uri.authority()?.as_str().rsplit('@').next()?.to_owned(), uri.path().to_owned()))
    });
    // The address itself is not shown, since its query may hold a secret.
    parts
        .ok_or_else(|| io::Error::other("the store's endpoint or token is not valid in an address"))
}

/// Why there was no answer from `url`.
pub(super) fn unanswered(url: &str, error: ureq::Error) -> Failure {
    let host = match host_and_path(url) {
        Ok((host, _)) => host,
        Err(invalid) => return invalid.into(),
    };
    let reason = format!("cannot reach {host}: {error}");
    match error {
        // That is how a refused certificate arrives.
        ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            io::Error::other(reason).into()
        }
        _ => Failure::Temporary(reason),
    }
}

impl Client {
    pub(super) fn new(service: Box<dyn Service>) -> io::Result<Self> {
        Ok(Self { agent: service.pool().agent()?, service })
    }

    pub(super) fn page(&self, target: Target<'_>) -> io::Result<Page> {
        retrying(|| {
            let body = text(self.get(target)?);
            let body =
                body.map_err(|error| Failure::Temporary(format!("the list broke off: {error}")))?;
            let page = self.service.page(&body);
            Ok(page.ok_or_else(|| {
                io::Error::other("the endpoint's answer is not a list of objects")
            })?)
        })
    }

    /// Makes one attempt. The answer is a success, or says that a range lies outside the object.
    pub(super) fn get(&self, target: Target<'_>) -> Result<Response<Body>, Failure> {
        let Request { url, headers } = self.service.request(target)?;
        let mut request = self.agent.get(&url);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let response = request.call().map_err(|error| unanswered(&url, error))?;
        let status = response.status();
        if status.is_success() || status == StatusCode::RANGE_NOT_SATISFIABLE {
            return Ok(response);
        }
        let has_moved =
            header(&response, "x-amz-bucket-region").is_some_and(|it| self.service.moves_to(it));
        let answer = format!("{status}{}", explanation(&text(response).unwrap_or_default()));
        let permanent = |kind, message: String| Err(io::Error::new(kind, message).into());
        match status.as_u16() {
            _ if has_moved => Err(Failure::Temporary(format!("the store answers {answer}"))),
            408 | 429 | 500.. => Err(Failure::Temporary(format!("the store answers {answer}"))),
            401 | 403 => permanent(
                io::ErrorKind::PermissionDenied,
                format!("access is refused with {answer}; {}", self.service.login_advice()),
            ),
            404 => permanent(io::ErrorKind::NotFound, format!("the store answers {answer}")),
            _ => permanent(io::ErrorKind::Other, format!("the store answers {answer}")),
        }
    }
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn text(response: Response<Body>) -> io::Result<String> {
    let mut text = String::new();
    decompressed(response.into_body().into_reader())?
        .take(LARGEST_PAGE_BYTES)
        .read_to_string(&mut text)?;
    Ok(text)
}

/// What the body of a refusal says, in brackets.
fn explanation(body: &str) -> String {
    let in_xml = || {
        let document = roxmltree::Document::parse(body).ok()?;
        let [code, message] = ["Code", "Message"].map(|name| xml_text(document.root(), name));
        Some(format!("{}: {}", code?, message.and_then(|it| it.lines().next()).unwrap_or_default()))
    };
    let in_json = || {
        let answer: serde_json::Value = serde_json::from_str(body).ok()?;
        answer["error"]["message"].as_str().map(str::to_owned)
    };
    in_xml().or_else(in_json).map(|text| format!(" ({text})")).unwrap_or_default()
}
