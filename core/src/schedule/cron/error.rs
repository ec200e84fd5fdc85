//! Why an expression is rejected.

/// What is wrong with a cron expression, in words for the person who wrote it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CronError {
    #[error(
        "expected 5 fields (minute hour day month weekday), \
         or 6 or 7 (second minute hour day month weekday [year]), but found {0}"
    )]
    FieldCount(usize),
    #[error("{field} field {text:?}: {cause}")]
    Field { field: &'static str, text: String, cause: String },
    #[error(
        "{0:?} is not a shorthand; use @yearly, @monthly, @weekly, @daily or @hourly, \
         or write the fields out"
    )]
    UnknownShorthand(String),
    #[error("a time zone cannot be part of the expression; give it separately")]
    InlineZone,
    #[error("the expression is longer than {0} bytes; use ranges and steps in place of lists")]
    TooLong(usize),
    #[error("cannot evaluate the expression: {0}")]
    Unsupported(String),
}
