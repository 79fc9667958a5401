//! Google Cloud Storage, through its JSON API.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::{Value, json};

use super::client::{COMMON_POOL, Failure, Request, retrying, text, unanswered};
use super::login::{Renewed, from_command};
use super::{Page, RESERVED, Service, Target, encoded, endpoint, query, variable};

static FOUND_TOKEN: Renewed<String> = Renewed::new(find_token);

struct Gcs {
    bucket: String,
    endpoint: String,
    /// An emulator needs no login.
    is_emulated: bool,
}

pub(super) fn connect(bucket: &str) -> io::Result<Box<dyn Service>> {
    let emulator = variable(&["STORAGE_EMULATOR_HOST"]).map(|host| endpoint(&host, "http"));
    let given = variable(&["CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"]);
    let real = endpoint(given.as_deref().unwrap_or("storage.googleapis.com"), "https");
    let is_emulated = emulator.is_some();
    let endpoint = emulator.unwrap_or(real).trim_end_matches("/storage/v1").to_owned();
    Ok(Box::new(Gcs { bucket: bucket.to_owned(), endpoint, is_emulated }))
}

impl Service for Gcs {
    fn request(&self, target: Target<'_>) -> io::Result<Request> {
        let Self { bucket, endpoint, .. } = self;
        // Otherwise an object that is marked as gzip arrives inflated, and ranges are ignored.
        let mut headers = vec![("accept-encoding", "gzip".to_owned())];
        let url = match target {
            Target::List { prefix, after } => {
                let query = query(&[("prefix", Some(prefix)), ("pageToken", after)]);
                format!("{endpoint}/storage/v1/b/{bucket}/o?{query}")
            }
            Target::Object { key, range } => {
                headers.extend(range.map(|range| ("range", range.to_owned())));
                format!(
                    "{endpoint}/download/storage/v1/b/{bucket}/o/{}?alt=media",
                    encoded(key, RESERVED)
                )
            }
        };
        let token = match variable(&["GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"]) {
            None if !self.is_emulated => FOUND_TOKEN.get()?,
            given => given,
        };
        headers.extend(token.map(|token| ("authorization", format!("Bearer {token}"))));
        Ok(Request { url, headers })
    }

    fn page(&self, body: &str) -> Option<Page> {
        let page: Value = serde_json::from_str(body).ok()?;
        let object = |item: &Value| {
            let size = item["size"].as_u64().or_else(|| item["size"].as_str()?.parse().ok())?;
            Some((item["name"].as_str()?.to_owned(), size))
        };
        let objects =
            page["items"].as_array().into_iter().flatten().map(object).collect::<Option<_>>()?;
        Some(Page { objects, next: page["nextPageToken"].as_str().map(str::to_owned) })
    }

    fn login_advice(&self) -> &'static str {
        "check GOOGLE_APPLICATION_CREDENTIALS, or run gcloud auth login"
    }
}

fn find_token() -> io::Result<Option<String>> {
    let usual = || {
        env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"))
    };
    let given = variable(&["GOOGLE_APPLICATION_CREDENTIALS"]).map(PathBuf::from);
    let Some(path) = given.or_else(|| usual().filter(|path| path.exists())) else {
        return Ok(from_command("gcloud auth print-access-token"));
    };
    token_from(&path).map_err(|error| {
        io::Error::other(format!("cannot log in with {}: {error}", path.display()))
    })
}

fn token_from(path: &Path) -> io::Result<Option<String>> {
    let file: Value = serde_json::from_slice(&fs::read(path)?)?;
    let field = |name: &str| file[name].as_str().unwrap_or_default().to_owned();
    let url = file["token_uri"].as_str().unwrap_or("https://oauth2.googleapis.com/token");
    let form = match &*field("type") {
        "service_account" => {
            let claim = assertion(&field("client_email"), &field("private_key"), url);
            let claim = claim.ok_or_else(|| io::Error::other("its private key is not valid"))?;
            vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer".to_owned()),
                ("assertion", claim),
            ]
        }
        "authorized_user" => {
            let fields =
                ["client_id", "client_secret", "refresh_token"].map(|name| (name, field(name)));
            [&[("grant_type", "refresh_token".to_owned())], &fields[..]].concat()
        }
        _ => return Ok(from_command("gcloud auth application-default print-access-token")),
    };
    retrying(|| {
        let request = COMMON_POOL.agent()?.post(url);
        let response = request.send_form(form.clone()).map_err(|error| unanswered(url, error))?;
        let status = response.status();
        let answer: Value = serde_json::from_str(&text(response)?).unwrap_or_default();
        let reason = answer["error_description"].as_str().or(answer["error"].as_str());
        let refusal = format!("Google answers {status} ({})", reason.unwrap_or("no token"));
        match answer["access_token"].as_str() {
            Some(token) => Ok(Some(token.to_owned())),
            None if status.is_server_error() => Err(Failure::Temporary(refusal)),
            None => Err(io::Error::other(refusal).into()),
        }
    })
}

/// The signed JSON Web Token with which a service account asks to read.
fn assertion(account: &str, private_key: &str, audience: &str) -> Option<String> {
    let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs();
    let claims = json!({
        "iss": account, "aud": audience, "iat": now, "exp": now + 3600,
        "scope": "https://www.googleapis.com/auth/devstorage.read_only",
    });
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
    let message = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");

    let key: String = private_key.lines().filter(|line| !line.starts_with("-----")).collect();
    let key = RsaKeyPair::from_pkcs8(&BASE64_STANDARD.decode(key).ok()?).ok()?;
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).ok()?;
    Some(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
