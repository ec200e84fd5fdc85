//! Reads a job's log from the pages that its executor returns.

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPage {
    to_line_num: u32,
    log_content: Option<String>,
}

#[derive(Debug, Default)]
pub struct LogReader {
    lines_read: u32,
}

impl LogReader {
    /// Lines count from 1.
    pub fn next_line(&self) -> u32 {
        self.lines_read.saturating_add(1)
    }

    /// Returns the text of the page that starts at `next_line`, if it has any lines.
    pub fn read(&mut self, page: LogPage) -> Option<String> {
        let content = page.log_content.unwrap_or_default();
        // For a log that does not exist yet, executors return a remark with no line break.
        if page.to_line_num <= self.lines_read || !content.contains('\n') {
            return None;
        }
        self.lines_read = page.to_line_num;
        // Java executors format their own lines as HTML.
        Some(content.replace("<br>", "\n"))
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
        let mut log = LogReader::default();
        assert_eq!(log.read(page(0, "readLog fail, logFile not exists")), None);
        assert_eq!(log.read(page(1, "No such logid logs.")), None);
        assert_eq!(log.read(page(2, "one<br>more\ntwo\n")).unwrap(), "one\nmore\ntwo\n");
        // XXL-JOB 2.2 returns the number of the last line, 3.3 zero, and pyxxl the requested line.
        assert!([2, 0, 3].iter().all(|&line| log.read(page(line, "")).is_none()));
        assert_eq!(log.next_line(), 3);
    }
}
