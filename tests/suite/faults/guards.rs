//! `scripts/chaos --without` patches a copy of the source. This checks that its patches still
//! apply.

use std::path::Path;

#[test]
fn each_guards_patch_still_applies() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for line in include_str!("../../src/chaos/guards.tsv").lines() {
        let [guard, file, old, new] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!(
                "{line:?} is not a guard, a file, a text and its replacement, with tabs between"
            );
        };
        let source = std::fs::read_to_string(root.join(file)).unwrap();
        let found = source.matches(old).count();
        assert_eq!(found, 1, "{file} must hold {old:?} once; update {guard} in guards.tsv");
        // Building each patched copy would take minutes, so only check that the file still mentions
        // each type that the patch uses.
        for name in type_names(new) {
            assert!(
                type_names(&source).any(|found| found == name),
                "{file} does not know {name}; update {guard} in guards.tsv"
            );
        }
    }
}

fn type_names(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric()).filter(|word| word.starts_with(char::is_uppercase))
}
