//! Splits a long reply into pages that fit a message.

/// A page ends with the entry that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;
/// About the size of an entry without its texts.
const ENTRY_BYTES: usize = 64;

/// Returns the entries of the page that starts at `from`, and where the next page starts. `entry`
/// also returns the size of its texts.
pub fn paged<'a, T, E>(
    items: &'a [T],
    from: usize,
    entry: impl Fn(&'a T) -> (E, usize),
) -> (Vec<E>, Option<usize>) {
    let mut entries = Vec::new();
    let mut page_bytes = 0;
    for (index, item) in items.iter().enumerate().skip(from) {
        if page_bytes > PAGE_BYTES {
            return (entries, Some(index));
        }
        let (entry, bytes) = entry(item);
        page_bytes += ENTRY_BYTES + bytes;
        entries.push(entry);
    }
    (entries, None)
}
