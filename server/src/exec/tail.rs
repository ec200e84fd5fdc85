//! Reads a command's output as text, and keeps its end, which says why the command failed.

use encoding_rs::{Decoder, UTF_8};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::report::MAX_OUTPUT_BYTES;

const READ_SIZE: usize = 16 * 1024;
const MAX_QUOTED_LINE: usize = 300;

pub struct Tail {
    decoder: Decoder,
    text: String,
}

impl Tail {
    pub fn new() -> Self {
        Self { decoder: UTF_8.new_decoder_without_bom_handling(), text: String::new() }
    }

    /// Reads `source` to its end, and calls `write` with the text of each read. Cancelling the future
    /// loses no output.
    pub async fn follow(&mut self, source: &mut (impl AsyncRead + Unpin), write: impl Fn(&str)) {
        let mut bytes = vec![0; READ_SIZE];
        while let Ok(count @ 1..) = source.read(&mut bytes).await {
            self.push(&bytes[..count], &write);
        }
    }

    /// Calls `write` with the text of these bytes.
    pub fn push(&mut self, bytes: &[u8], write: impl Fn(&str)) {
        let known = self.text.len();
        self.text.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = self.decoder.decode_to_string(bytes, &mut self.text, false);
        write(&self.text[known..]);
        self.text.drain(
            ..self.text.ceil_char_boundary(self.text.len().saturating_sub(MAX_OUTPUT_BYTES)),
        );
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

/// Adds the last line of `output` to the cause of a failure.
pub fn with_last_line(cause: String, output: &str) -> String {
    match output.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty()) {
        Some(line) => format!("{cause}: {line:.MAX_QUOTED_LINE$}"),
        None => cause,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test]
    async fn all_output_is_passed_on_with_no_character_split_and_only_its_end_is_kept() {
        let text = "订单".repeat(100_000) + "end";
        let (mut tail, written) = (Tail::new(), RefCell::new(String::new()));
        let bytes = [b"\xff", text.as_bytes()].concat();
        tail.follow(&mut &bytes[..], |text| written.borrow_mut().push_str(text)).await;
        assert!(*written.borrow() == format!("\u{fffd}{text}"));
        assert!(tail.text.capacity() < 200_000);
        assert!(tail.text.len() <= MAX_OUTPUT_BYTES && tail.text.ends_with("订单end"));
    }
}
