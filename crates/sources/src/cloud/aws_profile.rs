//! The current profile in the files of Amazon's tools.

use std::{env, fs};

use super::variable;

/// One profile's section of a file, which is empty if either is missing.
pub(super) struct Profile(Vec<(String, String)>);

impl Profile {
    pub(super) fn credentials() -> Self {
        Self::read("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")
    }

    pub(super) fn config() -> Self {
        Self::read("AWS_CONFIG_FILE", ".aws/config")
    }

    fn read(path_variable: &str, in_home: &str) -> Self {
        let given = variable(&[path_variable]).map(Into::into);
        let path = given.or_else(|| Some(env::home_dir()?.join(in_home)));
        let file = path.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        Self::parse(&file, &variable(&["AWS_PROFILE"]).unwrap_or("default".to_owned()))
    }

    pub(super) fn parse(file: &str, name: &str) -> Self {
        let headings = [format!("[{name}]"), format!("[profile {name}]")];
        let lines = file.trim_start_matches('\u{feff}').lines().map(str::trim);
        let section = lines.skip_while(|line| headings.iter().all(|it| it != line)).skip(1);
        let pairs =
            section.take_while(|line| !line.starts_with('[')).filter_map(|it| it.split_once('='));
        Self(pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<String> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
    }
}
