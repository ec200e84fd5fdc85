//! Decoding the rows that a query returns.

use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Serialize;
use serde::de::DeserializeOwned;
use taskbell_core::name::Name;
use taskbell_core::time;
use taskbell_core::word::Word;
use taskbell_migrations::driver::{Connection, DriverRow};

use super::error::{Result, StoreError};
use super::value::{CivilTime, Encode, Json};

/// Reads a row's columns from left to right. `int`, `text` and `flag` read NULL as zero, empty and
/// false.
pub struct Row {
    row: Box<dyn DriverRow>,
    next_column: usize,
}

impl Row {
    pub fn new(row: Box<dyn DriverRow>) -> Self {
        Self { row, next_column: 0 }
    }

    /// Runs a script and returns its last row. Fails if it returns none.
    pub(crate) async fn of_script(
        connection: &mut dyn Connection,
        sql: impl Into<String>,
    ) -> Result<Self> {
        connection.script(sql.into()).await?.pop().map(Self::new).ok_or_else(StoreError::no_row)
    }

    pub fn optional_int(&mut self) -> Result<Option<i64>> {
        self.next_column += 1;
        Ok(self.row.int(self.next_column - 1)?)
    }

    pub fn optional_text(&mut self) -> Result<Option<String>> {
        self.next_column += 1;
        Ok(self
            .row
            .bytes(self.next_column - 1)?
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    #[cfg(feature = "scheduler")]
    pub fn optional_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        self.next_column += 1;
        Ok(self.row.bytes(self.next_column - 1)?.map(<[u8]>::to_vec))
    }

    /// Reads a time in UTC that was selected with `Engine::select_time`.
    pub fn optional_time(&mut self) -> Result<Option<Timestamp>> {
        let parse =
            |text: String| time::from_column(&text, Offset::UTC).ok_or(StoreError::Corrupt(text));
        self.optional_text()?.map(parse).transpose()
    }

    pub fn int<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let number = self.optional_int()?.unwrap_or_default();
        T::try_from(number).map_err(|_| StoreError::Corrupt(number.to_string()))
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(self.optional_text()?.unwrap_or_default())
    }

    pub fn name(&mut self) -> Result<Option<Name>> {
        Ok(Name::optional(self.optional_text()?.as_deref()))
    }

    pub fn time(&mut self) -> Result<Timestamp> {
        self.optional_time()?.ok_or_else(|| StoreError::Corrupt("NULL".into()))
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.optional_flag()?.unwrap_or_default())
    }

    fn optional_flag(&mut self) -> Result<Option<bool>> {
        self.next_column += 1;
        Ok(self.row.boolean(self.next_column - 1)?)
    }

    fn optional_number<T: TryFrom<i64>>(&mut self) -> Result<Option<T>> {
        let convert =
            |number: i64| T::try_from(number).map_err(|_| StoreError::Corrupt(number.to_string()));
        self.optional_int()?.map(convert).transpose()
    }

    /// Reads a time that was selected with `Engine::select_time`, whatever its zone.
    pub fn civil_time(&mut self) -> Result<Option<CivilTime>> {
        Ok(self.optional_text()?.map(CivilTime))
    }

    pub fn optional_word<T: Word>(&mut self) -> Result<Option<T>> {
        let read = |word: String| T::from_word(&word).ok_or(StoreError::Corrupt(word));
        self.optional_text()?.map(read).transpose()
    }

    pub fn word<T: Word>(&mut self) -> Result<T> {
        self.optional_word()?.ok_or_else(|| StoreError::Corrupt("NULL".into()))
    }

    /// Reads any type that implements [`Decode`].
    pub fn get<T: Decode>(&mut self) -> Result<T> {
        T::decode(self)?.map_or_else(T::when_null, Ok)
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        parse_json(self.text()?)
    }
}

/// A Rust type that a column can be read as.
pub trait Decode: Encode + Sized {
    /// Reads the next column. Returns `None` for NULL.
    fn decode(row: &mut Row) -> Result<Option<Self>>;

    /// What NULL is read as.
    fn when_null() -> Result<Self> {
        Err(StoreError::Corrupt("NULL".into()))
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(row: &mut Row) -> Result<Option<Self>> {
        T::decode(row).map(Some)
    }
}

impl<T: Serialize + DeserializeOwned> Decode for Json<T> {
    fn decode(row: &mut Row) -> Result<Option<Self>> {
        row.optional_text()?.map(|text| parse_json(text).map(Json)).transpose()
    }
}

fn parse_json<T: DeserializeOwned>(text: String) -> Result<T> {
    serde_json::from_str(&text).map_err(|_| StoreError::Corrupt(text))
}

impl Decode for Timestamp {
    fn decode(row: &mut Row) -> Result<Option<Self>> {
        row.optional_time()
    }
}

macro_rules! decode_with {
    ($($rust_type:ty),+ => $decode:expr, null is $null:expr) => {$(
        impl Decode for $rust_type {
            fn decode(row: &mut Row) -> Result<Option<Self>> {
                $decode(row)
            }

            fn when_null() -> Result<Self> {
                Ok($null)
            }
        }
    )+};
}

decode_with!(u8, u32, i64, u64, usize => Row::optional_number, null is 0);
decode_with!(bool => Row::optional_flag, null is false);
decode_with!(String => Row::optional_text, null is String::new());
decode_with!(Name => Row::name, null is Name::fold(""));
decode_with!(CivilTime => Row::civil_time, null is CivilTime::default());

/// Lets enums that are stored as words be bound, written and read.
macro_rules! word_columns {
    ($($word:ty),+) => {$(
        impl $crate::db::value::Encode for $word {
            const TYPE: $crate::db::value::Type = $crate::db::value::Type::Text;

            fn encode(self) -> $crate::db::value::Value {
                $crate::db::value::Value::Text(self.as_str().to_owned())
            }
        }

        impl $crate::db::row::Decode for $word {
            fn decode(row: &mut $crate::db::row::Row) -> $crate::db::error::Result<Option<Self>> {
                row.optional_word()
            }
        }
    )+};
}
pub(crate) use word_columns;
