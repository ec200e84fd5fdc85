//! The end of a command's output, in bounded memory.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::report::OUTPUT_LIMIT;

const CUT_MARK: &str = "…";
const KEPT: usize = OUTPUT_LIMIT - CUT_MARK.len();
const READ_SIZE: usize = 16 * 1024;

#[derive(Default)]
pub struct Tail {
    bytes: Vec<u8>,
}

impl Tail {
    /// Reads to the end, and shows its text as it grows. Nothing is lost if the future is dropped.
    pub async fn follow(&mut self, source: &mut (impl AsyncRead + Unpin), show: impl Fn(String)) {
        let mut chunk = vec![0; READ_SIZE];
        while let Ok(count @ 1..) = source.read(&mut chunk).await {
            self.bytes.extend_from_slice(&chunk[..count]);
            // More than `text` keeps, so that a character cut in two here is dropped there.
            self.bytes.drain(..self.bytes.len().saturating_sub(2 * OUTPUT_LIMIT));
            show(self.text());
        }
    }

    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        match text.len() > OUTPUT_LIMIT {
            true => format!("{CUT_MARK}{}", &text[text.ceil_char_boundary(text.len() - KEPT)..]),
            false => text.into_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_is_cut_to_its_end_between_characters() {
        let mut tail = Tail::default();
        tail.follow(&mut ("订单".repeat(500_000) + "end").as_bytes(), drop).await;
        assert!(tail.bytes.capacity() < 100_000);
        let text = tail.text();
        assert!(text.len() <= OUTPUT_LIMIT && !text.contains('\u{fffd}'), "{text}");
        assert!(text.starts_with('…') && text.ends_with("订单end"), "{text}");
    }

    #[tokio::test]
    async fn bytes_that_are_not_text_stay_within_the_limit() {
        let mut tail = Tail::default();
        tail.follow(&mut &[0xff; OUTPUT_LIMIT][..], drop).await;
        assert!((1..=OUTPUT_LIMIT).contains(&tail.text().len()));
    }
}
