//! Converts the user's foreign keys to `Task.id`. Both ends of a key must have the same collation,
//! and neither can change while the key exists, so the key is dropped and added again. In between,
//! `TaskSetting` holds the statement that restores it, in case this migrator is killed and another
//! has to finish. It also finds the keys that would make the ALTER of `Task` fail.

use super::{layout, quote};
use crate::catalog::TASK;
use crate::engine::{Database, ForeignKeyPlan, IdColumn, quote_identifier};
use crate::error::Error;
use crate::exact_ids::plan_column_fix;
use crate::layout::{Layout, TextRow};
use crate::settings::Settings;

/// The prefix of the setting that holds a dropped key. A digest of the key's name follows it.
const DROPPED_KEY_PREFIX: &str = "dropped_foreign_key:";

/// One column of a foreign key that starts or ends in this database.
struct KeyColumn {
    is_local: bool,
    name: String,
    setting: String,
    table: String,
    column: String,
    parent: String,
    parent_column: String,
    on_delete: String,
    on_update: String,
}

pub async fn plan_foreign_keys(
    db: &mut dyn Database,
    layout: &Layout,
    settings: &Settings,
) -> Result<ForeignKeyPlan, Error> {
    let mut foreign_keys = ForeignKeyPlan::default();
    let dropped: Vec<_> =
        settings.rows.iter().filter(|row| row.0.starts_with(DROPPED_KEY_PREFIX)).collect();
    let task = layout.table(TASK);
    if task.statement.is_none() && dropped.is_empty() {
        return Ok(foreign_keys);
    }
    let collation = task.inexact_collation("id");
    let key_columns = read_key_columns(db).await?;
    foreign_keys.faults = forbidden_actions(db, &key_columns).await?;
    for (setting, restore) in dropped {
        let exists = key_columns.iter().any(|key_column| key_column.setting == *setting);
        if !exists {
            foreign_keys.after.push(restore.clone());
        }
        // A key that still exists while `Task.id` has its old collation is converted below.
        if !exists || collation.is_none() {
            foreign_keys.after.push(delete_setting(setting));
        }
    }
    let Some(collation) = collation else { return Ok(foreign_keys) };
    for key_column in key_columns.iter().filter(|key_column| key_column.touches(TASK, "id")) {
        let overlaps = |other: &&KeyColumn| {
            other.name == key_column.name || other.touches(&key_column.table, &key_column.column)
        };
        if !key_column.is_local
            || key_column.is_from(TASK)
            || key_columns.iter().filter(overlaps).count() > 1
        {
            foreign_keys.faults.push(format!(
                "the foreign key {} of {} keeps Task.id from changing to utf8mb4_bin, so drop it, \
                 migrate, and add it again between columns of that collation",
                key_column.name, key_column.table
            ));
        } else {
            key_column.convert(db, collation, &mut foreign_keys).await?;
        }
    }
    Ok(foreign_keys)
}

/// Names the keys whose action the server does not allow on a column that a generated column uses.
async fn forbidden_actions(
    db: &mut dyn Database,
    key_columns: &[KeyColumn],
) -> Result<Vec<String>, Error> {
    let is_mariadb = db.value("SELECT VERSION()").await?.unwrap_or_default().contains("MariaDB");
    let tables = layout::tables();
    let task =
        tables.iter().find(|table| table.name == TASK).expect("the catalog should have Task");
    let is_plain = |action: &str| matches!(action, "RESTRICT" | "NO ACTION");
    let fault = |key: &KeyColumn| {
        let action = if !is_plain(&key.on_update) {
            format!("ON UPDATE {}", key.on_update)
        } else if !(is_plain(&key.on_delete) || is_mariadb && key.on_delete == "CASCADE") {
            format!("ON DELETE {}", key.on_delete)
        } else {
            return None;
        };
        Some(format!(
            "the foreign key {} has {action}, which the database does not allow because Taskbell \
             generates a column from Task.{}, so drop it and add it again without that action",
            key.name, key.column
        ))
    };
    let is_used = |key: &&KeyColumn| key.is_from(TASK) && task.generates_from(&key.column);
    Ok(key_columns.iter().filter(is_used).filter_map(fault).collect())
}

impl KeyColumn {
    fn is_from(&self, table: &str) -> bool {
        self.is_local && self.table.eq_ignore_ascii_case(table)
    }

    fn touches(&self, table: &str, column: &str) -> bool {
        self.is_from(table) && self.column.eq_ignore_ascii_case(column)
            || self.parent.eq_ignore_ascii_case(table)
                && self.parent_column.eq_ignore_ascii_case(column)
    }

    async fn convert(
        &self,
        db: &mut dyn Database,
        collation: &str,
        foreign_keys: &mut ForeignKeyPlan,
    ) -> Result<(), Error> {
        let [key, table, name] =
            [&self.name, &self.table, &self.column].map(|name| quote_identifier(name));
        let mut column = layout::read_column(db, &self.table, &self.column).await?;
        column.collation = "utf8mb4_bin".into();
        let restore = format!(
            "ALTER TABLE {table}\n  MODIFY {name} {},\n  \
             ADD CONSTRAINT {key} FOREIGN KEY ({name}) REFERENCES Task (id) \
             ON DELETE {} ON UPDATE {};",
            column.sql(""),
            self.on_delete,
            self.on_update,
        );
        let save_setting = format!(
            "REPLACE INTO TaskSetting (name, value) VALUES\n  ('{}', {});",
            self.setting,
            quote(&restore)
        );
        let ids = IdColumn { table: &table, name: &name, collation, compares_like_task: true };
        foreign_keys.before.extend(plan_column_fix(db, &ids).await?);
        foreign_keys
            .before
            .extend([save_setting, format!("ALTER TABLE {table} DROP FOREIGN KEY {key};")]);
        foreign_keys.after.extend([restore, delete_setting(&self.setting)]);
        foreign_keys.copies.extend(db.measure(&self.table, true).await?);
        Ok(())
    }
}

/// Returns the statement that deletes the setting, but only if the key exists. A slower migrator
/// may have dropped the key again.
fn delete_setting(setting: &str) -> String {
    format!(
        "DELETE FROM TaskSetting WHERE name = {} AND SUBSTR(name, {}) IN\n  \
         (SELECT CAST(LEFT(SHA2(CONSTRAINT_NAME, 256), 32) AS BINARY) FROM information_schema.KEY_COLUMN_USAGE\n   \
         WHERE TABLE_SCHEMA = DATABASE());",
        quote(setting),
        DROPPED_KEY_PREFIX.len() + 1,
    )
}

async fn read_key_columns(db: &mut dyn Database) -> Result<Vec<KeyColumn>, Error> {
    let sql = "SELECT TABLE_SCHEMA = DATABASE(), CONSTRAINT_NAME, LEFT(SHA2(CONSTRAINT_NAME, 256), 32),\n \
               TABLE_NAME, COLUMN_NAME, \
               IF(REFERENCED_TABLE_SCHEMA = DATABASE(), REFERENCED_TABLE_NAME, ''), \
               REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE \
               WHERE REFERENCED_TABLE_NAME IS NOT NULL \
               AND DATABASE() IN (TABLE_SCHEMA, REFERENCED_TABLE_SCHEMA) ORDER BY CONSTRAINT_NAME";
    let rules = "SELECT CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE \
                 FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE()";
    let rules = db.run(rules).await?;
    let key_column = |row: TextRow| {
        let [is_local, name, digest, table, column, parent, parent_column] =
            row.try_into().unwrap_or_default();
        let rules = rules.iter().find(|rule| rule[0] == name);
        let [on_delete, on_update] =
            [1, 2].map(|at| rules.map_or("RESTRICT".into(), |rule| rule[at].clone()));
        let is_local = is_local == "1";
        let setting = format!("{DROPPED_KEY_PREFIX}{digest}");
        KeyColumn {
            is_local,
            name,
            setting,
            table,
            column,
            parent,
            parent_column,
            on_delete,
            on_update,
        }
    };
    Ok(db.run(sql).await?.into_iter().map(key_column).collect())
}
