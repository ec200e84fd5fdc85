//! Interprets a cron expression as Quartz does. ElasticJob and XXL-JOB use its parser too.
//!
//! Quartz stops reading an item once it has understood the start, so `MON/2` and `1，2` are valid
//! and mean `MON` and `1`. The task gets an expression that says what Quartz did.

use taskbell_core::schedule::cron::mean_the_same;
use taskbell_core::task::Invalid;

use super::{Draft, Plan, Timing};

const DAY: usize = 3;
const WEEKDAY: usize = 5;
/// How many values each field has.
const FIELD_SIZES: [u32; 7] = [60, 60, 24, 31, 12, 7, 230];

pub(super) fn rewrite(draft: &mut Draft, place: &str, plan: &mut Plan) -> Result<(), Invalid> {
    let Timing::Cron(cron) = &mut draft.timing else { return Ok(()) };
    if cron.split_whitespace().count() == 5 {
        return Err(Invalid::new("cron", "has 5 fields, and Quartz needs 6 or 7, seconds first"));
    }
    if let Some(read) = as_read(cron).filter(|read| !mean_the_same(read, cron)) {
        plan.note(
            place,
            "cron",
            format!("Quartz reads {cron:?} as {read:?}, so the task has that"),
        );
        *cron = read;
    }
    let has_in_list = |index, mark| {
        let field = cron.split_whitespace().nth(index).unwrap_or_default();
        field.contains(',') && field.to_uppercase().contains(mark)
    };
    if has_in_list(DAY, 'W') || has_in_list(WEEKDAY, '#') {
        let reason = "with W or # in a list, Quartz may fire on the earliest day alone and \
                      Taskbell fires on each, so the task arrives paused";
        plan.note(place, "cron", reason);
        draft.is_disabled = true;
    }
    Ok(())
}

/// Returns the expression as Quartz understands it, or `None` if Quartz rejects it.
fn as_read(expression: &str) -> Option<String> {
    let text = expression.to_ascii_uppercase();
    let fields = text.split([' ', '\t']).filter(|field| !field.is_empty());
    let fields = fields.take(FIELD_SIZES.len()).enumerate().map(|(index, field)| {
        let items = field.split(',').filter(|text| !text.is_empty()).map(|text| item(text, index));
        Some(items.collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())?.join(","))
    });
    Some(fields.collect::<Option<Vec<_>>>().filter(|fields| fields.len() > WEEKDAY)?.join(" "))
}

fn item(text: &str, field: usize) -> Option<String> {
    let read = match text.chars().next()? {
        '0'..='9' => return numeric(text, field),
        'L' => text,
        'A'..='Z' => match text.get(3..)?.chars().next() {
            Some('-') => text.get(..7)?,
            Some('#') if field == WEEKDAY => text,
            Some('L') if field == WEEKDAY => &text[..4],
            _ => &text[..3],
        },
        '?' if text.chars().count() <= 2 => "?",
        '*' | '/' => match text.strip_prefix('*').unwrap_or(text).strip_prefix('/') {
            Some(step) if step.parse::<i32>().ok()? > 0 => text,
            _ => "*",
        },
        _ => return None,
    };
    Some(read.into())
}

fn numeric(text: &str, field: usize) -> Option<String> {
    let (first, rest) = number(text)?;
    Some(match rest.chars().next() {
        Some(mark @ ('L' | 'W')) => format!("{first}{mark}"),
        Some('#') => text.into(),
        Some('-') => {
            let (last, rest) = number(&rest[1..])?;
            match rest.strip_prefix('/').map(number) {
                None => format!("{first}-{last}"),
                Some(step) => match step?.0 {
                    step if step == 0 || step >= FIELD_SIZES[field] => first.to_string(),
                    step => format!("{first}-{last}/{step}"),
                },
            }
        }
        Some('/') => match number(&rest[1..])? {
            // Quartz ignores trailing text only after a step of two or more digits.
            (_, more) if !more.is_empty() && rest.len() - more.len() == 2 => return None,
            (0, _) => first.to_string(),
            (step, _) => format!("{first}/{step}"),
        },
        _ => first.to_string(),
    })
}

/// The number that `text` starts with, and the rest.
fn number(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest))
}

#[cfg(test)]
mod tests {
    use crate::import::spring::{Document, Properties};
    use crate::import::{Plan, Timing, elasticjob, setup};

    fn plan(cron: &str) -> Plan {
        let entries = vec![("elasticjob.jobs.job.cron".into(), cron.into())];
        let properties = Properties::of(&[Document { file: "f".into(), entries }], &[]).unwrap();
        let mut plan = elasticjob::read(&properties, &[], &setup());
        plan.notes.retain(|note| note.setting == "cron");
        plan
    }

    #[test]
    fn text_that_quartz_ignores_is_removed_and_noted() {
        for (typed, read) in [
            ("0 0 1 1 JAN/3 ?", "0 0 1 1 JAN ?"),
            ("0 0 1 ? * mon/2", "0 0 1 ? * MON"),
            ("0 0 1 ? * MON-FRI/2", "0 0 1 ? * MON-FRI"),
            ("0 0 1 ? * MONDAY-FRIDAY", "0 0 1 ? * MON"),
            ("0 0/0 * * * ?", "0 0 * * * ?"),
            ("0 */0 1-5/0 * * ?", "0 * 1 * * ?"),
            ("0 0-59/90 * * * ?", "0 0 * * * ?"),
            ("0 0 9，18 ? * MON、WED", "0 0 9 ? * MON"),
            ("0 0/15-30 9:30 * * ?*", "0 0/15 9 * * ?"),
            ("0 0 1,,2, ? * 2-6#1", "0 0 1,2 ? * 2-6"),
            ("0 0 1 * * ? * nightly", "0 0 1 * * ? *"),
        ] {
            let plan = plan(typed);
            assert_eq!(plan.jobs[0].timing, Timing::Cron(read.into()), "{typed}");
            assert!(!plan.jobs[0].is_disabled && plan.notes[0].reason.contains(read), "{plan:?}");
        }
    }

    #[test]
    fn an_expression_with_the_same_meaning_is_unchanged() {
        for cron in [
            "00 05/10 22-2/2 L-3W * ? 2030-2040",
            "0 /5 * ? july,Jan-March fril",
            "0 0 1 ? 1/3 Monday",
            "0 0 1 ? * 6#3",
            "0 0 1 15W * ？",
        ] {
            let plan = plan(cron);
            assert_eq!(plan.jobs[0].timing, Timing::Cron(cron.into()));
            assert!(plan.notes.is_empty() && !plan.jobs[0].is_disabled, "{plan:?}");
        }
    }

    #[test]
    fn an_ambiguous_expression_is_paused_or_rejected() {
        for cron in ["0 0 1 1w,15 * ?", "0 0 1 ? * 2,6#1"] {
            assert!(plan(cron).jobs[0].is_disabled && plan(cron).notes.len() == 1, "{cron}");
        }
        assert!(plan("0 0/5 * * *").errors[0].reason.contains("Quartz needs 6 or 7"));
    }
}
