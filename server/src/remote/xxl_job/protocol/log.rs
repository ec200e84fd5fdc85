//! Collects the end of a job's log from the pages that its executor returns.

use serde::Deserialize;
use taskbell_core::limits::{OUTPUT_CHARS, tail};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPage {
    to_line_num: u32,
    log_content: Option<String>,
}

#[derive(Debug, Default)]
pub struct LogTail {
    lines_read: u32,
    text: String,
}

impl LogTail {
    /// Lines count from 1.
    pub fn next_line(&self) -> u32 {
        self.lines_read.saturating_add(1)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Appends the page that starts at `next_line`, and returns whether it had any lines.
    pub fn add(&mut self, page: LogPage) -> bool {
        let content = page.log_content.unwrap_or_default();
        // For a log that does not exist yet, executors return a remark with no line break.
        let has_lines = page.to_line_num > self.lines_read && content.contains('\n');
        if has_lines {
            self.lines_read = page.to_line_num;
            // Java executors format their own lines as HTML.
            self.note(&content.replace("<br>", "\n"));
        }
        has_lines
    }

    /// Adds text that is not in the executor's file.
    pub fn note(&mut self, text: &str) {
        self.text.extend(text.lines().flat_map(|line| [line, "\n"]));
        self.text = tail(&self.text, OUTPUT_CHARS).to_owned();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(to_line_num: u32, content: &str) -> LogPage {
        LogPage { to_line_num, log_content: Some(content.into()) }
    }

    #[test]
    fn a_page_with_no_lines_skips_none() {
        let mut tail = LogTail::default();
        assert!(!tail.add(page(0, "readLog fail, logFile not exists")));
        assert!(!tail.add(page(1, "No such logid logs.")));
        assert!(tail.add(page(2, "one<br>more\r\ntwo\n")));
        // XXL-JOB 2.2 returns the number of the last line, 3.3 zero, and pyxxl the requested line.
        assert!([2, 0, 3].iter().all(|&line| !tail.add(page(line, ""))));
        assert_eq!((tail.next_line(), tail.text()), (3, "one\nmore\ntwo\n"));
    }

    #[test]
    fn only_the_end_is_kept() {
        let mut tail = LogTail::default();
        tail.add(page(9000, &"订单\n".repeat(9000)));
        tail.note("done");
        assert!(tail.text().ends_with("订单\ndone\n"));
        assert_eq!(tail.text().chars().count(), OUTPUT_CHARS);
    }
}
