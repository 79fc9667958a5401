//! Object stores, against a stand-in on loopback that pages its lists and can be made to fail.
//! `scripts/test-stores` tries real servers.
//!
//! Every command here gets an empty environment with a login and that endpoint, so that none can turn
//! to a real cloud.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::json;
use tempfile::TempDir;

use crate::command::{Ended, command, shell};
use crate::sources::{answer, without_paths, workplace};

const SCHEMES: [&str; 3] = ["s3", "gs", "az"];
const KEYS_PER_PAGE: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// Every other request is turned away as too many.
    Busy,
    /// No answer has more than 1,500 bytes of an object.
    Drops,
    /// As `Drops`, and each answer is of a new version.
    Changes,
    RefusesLogin,
    IgnoresRanges,
}

struct Store {
    endpoint: String,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

struct Handler {
    objects: BTreeMap<String, Vec<u8>>,
    fault: Fault,
}

impl Store {
    /// Serves the folder's files as the bucket `bucket`, in all three protocols.
    fn start(folder: &TempDir, fault: Fault) -> Self {
        let names = shell(folder, "find . -type f | cut -c 3-").out;
        let read = |name: &str| (name.to_owned(), fs::read(folder.path().join(name)).unwrap());
        let handler = Handler { objects: names.lines().map(read).collect(), fault };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        thread::spawn(move || listener.incoming().for_each(|it| handler.serve(it.unwrap(), &seen)));
        Self { endpoint, requests }
    }

    fn run(&self, arguments: &str) -> Ended {
        self.run_with(arguments, &[])
    }

    fn run_with(&self, arguments: &str, more: &[(&str, &str)]) -> Ended {
        let azure = format!("AccountName=me;AccountKey=a2V5;BlobEndpoint={}", self.endpoint);
        let environment = [
            ("AWS_ENDPOINT_URL", &*self.endpoint),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("STORAGE_EMULATOR_HOST", &self.endpoint),
            ("GOOGLE_OAUTH_ACCESS_TOKEN", "token"),
            ("AZURE_STORAGE_CONNECTION_STRING", &azure),
        ];
        let mut command = command(&format!("rankwise {arguments}"));
        command.env_clear().envs(environment).envs(more.iter().copied()).output().unwrap().into()
    }
}

impl Handler {
    fn serve(&self, mut connection: TcpStream, seen: &Mutex<Vec<String>>) {
        let lines = BufReader::new(&connection).lines().map_while(Result::ok);
        let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        let mut seen = seen.lock().unwrap();
        let is_repeated = seen.iter().any(|earlier| earlier.lines().next() == head.lines().next());
        seen.push(head.clone());
        let (status, headers, body) = match self.fault {
            Fault::Busy if !is_repeated => (503, String::new(), Vec::new()),
            Fault::RefusesLogin => (
                403,
                String::new(),
                b"<Error><Code>BadKey</Code><Message>No.</Message></Error>".into(),
            ),
            _ => self.answer(&head),
        };
        let version = if self.fault == Fault::Changes { seen.len() } else { 0 };
        let drops = matches!(self.fault, Fault::Drops | Fault::Changes);
        let head = format!(
            "HTTP/1.1 {status} -\r\nConnection: close\r\nETag: {version}\r\n{headers}Content-Length: {}\r\n\r\n",
            body.len()
        );
        let sent = if drops { &body[..body.len().min(1500)] } else { &body };
        // The client may have seen enough.
        let _ = connection.write_all(&[head.as_bytes(), sent].concat());
    }

    fn answer(&self, head: &str) -> (u16, String, Vec<u8>) {
        let target = head.split(' ').nth(1).unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let decoded = |text: &str| text.replace("%20", " ").replace("%2F", "/");
        let key =
            path.split_once("/bucket").unwrap().1.trim_start_matches("/o").trim_start_matches('/');
        if key.is_empty() {
            let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            let pairs: BTreeMap<_, _> = pairs.map(|(name, value)| (name, decoded(value))).collect();
            return (200, String::new(), self.page(&pairs).into());
        }
        let Some(object) = self.objects.get(&decoded(key)) else {
            return (404, String::new(), Vec::new());
        };
        let range =
            head.lines().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
        match range.filter(|_| self.fault != Fault::IgnoresRanges) {
            None => (200, String::new(), object.clone()),
            Some((first, last)) => {
                let header = format!("Content-Range: bytes {first}-{last}/{}\r\n", object.len());
                (206, header, object[first.parse().unwrap()..=last.parse().unwrap()].into())
            }
        }
    }

    fn page(&self, query: &BTreeMap<&str, String>) -> String {
        let after =
            ["continuation-token", "pageToken", "marker"].iter().find_map(|it| query.get(it));
        let prefix = query.get("prefix").map_or("", String::as_str);
        let fitting =
            self.objects.iter().filter(|(key, _)| key.starts_with(prefix) && Some(*key) > after);
        let page: Vec<_> = fitting.take(KEYS_PER_PAGE).map(|(key, it)| (key, it.len())).collect();
        let next = page.get(KEYS_PER_PAGE - 1).map_or("", |(key, _)| key);
        let each = |item: fn(&str, usize) -> String| {
            page.iter().map(|(key, size)| item(key, *size)).collect::<String>()
        };
        if query.contains_key("list-type") {
            let items = each(|key, size| {
                format!("<Contents><Key>{key}</Key><Size>{size}</Size></Contents>")
            });
            format!(
                "<ListBucketResult>{items}<NextContinuationToken>{next}</NextContinuationToken></ListBucketResult>"
            )
        } else if query.contains_key("comp") {
            let items = each(|key, size| {
                format!(
                    "<Blob><Name>{key}</Name><Properties><Content-Length>{size}</Content-Length></Properties></Blob>"
                )
            });
            format!(
                "\u{feff}<EnumerationResults><Blobs>{items}</Blobs><NextMarker>{next}</NextMarker></EnumerationResults>"
            )
        } else {
            let items =
                page.iter().map(|(key, size)| json!({"name": key, "size": size.to_string()}));
            json!({"items": items.collect::<Vec<_>>(), "nextPageToken": next}).to_string()
        }
    }
}

#[test]
fn every_store_gives_what_the_folder_gives_despite_passing_faults() {
    let folder = workplace();
    let expected = answer(&folder, "rankwise analyze job --json");
    shell(
        &folder,
        "cp -r job job-2; tar cf a.tar job; tar czf a.tgz job; python3 -m zipfile -c a.zip job",
    );
    let of_each_store = SCHEMES.map(|scheme| (Fault::None, format!("{scheme}://bucket/job")));
    let others = [
        (Fault::Busy, "s3://bucket/job/"),
        (Fault::Drops, "gs://bucket/job"),
        (Fault::None, "az://bucket/a.zip"),
        (Fault::None, "s3://bucket/a.tgz"),
        (Fault::IgnoresRanges, "gs://bucket/a.tar"),
    ];
    let cases =
        of_each_store.into_iter().chain(others.map(|(fault, path)| (fault, path.to_owned())));
    thread::scope(|scope| {
        for (fault, address) in cases {
            let (store, expected) = (Store::start(&folder, fault), &expected);
            scope.spawn(move || {
                let ended = store.run(&format!("analyze {address} --json"));
                assert_eq!(ended.status, 0, "{address}: {}", ended.err);
                assert!(without_paths(&ended.out) == *expected, "{address}");
                let requests = store.requests.lock().unwrap();
                assert!(requests.iter().all(|head| head.contains("\nauthorization: ")));
            });
        }
    });
}

#[test]
fn lasting_faults_are_named() {
    let folder = workplace();
    for scheme in SCHEMES {
        let store = Store::start(&folder, Fault::RefusesLogin);
        let refused = store.run(&format!("analyze {scheme}://bucket/job"));
        let start = format!(
            "error: {scheme}://bucket/job: access is refused with 403 Forbidden (BadKey: No.); check "
        );
        assert!(refused.status == 1 && refused.err.starts_with(&start), "{}", refused.err);
        assert_eq!(store.requests.lock().unwrap().len(), 2, "a refusal is not tried again");
    }
    for (fault, address, message) in [
        (Fault::None, "s3://bucket/jo", "there is no such object or folder"),
        (Fault::None, "s3://me@elsewhere/job", "expected s3://BUCKET/PATH"),
        (Fault::Changes, "s3://bucket/job", "changed while it was being read"),
    ] {
        let ended = Store::start(&folder, fault).run(&format!("analyze {address}"));
        assert!(ended.status == 1 && ended.err.contains(message), "{address}: {}", ended.err);
    }
}

#[test]
fn a_store_that_never_answers_is_given_up() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(drop));
    let ended = Store { endpoint, requests: Arc::default() }.run("analyze s3://bucket/job");
    assert!(ended.status == 1 && ended.err.contains("gave up after 6 attempts"), "{}", ended.err);
}

#[test]
fn amazons_certificates_are_for_s3_alone() {
    let store = Store::start(&workplace(), Fault::None);
    for scheme in SCHEMES {
        let arguments = format!("analyze {scheme}://bucket/job");
        let ended = store.run_with(&arguments, &[("AWS_CA_BUNDLE", "/nowhere.pem")]);
        let expected = (i32::from(scheme == "s3"), scheme == "s3");
        assert_eq!((ended.status, ended.err.contains("/nowhere.pem")), expected, "{}", ended.err);
    }
}

#[test]
fn a_profile_gives_the_endpoint_the_region_and_the_keys() {
    let folder = workplace();
    let store = Store::start(&folder, Fault::None);
    let [config, keys] = ["config", "keys"].map(|it| format!("{}/{it}", folder.path().display()));
    let ours = format!("[profile ours]\r\nregion = here-1\r\nendpoint_url={}\r\n", store.endpoint);
    fs::write(&config, format!("[default]\r\nregion = other-1\r\n{ours}")).unwrap();
    fs::write(&keys, "\u{feff}[ours]\naws_access_key_id = me\naws_secret_access_key = a=").unwrap();
    let environment = [
        ("AWS_ENDPOINT_URL", ""),
        ("AWS_ACCESS_KEY_ID", ""),
        ("AWS_PROFILE", "ours"),
        ("AWS_CONFIG_FILE", &config),
        ("AWS_SHARED_CREDENTIALS_FILE", &keys),
        // If the profile were ignored, the request would still go nowhere else.
        ("HTTPS_PROXY", &store.endpoint),
        ("NO_PROXY", "127.0.0.1"),
    ];
    let ended = store.run_with("analyze s3://bucket/job", &environment);
    assert_eq!(ended.status, 0, "{}", ended.err);
    let request = &store.requests.lock().unwrap()[0];
    assert!(request.contains("Credential=me/") && request.contains("/here-1/s3/"), "{request}");
}
