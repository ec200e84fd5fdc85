//! Tests of what the history and `TaskLog` get of a log.

use super::*;

const AT: Timestamp = Timestamp::UNIX_EPOCH;

#[test]
fn each_line_has_its_time_and_the_output_follows() {
    let buffer = OutputBuffer::default();
    buffer.set_output("3 rows");
    buffer.log(AT, "one\r\ntwo\n");
    let expected = "1970-01-01T00:00:00.000Z one\n1970-01-01T00:00:00.000Z two\n3 rows";
    assert_eq!(buffer.snapshot().output.unwrap(), expected);
}

#[test]
fn a_flood_keeps_its_last_whole_lines() {
    let buffer = OutputBuffer::default();
    (0..10_000).for_each(|number| buffer.log(AT, &format!("订单 {number}")));
    buffer.log(AT, &"长".repeat(1_000_000));
    let output = buffer.snapshot().output.unwrap();
    assert!((4000..=OUTPUT_CHARS).contains(&output.chars().count()), "{output}");
    assert!(output.starts_with("…\n1970-") && output.ends_with("长…\n"), "{output}");
    assert!(output.contains("Z 订单 9999\n"), "{output}");
}

#[test]
fn only_a_log_that_does_not_fit_the_history_is_stored_and_then_whole() {
    for (chars, is_stored) in [(OUTPUT_CHARS - 1, false), (OUTPUT_CHARS, true)] {
        let buffer = OutputBuffer::default();
        buffer.write(&"长".repeat(chars));
        buffer.set_output("!");
        assert_eq!(buffer.end(), is_stored);
        let stored = buffer.next_write(1, usize::MAX).map(|write| (write.is_last, write.chunks));
        let whole = Chunk { start: 0, text: "长".repeat(chars) + "!" };
        assert_eq!(stored, is_stored.then_some((true, vec![whole])));
    }
}

#[test]
fn a_log_that_was_taken_over_is_written_once_its_stored_end_is_known() {
    let stored = LogEnd { position: 9000, takeovers: 2 };
    for (stored, takeovers, expected) in
        [(Some(stored), 3, vec![(9000, "new\n")]), (None, 1, vec![(0, "old\n"), (4, "new\n")])]
    {
        let buffer = OutputBuffer::default();
        buffer.continue_without_stored_end("old\n");
        buffer.write("new\n");
        assert!(buffer.end() && buffer.next_write(1, usize::MAX).is_none());
        assert!(buffer.snapshot().output.unwrap().ends_with("old\nnew\n"));
        buffer.set_stored_end(stored);
        let write = buffer.next_write(1, usize::MAX).unwrap();
        let chunks = Vec::from_iter(write.chunks.iter().map(|chunk| (chunk.start, &*chunk.text)));
        assert_eq!((write.takeovers, write.is_last, chunks), (takeovers, true, expected));
    }
}

#[test]
fn only_a_change_is_sent() {
    let buffer = OutputBuffer::default();
    assert_eq!(buffer.unsent_since(), None);
    buffer.set_progress(1, u64::MAX);
    assert!(buffer.unsent_since().is_some());
    assert_eq!(buffer.take_unsent().progress, Some((1, i64::MAX as u64)));
    buffer.set_progress(1, u64::MAX);
    assert_eq!(buffer.unsent_since(), None);
}
