//! Listing a table's columns once, each with its name and its Rust type.
//!
//! [`record!`] makes a struct from the list, along with its select list, decoder and encoder. Code
//! that uses the struct names its fields, so no two lists have to agree on an order.

use super::Db;
use super::batch::Table;
use super::error::Result;
use super::row::Row;
use super::sql::Assignment;
use super::value::{Cells, Type};

/// A struct that [`record!`] made.
pub(crate) trait TableRow: Sized {
    /// The columns that are written, in the order of [`into_cells`](Self::into_cells).
    const TABLE: Table;
    /// The columns that are read, in the order of [`decode`](Self::decode).
    const SELECTED: &[(&str, Type)];

    /// Reads the columns of the select list, starting at the row's next column.
    fn decode(row: &mut Row) -> Result<Self>;

    fn into_cells(self) -> Cells;

    /// The written columns with their values, for `Sql::insert` and `Sql::update`.
    fn into_columns(self) -> Vec<Assignment> {
        let names = (0..Self::TABLE.width()).map(|index| Self::TABLE.name_of(index));
        names.zip(self.into_cells()).collect()
    }

    /// `prefix` is the table's alias with its dot, or empty.
    fn select_list(db: &Db<'_>, prefix: &str) -> String {
        Self::select_list_with(db, prefix, |_| None)
    }

    /// Like `select_list`, but `replace` may return an expression to select in place of a column.
    fn select_list_with(
        db: &Db<'_>,
        prefix: &str,
        replace: impl Fn(&str) -> Option<String>,
    ) -> String {
        let mut list = String::new();
        for &(column, column_type) in Self::SELECTED {
            if !list.is_empty() {
                list.push_str(", ");
            }
            match (replace(column), column_type) {
                (Some(expression), _) => list.push_str(&expression),
                (None, Type::Time) => {
                    list.push_str(&db.engine.select_time(&[prefix, column].concat()))
                }
                (None, _) => list.extend([prefix, column]),
            }
        }
        list
    }
}

/// Declares a struct for some of a table's columns, and implements [`TableRow`] for it.
///
/// Every section is optional. `key` has the columns that a batch finds rows by, each with its
/// `Kind`. `columns` are read and written. `write_only` fields are decoded as their default, and
/// `read_only` fields may be expressions that start with a column.
macro_rules! record {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident in $table:literal {
            $(key { $($(#[$key_meta:meta])* $key:ident: $key_type:ty = $key_sql:literal as $kind:ident,)+ })?
            $(columns { $($(#[$both_meta:meta])* $both:ident: $both_type:ty = $both_sql:literal,)+ })?
            $(write_only { $($(#[$write_meta:meta])* $write:ident: $write_type:ty = $write_sql:literal,)+ })?
            $(read_only { $($(#[$read_meta:meta])* $read:ident: $read_type:ty = $read_sql:literal,)+ })?
        }
    ) => {
        $(#[$meta])*
        $vis struct $name {
            $($($(#[$key_meta])* pub $key: $key_type,)+)?
            $($($(#[$both_meta])* pub $both: $both_type,)+)?
            $($($(#[$write_meta])* pub $write: $write_type,)+)?
            $($($(#[$read_meta])* pub $read: $read_type,)+)?
        }

        impl $crate::db::record::TableRow for $name {
            const TABLE: $crate::db::batch::Table = $crate::db::batch::Table {
                name: $table,
                key: &[$($($crate::db::batch::Column($key_sql, $crate::db::batch::Kind::$kind),)+)?],
                values: &[$($($both_sql,)+)? $($($write_sql,)+)?],
            };
            const SELECTED: &[(&str, $crate::db::value::Type)] = &[
                $($(($key_sql, <$key_type as $crate::db::value::Encode>::TYPE),)+)?
                $($(($both_sql, <$both_type as $crate::db::value::Encode>::TYPE),)+)?
                $($(($read_sql, <$read_type as $crate::db::value::Encode>::TYPE),)+)?
            ];

            fn decode(row: &mut $crate::db::row::Row) -> $crate::db::error::Result<Self> {
                Ok(Self {
                    $($($key: row.get()?,)+)?
                    $($($both: row.get()?,)+)?
                    $($($read: row.get()?,)+)?
                    $($($write: Default::default(),)+)?
                })
            }

            fn into_cells(self) -> $crate::db::value::Cells {
                vec![
                    $($($crate::db::value::Encode::encode(self.$key),)+)?
                    $($($crate::db::value::Encode::encode(self.$both),)+)?
                    $($($crate::db::value::Encode::encode(self.$write),)+)?
                ]
            }
        }
    };
}
pub(crate) use record;
