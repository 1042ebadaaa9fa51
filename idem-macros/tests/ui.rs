//! Each mistake gives one compile error, on the user's own token, that names the fix.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
