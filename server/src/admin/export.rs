//! Reads an app's definitions in the form that `apply` takes.

use taskbell_backends::store::admin::StateFilter;
use taskbell_core::control::Control;
use taskbell_core::control::limit::Limit;
use taskbell_core::limits::TASKS_AT_ONCE;
use taskbell_core::name::Name;
use taskbell_core::schedule::calendar::Calendar;
use taskbell_core::task::definition::Definition;

use super::{ApiError, AppHandle, Result, TaskQuery};

pub struct Export {
    pub tasks: Vec<(String, Definition)>,
    pub calendars: Vec<(Name, Calendar)>,
    pub limits: Vec<(Name, Limit)>,
}

impl AppHandle {
    /// Without a state, it leaves out the tasks that have ended: applied elsewhere, they would run.
    pub async fn export(&self, query: &TaskQuery) -> Result<Export> {
        let mut filter = query.filter()?;
        let store = self.store().await?;
        filter.state.get_or_insert(StateFilter::Unfinished);
        let rows = store.admin().search_tasks(&filter, None, TASKS_AT_ONCE + 1).await?.items;
        if rows.len() > TASKS_AT_ONCE {
            let cause = format!(
                "over {TASKS_AT_ONCE} match, which is more than a file holds; export them in parts, by type, kind or a part of the id"
            );
            return Err(ApiError::invalid("tasks", cause));
        }
        rows.iter().try_for_each(|task| self.check_can_export(task))?;
        let limits =
            store.controls().load().await?.0.into_iter().filter_map(|control| match control {
                Control::Limit { task_type, limit } => Some((task_type, limit)),
                _ => None,
            });
        Ok(Export {
            tasks: rows
                .iter()
                .map(|row| (row.id.clone(), Definition::of(row, store.column_zone())))
                .collect(),
            calendars: self.calendars().await?,
            limits: limits.collect(),
        })
    }
}
