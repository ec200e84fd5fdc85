//! `scripts/chaos --without` edits a copy of the source, so its edits must keep up with the source.

use std::path::Path;

#[test]
fn each_guard_can_still_be_taken_out() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for line in include_str!("../src/chaos/guards.tsv").lines() {
        let [guard, file, old, _new] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!(
                "{line:?} is not a guard, a file, a text and its replacement, with tabs between"
            );
        };
        let found = std::fs::read_to_string(root.join(file)).unwrap().matches(old).count();
        assert_eq!(found, 1, "{file} must hold {old:?} once; mend {guard} in guards.tsv");
    }
}
