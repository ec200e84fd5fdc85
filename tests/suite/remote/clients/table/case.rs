//! Reads the table of cases. clients/cases/README.md explains the fields.

use std::collections::{BTreeMap, BTreeSet};

use config::{FileFormat, Format};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::super::programs::{COLUMN_ZONE, Language};
use crate::services::Engine;
use crate::support::rig::Rig;

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../clients/cases/cases.yaml");
const LANGUAGES: [&str; 2] = ["java", "python"];
const ENGINES: [&str; 3] = ["mysql", "postgres", "sqlite"];
/// Their cases do not depend on the engine, so they are not repeated on PostgreSQL.
const SECTIONS_WITHOUT_TRANSACTIONS: [&str; 4] = ["outcomes", "checkpoints", "rounds", "languages"];

pub type Columns = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub id: String,
    only: Option<String>,
    except: Option<String>,

    task: Columns,
    pub given: BTreeMap<String, Columns>,
    /// The task's `dataMap`, which holds the actions.
    data: Map<String, Value>,
    /// The actions that have `returns` or `raises`. Each has its position here as `report`.
    #[serde(skip)]
    pub reported_actions: Vec<Value>,

    pub status: Option<Value>,
    pub round: Option<u32>,
    pub outcomes: Option<Vec<String>>,
    pub errors: Option<Vec<String>>,
    pub error_has: Vec<String>,
    pub output_has: Vec<String>,
    pub log_lines: Option<usize>,
    pub says: Vec<String>,
    pub effects: Vec<u32>,
    pub rows: BTreeMap<String, Option<Columns>>,
    pub sql: Vec<Vec<String>>,
}

impl Case {
    pub fn all_for(language: Language, engine: Engine) -> Vec<Self> {
        let [language, engine] =
            [format!("{language:?}"), format!("{engine:?}")].map(|name| name.to_lowercase());
        let table = FileFormat::Yaml.parse(None, &std::fs::read_to_string(TABLE).unwrap()).unwrap();
        let mut sections: BTreeMap<String, Vec<Value>> =
            config::Value::new(None, table).try_deserialize().unwrap();
        if engine == "postgres" {
            sections.retain(|name, _| !SECTIONS_WITHOUT_TRANSACTIONS.contains(&name.as_str()));
        }
        let names = [language.as_str(), engine.as_str()];
        let mut cases: Vec<_> =
            sections.into_values().flatten().map(|case| Self::parse(&case, names)).collect();
        let ids: BTreeSet<_> = cases.iter().map(|case| &case.id).collect();
        assert_eq!(ids.len(), cases.len(), "two cases have the same name");
        let applies = |name: &String| names.contains(&name.as_str());
        cases.retain(|case| case.only.iter().all(applies) && !case.except.iter().any(applies));
        cases
    }

    fn parse(case: &Value, language_and_engine: [&str; 2]) -> Self {
        let name = case["name"].as_str().expect("a case has a name");
        let id = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let mut fields: Map<_, _> =
            serde_json::from_str(&case.to_string().replace("$id", &id)).unwrap();
        for key in language_and_engine {
            if let Some(Value::Object(own)) = fields.remove(key) {
                fields.extend(own);
            }
        }
        let is_known = |key: &String| LANGUAGES.iter().chain(&ENGINES).any(|known| known == key);
        fields.retain(|key, _| !is_known(key));
        let script: Map<_, _> = (["via", "before", "do", "after"].into_iter())
            .filter_map(|key| fields.remove_entry(key))
            .collect();

        let mut case: Self =
            serde_json::from_value(fields.into()).unwrap_or_else(|error| panic!("{name}: {error}"));
        let are_known = case.only.iter().chain(&case.except).all(is_known);
        assert!(are_known, "{name}: `only` or `except` names no language or engine");
        case.id = id;
        case.data.extend(script);
        case.data
            .values_mut()
            .for_each(|actions| number_reports(actions, &mut case.reported_actions));
        case
    }

    /// Inserts the given tasks, and then the case's own.
    pub async fn insert(&self, rig: &Rig) {
        for (name, columns) in &self.given {
            let mut columns = columns.clone();
            columns.entry("type").or_insert(json!(self.id));
            rig.add(&format!("{}/{name}", self.id), Value::Null, in_zone(columns, rig)).await;
        }
        let mut columns = self.task.clone();
        if self.data.contains_key("before") || self.data.contains_key("after") {
            columns.insert("type".into(), "stepped".into());
        }
        // Python's `int` refuses this many digits by default.
        let data = json!(self.data).to_string().replace("\"$digits\"", &"9".repeat(5000));
        rig.add(&self.id, data.into(), in_zone(columns, rig)).await;
    }
}

pub fn is_time(column: &str) -> bool {
    column.ends_with("Time")
}

/// The table's times are in `COLUMN_ZONE`, which PostgreSQL has to be told.
fn in_zone(mut columns: Columns, rig: &Rig) -> Value {
    for (name, value) in &mut columns {
        if let (Engine::Postgres, true, Value::String(time)) =
            (rig.db.engine(), is_time(name), value)
        {
            time.push_str(&COLUMN_ZONE.to_string());
        }
    }
    columns.into()
}

/// Replaces what each action expects with a number, so that the worker cannot see the answer.
fn number_reports(actions: &mut Value, reported: &mut Vec<Value>) {
    let actions = actions.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
    for action in actions {
        if action.contains_key("returns") || action.contains_key("raises") {
            reported.push(action.clone().into());
            action.retain(|key, _| !["returns", "raises", "saying"].contains(&key.as_str()));
            action.insert("report".into(), (reported.len() - 1).into());
        }
        for block in ["transaction", "outside"] {
            action.get_mut(block).into_iter().for_each(|inner| number_reports(inner, reported));
        }
    }
}
