//! Deploys, with a program that is really built twice and run as separate processes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, thread};

use idem_core::Idem;
use support::{File, assert_says};

static OLD: LazyLock<PathBuf> = LazyLock::new(|| build("shop", "old"));
static NEW: LazyLock<PathBuf> = LazyLock::new(|| build("shop", "new"));

/// Builds `program.rs` as the crate `name`, with `cfg` set. The builds share their dependencies.
fn build(name: &str, cfg: &str) -> PathBuf {
    let (root, shared) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let package = shared.join(format!("{name}-{cfg}"));
    let manifest = format!(
        r#"
        workspace = {{}}
        package = {{ name = "{name}-{cfg}", edition = "2024" }}
        bin = [{{ name = "{name}", path = {program:?} }}]
        profile.dev.debug = false
        lints.rust = {{ unexpected_cfgs = "allow", unsafe_code = "forbid" }}
        [dependencies]
        idem-core = {{ path = {core:?}, features = {features} }}
        rusqlite = "*"
        serde = {{ version = "1", features = ["derive"] }}
        serde_json = "1"
        "#,
        program = root.join("tests/deploys/program.rs").display().to_string(),
        core = root.join("idem-core").display().to_string(),
        features = if cfg!(feature = "postgres") { r#"["postgres", "redis"]"# } else { "[]" },
    );
    fs::create_dir_all(&package).unwrap();
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::copy(root.join("Cargo.lock"), package.join("Cargo.lock")).unwrap();
    let program = package.join(name);
    let built = Command::new(env!("CARGO"))
        .args(["rustc", "--offline", "--quiet", "--", "--cfg", cfg])
        .arg(format!("--emit=link={}", program.display()))
        // `scripts/check-users` builds most of the same dependencies there.
        .env("CARGO_TARGET_DIR", shared.with_file_name("users"))
        .current_dir(&package)
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    program
}

fn run(build: &Path, url: &str, case: &str, n: u32) -> String {
    let output = Command::new(build).args([url, case, &n.to_string()]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn assert_is_refused(url: &str, case: &str, fix: &str) {
    assert_eq!(run(&OLD, url, case, 1), "ran", "{case}");
    for n in [1, 2] {
        let refusal = run(&NEW, url, case, n);
        assert!(refusal.starts_with("Changed: "), "{case}: {refusal}");
        assert_says(&refusal, fix);
    }
    assert_eq!([1, 2].map(|n| run(&OLD, url, case, n)), ["replayed", "ran"], "{case}");
}

/// The old build, the new one beside it, and a rollback.
fn assert_runs_once(url: &str, case: &str) {
    let calls =
        [(&OLD, 1), (&NEW, 2), (&NEW, 1), (&NEW, 2), (&OLD, 3), (&NEW, 3), (&NEW, 4), (&OLD, 4)];
    let expected = ["ran", "ran", "replayed", "replayed", "ran", "replayed", "ran", "replayed"];
    assert_eq!(calls.map(|(build, n)| run(build, url, case, n)), expected, "{case}");
}

#[test]
fn a_deploy_that_changes_keys_is_refused_with_its_fix() {
    let cases = [
        (
            "renamed_function",
            r#"`ship(parcel)`, and this build has `send(parcel)`. If this is a rename, keep the old keys with `name = "ship"`"#,
        ),
        ("renamed_field", "`key = fields(order = order_id)`"),
        ("added_field", "`was(key = fields(id))`"),
        ("removed_field", "`was(key = fields(tenant = .., id))`"),
        ("number_to_text", "`id: a number`, and this build has `d(id)` with `id: text`"),
        ("transparent_number_to_text", "`was(key = fields(id = ..))`"),
        ("added_member", "`lines[]: {sku, count, gift}`"),
        ("renamed_member", "`order: {id}`"),
        ("renamed_optional_member", "`order: {id, voucher}`"),
        ("respelled_variant", "`plan: the variant pro_plus`"),
        ("renamed_twin", r#"`name = "w"`"#),
        ("keyed_option", "`was(key = fields(id))`"),
        ("reshaped_variant", "`by(Card): {id}`"),
        ("respelled_tag", "`pay: the variant card`"),
        ("in_transaction", "`key = fields(row = line)`"),
        ("was_removed", "`was(key = fields(id))`"),
    ];
    let file = File::new();
    for (case, fix) in cases {
        assert_is_refused(&file.url, case, fix);
    }
}

#[test]
fn a_deploy_that_keeps_its_keys_or_says_the_old_ones_refuses_nothing() {
    let file = File::new();
    let kept = [
        "wider_and_reordered",
        "optional_member_and_field",
        "pinned",
        "neighbour",
        "varying",
        "untagged_structs",
        "generic",
    ];
    for case in
        kept.into_iter().chain(["was_function", "was_field", "was_number", "was_in_transaction"])
    {
        assert_runs_once(&file.url, case);
    }
    assert_eq!(run(&NEW, &file.url, "check", 0), "replayed");
}

#[test]
fn old_and_new_builds_that_race_run_each_effect_once() {
    let file = File::new();
    for n in 0..20 {
        let mut outcomes = thread::scope(|scope| {
            let url = &file.url;
            let calls = [&NEW, &OLD, &NEW]
                .map(|build| scope.spawn(move || run(build, url, "was_field", n)));
            calls.map(|call| call.join().unwrap())
        });
        outcomes.sort();
        assert_eq!(outcomes, ["ran", "replayed", "replayed"]);
    }
}

#[test]
fn a_shape_stops_refusing_once_it_is_retired_or_its_records_have_expired() {
    let file = File::new();
    assert_eq!([&OLD, &NEW].map(|build| run(build, &file.url, "expired", 1)), ["ran", "ran"]);

    assert_eq!(run(&OLD, &file.url, "was_removed", 1), "ran");
    let refusal = run(&NEW, &file.url, "was_removed", 1);
    let retired = Idem::open(&file.url).unwrap().retire(refusal.rsplit(' ').next().unwrap());
    assert_eq!(retired.unwrap().unwrap().fields(), ["id"]);
    assert_eq!([1, 2].map(|n| run(&NEW, &file.url, "was_removed", n)), ["replayed", "ran"]);
}

#[test]
fn another_service_on_the_store_is_not_refused() {
    let (file, other) = (File::new(), build("warehouse", "new"));
    for case in ["renamed_function", "renamed_field", "number_to_text"] {
        let calls = [&*OLD, &other, &OLD, &other].map(|build| run(build, &file.url, case, 1));
        assert_eq!(calls, ["ran", "ran", "replayed", "replayed"], "{case}");
    }
}

#[test]
fn one_call_checks_every_effect_of_a_build_and_writes_nothing() {
    let file = File::new();
    for case in ["renamed_function", "added_field", "number_to_text", "pinned", "was_field"] {
        run(&OLD, &file.url, case, 1);
    }
    let before = file.open().effects().unwrap();
    let faults = run(&NEW, &file.url, "check", 0);
    let named: Vec<_> = faults.lines().map(|line| line.split('`').nth(1).unwrap()).collect();
    assert_eq!(named, ["b", "d", "send"]);
    assert_eq!(run(&OLD, &file.url, "check", 0), "replayed");
    assert_eq!(file.open().effects().unwrap(), before);
}

#[cfg(all(feature = "postgres", feature = "redis"))]
#[test]
fn the_catalogue_works_on_every_server() {
    for server in ["POSTGRES", "PGBOUNCER", "REDIS", "REDIS_CLUSTER"] {
        let url = support::fresh_store(server);
        assert_is_refused(&url, "renamed_function", "`name = \"ship\"`");
        assert_runs_once(&url, "was_field");
    }
}
