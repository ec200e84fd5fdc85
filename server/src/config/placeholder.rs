//! Detects placeholders such as `${NAME}`, which other tools expand and Taskbell does not.

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// Whether `text` contains `$NAME` or `{{ name }}` as a word. A password can also match by chance.
pub fn may_have_placeholder(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !"$_".contains(c));
    words.any(|word| word.strip_prefix('$').is_some_and(is_variable))
        || text.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}"))
}

/// Returns the host and port, if `text` is a URL.
fn host(text: &str) -> Option<&str> {
    let (scheme, rest) = text.trim().split_once("://")?;
    let host = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+').then_some(host)
}

/// Whether `text` contains `${NAME}` or `$(NAME)`. `$NAME` and `{{ name }}` count only as the whole
/// text or in a URL's host.
pub fn has_placeholder(text: &str) -> bool {
    let between =
        |open, close| text.split(open).skip(1).filter_map(move |rest| rest.split_once(close));
    between("${", '}').any(|(name, _)| name.starts_with(|c: char| c.is_alphabetic() || c == '_'))
        || between("$(", ')').any(|(name, _)| is_variable(name))
        || host(text).is_some_and(may_have_placeholder)
        || text.trim().strip_prefix('$').is_some_and(is_variable)
        || (text.trim().starts_with("{{") && text.trim().ends_with("}}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::config::tests::Folder;

    fn load(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
        let folder = Folder::new().with("secret", "mysql://u:${hunter2}@db/shop");
        folder.load(text, variables).map_err(|error| error.to_string())
    }

    #[test]
    fn an_unexpanded_placeholder_is_rejected_with_its_setting() {
        let url = "apps.my-shop.database_url = 'mysql://u:${hunter2}@db/shop'";
        for (text, setting) in [
            (url, "apps.my-shop.database_url"),
            ("apps.a.database_url = 'mysql://u:hunter2@$DB_HOST/x'", "apps.a.database_url"),
            ("lock_url = 'redis://:${hunter2}@cache'", "lock_url"),
            ("cookie_secret = '${hunter2_0123456789_0123456789_0123456789}'", "cookie_secret"),
            ("handlers.a.command = ['${hunter2}/run']", "handlers.a.command"),
            ("handlers.a = { command = 'run', user = '$USER' }", "handlers.a.user"),
            ("handlers.a.url = 'http://h/${hunter2}'", "handlers.a.url"),
            ("handlers.a = { url = 'http://h', headers.key = '${hunter2}' }", "handlers.a.headers"),
        ] {
            let error = load(text, &[]).unwrap_err();
            assert!(error.starts_with(&format!("{setting}: holds a placeholder")), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
        let variable = "TASKBELL_APPS__MY_SHOP__DATABASE_URL";
        assert!(load(url, &[]).unwrap_err().ends_with(variable));
        load(url, &[(variable, "mysql://db/shop")]).unwrap();
        load("apps.shop.database_url_file = 'secret'", &[]).unwrap();
        load("handlers.a.command = ['sh', '-c', 'echo ${HOME}']", &[]).unwrap();
    }

    #[test]
    fn a_dollar_sign_alone_is_no_placeholder() {
        for text in ["${A}", "u:${db.password}@h", "${A:-b}", "x$(TOKEN)", "$TOKEN", "{{ a.b }}"] {
            assert!(has_placeholder(text), "{text}");
        }
        for text in ["pa$$WORD", "$argon2id$v=19$M", "a${", "${1}", "$(date)", "$", "{a}"] {
            assert!(!has_placeholder(text), "{text}");
        }
    }
}
