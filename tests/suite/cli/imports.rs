//! `taskbell import`.

mod crontab;
mod elasticjob;
mod ids;
mod quartz;
mod xxl_job;

use serde_json::Value;

use crate::support::rig::Rig;

impl Rig {
    async fn imported(&self, columns: &str) -> Vec<String> {
        self.sql(&format!("SELECT id, {columns} FROM Task ORDER BY id")).await
    }

    /// Returns everything that an import may write.
    async fn imported_state(&self) -> [Vec<String>; 3] {
        let columns = "type, status, cronString, options, declaration, nextTriggerTime";
        let memos = self.sql("SELECT name FROM TaskMemo WHERE name LIKE 'import%' ORDER BY name");
        [self.imported(columns).await, self.audit().await, memos.await]
    }
}

/// Returns two fields of each item in a list from the `--json` report.
fn pairs(list: &Value, [first, second]: [&str; 2]) -> Vec<String> {
    let text = |item: &Value, field: &str| item[field].as_str().unwrap().to_owned();
    let pair = |item| format!("{}: {}", text(item, first), text(item, second));
    list.as_array().unwrap().iter().map(pair).collect()
}
