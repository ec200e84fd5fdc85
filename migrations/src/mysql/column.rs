//! Describes a column, and compares its type with the wanted one. Changing a column must never lose
//! or alter a value.

use std::cmp::Ordering;

use super::quote;
use crate::definition;

/// How many 4-byte characters a `text` column holds.
const MAX_TEXT_CHARS: u32 = 16_383;
const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
const TEXTS: [&str; 3] = ["text", "mediumtext", "longtext"];

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub kind: String,
    pub nullable: bool,
    /// Empty unless the column holds text.
    pub collation: String,
    /// The default value, as SQL.
    pub default: Option<String>,
    pub auto_increment: bool,
    pub invisible: bool,
    pub generated: bool,
    pub comment: String,
    /// The column's CHECK clause. Only MariaDB attaches a CHECK to a column.
    pub check: Option<String>,
}

/// How a column's actual type compares with the wanted type.
#[derive(Debug, PartialEq, Eq)]
pub enum TypeMatch {
    Same,
    Wider,
    Narrower,
    Other,
}

impl Column {
    /// Parses a column's definition. The collation is empty unless the definition names one.
    pub fn defined(column: &definition::Column) -> Self {
        let words: Vec<_> = column.sql.split_whitespace().collect();
        let word_after =
            |word| words.windows(2).find(|pair| pair[0] == word).map(|pair| pair[1].to_owned());
        let generated = column.is_generated();
        Self {
            name: column.name.clone(),
            kind: words[0].into(),
            nullable: generated || word_after("NOT").is_none(),
            collation: word_after("COLLATE").unwrap_or_default(),
            default: word_after("DEFAULT"),
            auto_increment: words.contains(&"AUTO_INCREMENT"),
            invisible: words.contains(&"INVISIBLE"),
            generated,
            comment: String::new(),
            check: None,
        }
    }

    pub fn has_expression_default(&self) -> bool {
        self.default.as_ref().is_some_and(|default| default.starts_with('('))
    }

    pub fn holds_text(&self) -> bool {
        self.kind.contains("char") || self.kind.contains("text")
    }

    /// Returns the full definition for an ADD or MODIFY clause. MODIFY drops any attribute that is
    /// not repeated.
    pub fn sql(&self, table_collation: &str) -> String {
        let has_own_collation = !["", table_collation].contains(&self.collation.as_str());
        let parts = [
            Some(self.kind.clone()),
            has_own_collation.then(|| format!("COLLATE {}", self.collation)),
            Some(if self.nullable { "NULL" } else { "NOT NULL" }.into()),
            self.default.as_ref().map(|value| format!("DEFAULT {value}")),
            self.auto_increment.then(|| "AUTO_INCREMENT".into()),
            self.invisible.then(|| "INVISIBLE".into()),
            (!self.comment.is_empty()).then(|| format!("COMMENT {}", quote(&self.comment))),
            self.check.as_ref().map(|clause| format!("CHECK ({clause})")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

pub fn compare_types(found: &str, wanted: &str) -> TypeMatch {
    if found == wanted {
        return TypeMatch::Same;
    }
    let sized = |kind: &'_ str| {
        let (base, size) = kind.split_once('(').unwrap_or((kind, "0)"));
        Some((base.to_owned(), size.strip_suffix(')')?.parse::<u32>().ok()?))
    };
    let (Some((base, size)), Some((wanted_base, wanted_size))) = (sized(found), sized(wanted))
    else {
        return TypeMatch::Other;
    };
    let ranked = |kinds: &[&str]| {
        let rank = |base: &str| kinds.iter().position(|kind| *kind == base);
        Some(rank(&base)?.cmp(&rank(&wanted_base)?))
    };
    // The number in `int(11)` is only a width for display.
    let order = ranked(&INTEGERS).or(ranked(&TEXTS)).or(match (&*base, &*wanted_base) {
        ("varchar", "text" | "mediumtext") if size <= MAX_TEXT_CHARS => Some(Ordering::Less),
        ("char", "varchar") if size <= wanted_size => Some(Ordering::Less),
        // Times are compared as text with millisecond precision, so a finer column does not work.
        ("datetime", "datetime") if wanted_size > 0 && size > wanted_size => None,
        _ => (base == wanted_base).then(|| size.cmp(&wanted_size)),
    });
    order.map_or(TypeMatch::Other, |order| match order {
        Ordering::Less => TypeMatch::Narrower,
        Ordering::Equal => TypeMatch::Same,
        Ordering::Greater => TypeMatch::Wider,
    })
}
