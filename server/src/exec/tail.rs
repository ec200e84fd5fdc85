//! Keeps the end of a command's output, in bounded memory.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::report::MAX_OUTPUT_BYTES;

const ELLIPSIS: &str = "…";
const MAX_KEPT_BYTES: usize = MAX_OUTPUT_BYTES - ELLIPSIS.len();
const READ_SIZE: usize = 16 * 1024;

#[derive(Default)]
pub struct Tail {
    bytes: Vec<u8>,
}

impl Tail {
    /// Reads `source` to its end, and calls `show` after each read. Cancelling the future loses no
    /// output.
    pub async fn follow(&mut self, source: &mut (impl AsyncRead + Unpin), show: impl Fn(String)) {
        let mut chunk = vec![0; READ_SIZE];
        while let Ok(count @ 1..) = source.read(&mut chunk).await {
            self.bytes.extend_from_slice(&chunk[..count]);
            // Keep more than `text` returns, so that a character split here is never shown.
            self.bytes.drain(..self.bytes.len().saturating_sub(2 * MAX_OUTPUT_BYTES));
            show(self.text());
        }
    }

    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        match text.len() > MAX_OUTPUT_BYTES {
            true => format!(
                "{ELLIPSIS}{}",
                &text[text.ceil_char_boundary(text.len() - MAX_KEPT_BYTES)..]
            ),
            false => text.into_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn long_output_keeps_its_end_and_is_cut_between_characters() {
        let mut tail = Tail::default();
        tail.follow(&mut ("订单".repeat(500_000) + "end").as_bytes(), drop).await;
        assert!(tail.bytes.capacity() < 100_000);
        let text = tail.text();
        assert!(text.len() <= MAX_OUTPUT_BYTES && !text.contains('\u{fffd}'), "{text}");
        assert!(text.starts_with('…') && text.ends_with("订单end"), "{text}");
    }

    #[tokio::test]
    async fn bytes_that_are_not_text_stay_within_the_limit() {
        let mut tail = Tail::default();
        tail.follow(&mut &[0xff; MAX_OUTPUT_BYTES][..], drop).await;
        assert!((1..=MAX_OUTPUT_BYTES).contains(&tail.text().len()));
    }
}
