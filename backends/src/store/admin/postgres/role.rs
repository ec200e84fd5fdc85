//! Checks what a PostgreSQL role is allowed to do.

use std::collections::HashMap;

use crate::store::Result;
use crate::store::admin::{Access, AdminStore, Privilege};

/// The first schema of the search path that has Taskbell's tables, or else the first that exists.
/// Unlike `current_schema()`, it finds one that the role may not use.
const SCHEMA: &str = "SELECT n.oid \
    FROM unnest(string_to_array(current_setting('search_path'), ',')) \
    WITH ORDINALITY AS p (name, place) \
    JOIN pg_namespace AS n ON n.nspname = replace(btrim(p.name, ' \"'), '$user', current_user) \
    ORDER BY EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid \
    AND relname = 'tasksetting') DESC, p.place LIMIT 1";

/// Each privilege, with the condition that the role has it on the relation `oid`.
const PRIVILEGES: [(Privilege, &str); 5] = [
    (Privilege::Select, "has_table_privilege(oid, 'SELECT')"),
    (Privilege::Insert, "has_table_privilege(oid, 'INSERT')"),
    (Privilege::Update, "has_table_privilege(oid, 'UPDATE')"),
    (Privilege::Delete, "has_table_privilege(oid, 'DELETE')"),
    (Privilege::Lock, "has_any_column_privilege(oid, 'UPDATE')"),
];

/// The role that a PostgreSQL connection uses. Names are quoted where SQL needs it.
#[derive(Clone, Debug)]
pub struct Role {
    pub name: String,
    pub schema: String,
    pub may_kill_others: bool,
    /// The grants that every user of the tables needs and this one lacks, such as
    /// `USAGE ON SCHEMA jobs`.
    pub missing_basics: Vec<String>,
    is_read_only: bool,
    /// By the names of the tables and sequences, in lower case.
    privileges: HashMap<String, Vec<Privilege>>,
}

impl Role {
    /// `relation` is a table or a sequence.
    pub fn access(&self, relation: &str, privilege: Privilege) -> Access {
        match self.privileges.get(&relation.to_lowercase()) {
            _ if self.is_read_only && privilege != Privilege::Select => Access::ReadOnly,
            None => Access::NoTable,
            Some(granted) if granted.contains(&privilege) => Access::Granted,
            Some(_) => Access::Denied,
        }
    }
}

impl AdminStore {
    /// Returns the connection's role. Works only on PostgreSQL.
    pub async fn role(&self) -> Result<Role> {
        let identity = format!(
            "SELECT quote_ident(current_user), ({SCHEMA})::regnamespace, \
             pg_has_role('pg_signal_backend', 'USAGE'), \
             current_setting('transaction_read_only')::boolean"
        );
        let relations = format!(
            "SELECT relname, {} FROM pg_class \
             WHERE relnamespace = ({SCHEMA}) AND relname LIKE 'task%' AND relkind IN ('r', 'p', 'S')",
            PRIVILEGES.map(|(_, condition)| condition).join(", ")
        );
        // PUBLIC has all but the first, unless they were revoked, or left out of a restore.
        let missing_basics = format!(
            "WITH own (id) AS ({SCHEMA}) \
             SELECT 'USAGE ON SCHEMA ' || id::regnamespace FROM own \
             WHERE NOT has_schema_privilege(id, 'USAGE') \
             UNION ALL SELECT format('USAGE ON SEQUENCE %s.TaskOrder', id::regnamespace) \
             FROM own JOIN pg_class ON relnamespace = id \
             WHERE CASE WHEN relname = 'taskorder' AND relkind = 'S' \
             THEN NOT has_sequence_privilege(oid, 'USAGE, UPDATE') END \
             UNION ALL SELECT format('SELECT ON %s.TaskCreated', id::regnamespace) \
             FROM own JOIN pg_class ON relnamespace = id \
             WHERE relname = 'taskcreated' AND NOT has_table_privilege(oid, 'SELECT') \
             UNION ALL SELECT format('EXECUTE ON FUNCTION %s.%I', id::regnamespace, proname) \
             FROM own JOIN pg_proc ON pronamespace = id \
             WHERE starts_with(proname, 'taskbell_') AND NOT has_function_privilege(oid, 'EXECUTE')"
        );
        self.db
            .with_connection(async |db| {
                let mut row = db.script_row(identity).await?;
                let mut role = Role {
                    name: row.text()?,
                    schema: row.text()?,
                    may_kill_others: row.flag()?,
                    is_read_only: row.flag()?,
                    missing_basics: Vec::new(),
                    privileges: HashMap::new(),
                };
                for mut row in db.script(missing_basics).await? {
                    role.missing_basics.push(row.text()?);
                }
                for mut row in db.script(relations).await? {
                    let granted = role.privileges.entry(row.text()?).or_default();
                    for (privilege, _) in PRIVILEGES {
                        granted.extend(row.flag()?.then_some(privilege));
                    }
                }
                Ok(role)
            })
            .await
    }
}
