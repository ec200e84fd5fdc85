//! Typed values: what a statement takes as a parameter, and what a batch writes.

use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Serialize;
use serde_json::json;
use taskbell_core::name::Name;
use taskbell_core::time;
use taskbell_core::time::Moment;
pub use taskbell_migrations::driver::{Type, Value};

/// A date and time with no zone, as a column holds it. Taskbell's own columns are in UTC and are
/// used as `Timestamp`. This type is for the `Task` columns, which are in the app's zone and may
/// hold a date that no calendar has, such as `0000-00-00`.
///
/// The text is `YYYY-MM-DD HH:MM:SS`, with or without a fraction, so it sorts in time order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CivilTime(pub String);

impl CivilTime {
    pub fn new(time: Timestamp, zone: Offset) -> Self {
        Self(time::to_column(time, zone))
    }

    /// The moment's time, in the zone of the `Task` columns.
    pub fn of(at: Moment) -> Self {
        Self::new(at.now, at.column_zone)
    }

    /// Returns `None` for an impossible date.
    pub fn in_zone(&self, zone: Offset) -> Option<Timestamp> {
        time::from_column(&self.0, zone)
    }
}

/// A value that is stored as JSON text.
#[derive(Clone, Debug, Default)]
pub struct Json<T>(pub T);

/// A Rust type that can be sent to the database.
pub trait Encode {
    const TYPE: Type;

    fn encode(self) -> Value;
}

impl<T: Encode + Clone> Encode for &T {
    const TYPE: Type = T::TYPE;

    fn encode(self) -> Value {
        T::encode(self.clone())
    }
}

impl<T: Encode> Encode for Option<T> {
    const TYPE: Type = T::TYPE;

    fn encode(self) -> Value {
        self.map_or(Value::Null(T::TYPE), T::encode)
    }
}

impl<T: Serialize> Encode for Json<T> {
    const TYPE: Type = Type::Text;

    fn encode(self) -> Value {
        Value::Text(json!(self.0).to_string())
    }
}

macro_rules! encode_as {
    ($variant:ident: $($rust_type:ty),+ => $convert:expr) => {$(
        impl Encode for $rust_type {
            const TYPE: Type = Type::$variant;

            fn encode(self) -> Value {
                let convert: fn(Self) -> _ = $convert;
                Value::$variant(convert(self))
            }
        }
    )+};
}

encode_as!(Int: u8, i32, u32, i64, u64 => i128::from);
encode_as!(Int: usize, u128 => |number| number.try_into().unwrap_or(i128::MAX));
encode_as!(Bool: bool => |flag| flag);
encode_as!(Text: String, &str => String::from);
encode_as!(Text: Name => |name| name.as_str().to_owned());
encode_as!(Time: CivilTime => |time| time.0);
encode_as!(Time: Timestamp => |time| CivilTime::new(time, Offset::UTC).0);

/// The values of one row of a batch: its key, and then its other columns.
pub type Cells = Vec<Value>;

/// Makes [`Cells`] from values of different types.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($crate::db::value::Encode::encode(&$cell)),*] };
}
pub(crate) use cells;
