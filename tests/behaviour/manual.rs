//! The manual's links work both in the repository and in rustdoc. `idem-core/src/manual.rs` says how.

use std::fs;
use std::path::Path;

#[test]
fn each_link_to_a_page_is_defined_for_the_repository_and_for_rustdoc() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("idem-core/docs")).unwrap().map(|page| page.unwrap().path());
    let list = include_str!("../../idem-core/src/manual.rs").rsplit_once("pages! {").unwrap().1;
    let entry =
        |page: &str| list.split(',').find(|entry| entry.split_whitespace().next() == Some(page));
    for file in pages.chain([root.join("README.md")]) {
        let (text, name) = (fs::read_to_string(&file).unwrap(), file.file_stem().unwrap());
        let name = name.to_str().unwrap();
        assert!(name == "README" || entry(name).is_some(), "list {name} in manual.rs");
        let prose: String = text.split("```").step_by(2).collect();
        for (target, _) in prose.split("](").skip(1).filter_map(|rest| rest.split_once(')')) {
            assert!(!target.contains(".md"), "{name}: link to {target} by reference");
        }
        let prose: String = prose.split('`').step_by(2).collect();
        for (label, _) in prose.split("][").skip(1).filter_map(|rest| rest.split_once(']')) {
            let (page, section) = label.split_at(label.find('#').unwrap_or(label.len()));
            let folder = if name == "README" { "idem-core/docs/" } else { "" };
            let definition = format!("[{label}]: {folder}{page}.md{section}\n");
            assert!(text.contains(&definition), "{name} must end with {definition}");
            let is_listed =
                |entry: &str| section.is_empty() || entry.contains(&format!("{section:?}"));
            assert!(entry(page).is_some_and(is_listed), "{name}: list {label} in manual.rs");
        }
    }
}
