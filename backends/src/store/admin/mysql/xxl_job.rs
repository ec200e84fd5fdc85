//! Reads the jobs in XXL-JOB's own database.

use std::collections::HashMap;

use crate::store::Result;
use crate::store::admin::AdminStore;

/// The contents of `xxl_job_info`.
#[derive(Clone, Debug, Default)]
pub struct XxlJobs {
    /// The names of all its columns, in lower case.
    pub columns: Vec<String>,
    /// Each row's values by column name, plus its group's `app_name` and `address_type`. NULL is
    /// read as an empty string.
    pub rows: Vec<HashMap<String, String>>,
}

impl AdminStore {
    /// Reads the `wanted` columns of every job. Call it on an `unchecked` MySQL store. It needs
    /// SELECT on two tables, and writes nothing.
    pub async fn xxl_jobs(&self, wanted: &[&'static str]) -> Result<XxlJobs> {
        self.db
            .with_connection(async |db| {
                let mut described = db.script("SHOW COLUMNS FROM xxl_job_info").await?;
                let columns = described.iter_mut().map(|row| Ok(row.text()?.to_lowercase()));
                let columns = columns.collect::<Result<Vec<_>>>()?;

                // The columns differ between XXL-JOB releases.
                let present =
                    wanted.iter().copied().filter(|name| columns.iter().any(|it| it == name));
                let read: Vec<_> = present
                    .map(|name| ("j", name))
                    .chain([("g", "app_name"), ("g", "address_type")])
                    .collect();
                let list: Vec<_> =
                    read.iter().map(|(table, name)| format!("{table}.{name}")).collect();
                let sql = format!(
                    "SELECT {} FROM xxl_job_info j LEFT JOIN xxl_job_group g ON g.id = \
                     j.job_group ORDER BY j.id",
                    list.join(", ")
                );
                let mut rows = Vec::new();
                for mut found in db.script(sql).await? {
                    let cells = read.iter().map(|(_, name)| Ok((name.to_string(), found.text()?)));
                    rows.push(cells.collect::<Result<_>>()?);
                }
                Ok(XxlJobs { columns, rows })
            })
            .await
    }
}
