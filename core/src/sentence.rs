//! Messages for operators. The template is kept apart from its values, so that it can be
//! translated.

use std::fmt;

/// Made by [`say!`](crate::say). It displays in English.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sentence {
    /// English, with a `{name}` for each value.
    pub template: &'static str,
    pub values: Vec<(&'static str, String)>,
}

/// `say!("{count} tasks wait", count = 3)`
#[macro_export]
macro_rules! say {
    ($template:literal $(, $name:tt = $value:expr)* $(,)?) => {
        $crate::sentence::Sentence {
            template: $template,
            values: vec![$((stringify!($name), $value.to_string())),*],
        }
    };
}

impl Sentence {
    /// Fills in a translation of the template. One pass, so that braces in a value stay text.
    pub fn fill(&self, template: &str) -> String {
        let mut parts = template.split('{');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let named = part.split_once('}').and_then(|(name, rest)| {
                Some([self.values.iter().find(|(known, _)| *known == name)?.1.as_str(), rest])
            });
            text.extend(named.unwrap_or(["{", part]));
        }
        text
    }
}

impl fmt::Display for Sentence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fill(self.template))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_translation_may_reorder_values_and_their_braces_stay_text() {
        let sentence = say!("{task} failed: {error} {}", task = "{error}", error = 7);
        assert_eq!(sentence.to_string(), "{error} failed: 7 {}");
        assert_eq!(sentence.fill("{error}：{task}"), "7：{error}");
    }
}
