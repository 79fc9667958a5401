//! The examples and links in the README and the manual.

use std::fs;
use std::path::{Path, PathBuf};

use crate::command::{REPOSITORY, output};

/// Each page's path and text.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(REPOSITORY);
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let pages = pages.chain(["README.md", "examples/README.md"].map(|name| root.join(name)));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn all_text() -> String {
    pages().into_iter().map(|(_, text)| text).collect()
}

/// Whether `shown` is `printed`, but for lines that an ellipsis on a line of its own stands for.
fn is_excerpt(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["…", rest @ ..] => (1..=printed.len()).any(|cut| is_excerpt(rest, &printed[cut..])),
        [line, rest @ ..] => printed.first() == Some(line) && is_excerpt(rest, &printed[1..]),
    }
}

#[test]
fn examples_print_what_they_show() {
    let text = all_text();
    let examples: Vec<&str> = text.split("```console\n$ rankwise ").skip(1).collect();
    assert!(examples.len() >= 12);
    for example in examples {
        let (arguments, shown) = example.split("```").next().unwrap().split_once('\n').unwrap();
        let printed = output(arguments);
        let [shown, lines] = [shown, &printed].map(|text| text.lines().collect::<Vec<_>>());
        assert!(is_excerpt(&shown, &lines), "rankwise {arguments} now prints:\n{printed}");
    }
}

#[test]
fn commands_that_read_the_example_jobs_succeed() {
    let text = all_text();
    let lines = text.lines().filter_map(|line| line.trim().strip_prefix("rankwise "));
    let commands = lines.map(|line| line.split(" #").next().unwrap()).filter(|line| {
        let writes_a_file =
            ["--html", "--perfetto", "--save", ">"].iter().any(|flag| line.contains(flag));
        let runs_on = line.starts_with("view") || line.starts_with("record");
        line.contains("examples/") && !runs_on && !writes_a_file
    });
    assert!(commands.map(output).count() >= 6);
}

/// That covers those which need PyTorch or a cluster to run.
#[cfg(target_os = "linux")]
#[test]
fn the_guides_commands_have_valid_flags_and_scripts() {
    let guide = fs::read_to_string(Path::new(REPOSITORY).join("docs/guide.md")).unwrap();
    let blocks = guide.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let mut checked = 0;
    for line in blocks.flat_map(str::lines) {
        let words = || line.split_whitespace().take_while(|&word| word != "#");
        for file in words().filter(|word| word.starts_with("examples/")) {
            assert!(Path::new(REPOSITORY).join(file).exists(), "{line}");
        }
        if words().any(|word| word == "rankwise") {
            let command = words().skip_while(|&word| word != "rankwise");
            rankwise::command().try_get_matches_from(command).expect(line);
            checked += 1;
        }
    }
    assert!(checked >= 6);
}

/// The name by which GitHub links to a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect()
}

#[test]
fn links_lead_to_files_and_headings() {
    for (page, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            let is_found = target.exists() && (heading.is_empty() || has_heading());
            assert!(is_found, "{} links to {link}", page.display());
        }
    }
}

#[test]
fn completions_know_the_subcommands() {
    assert!(output("completions bash").contains("--without-stragglers"));
}
