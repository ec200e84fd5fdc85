//! Tests of loading the configuration.

use tempfile::TempDir;

use super::*;

const SAMPLE: &str = r#"
broker_url = "amqp://guest:hunter2@127.0.0.1:5672/%2f"
lease = "20s"
canary_fallback = "1m"

[apps.my-shop]
database_url = "mysql://user:hunter2@127.0.0.1:3306/shop"
column_time_zone = "+08:00"

[apps.Blog]
database_url = "sqlite://blog.db"
canary_fallback = "5s"

[handlers.report]
command = ["./report.sh", "--Full", ""]
max_attempts = 2

[handlers."Order.Expire"]
url = "http://user:hunter2@127.0.0.1:9000/expire?key=hunter2"
method = "put"
headers = { X-Api-Key = "hunter2" }
"#;

pub(super) struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(self, name: &str, text: &str) -> Self {
        std::fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    pub fn load(&self, text: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let path = self.0.path().join("taskbell.toml");
        std::fs::write(&path, text).unwrap();
        Config::load_with(Some(&path), owned(variables))
    }
}

fn owned(variables: &[(&str, &str)]) -> BTreeMap<String, String> {
    variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn http<'a>(config: &'a Config, name: &str) -> &'a HttpConfig {
    match &config.handlers[&Name::fold(name)].action {
        Action::Http(http) => http,
        other => panic!("{other:?}"),
    }
}

fn command<'a>(config: &'a Config, name: &str) -> &'a CommandConfig {
    match &config.handlers[&Name::fold(name)].action {
        Action::Command(command) => command,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_empty_configuration_gives_the_defaults() {
    let config = Config::load_with(None, BTreeMap::new()).unwrap();
    assert_eq!(config.listen.to_string(), "127.0.0.1:8420");
    assert_eq!((config.namespace.as_str(), config.slots), ("taskbell", None));
    let times = [config.poll_interval, config.lease, config.shutdown_grace];
    assert_eq!(times.map(|time| time.as_secs()), [1, 10, 30]);
    assert_eq!((&config.broker_url, &config.lock_url), (&None, &None));
    assert!(config.app("shop").unwrap_err().to_string().contains("no app is configured"));
}

#[test]
fn names_are_normalized_and_values_are_kept() {
    let folder = Folder::new();
    let config = folder.load(SAMPLE, &[]).unwrap();
    let shop = &config.apps["my-shop"];
    let blog = config.app(" BLOG").unwrap();
    assert_eq!(shop.column_time_zone, Some(Offset::constant(8)));
    assert_eq!(shop.canary_fallback, Some(Duration::from_secs(60)));
    assert_eq!((blog.0, blog.1.canary_fallback), ("blog", Some(Duration::from_secs(5))));
    assert_eq!(command(&config, "report").arguments, ["--Full", ""]);
    assert_eq!(command(&config, "report").folder, folder.0.path());
    assert_eq!(http(&config, "order.expire").method, "PUT");
    assert_eq!(http(&config, "order.expire").headers["x-api-key"], "hunter2");
    assert!(config.app("shop").unwrap_err().to_string().ends_with("has blog, my-shop"));
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn an_app_inherits_retention_unless_it_overrides_it() {
    let folder = Folder::new();
    let retention = |text: &str, app: &str| {
        folder.load(text, &[]).map(|config| config.apps[app].retention.to_string())
    };
    assert_eq!(retention(SAMPLE, "blog").unwrap(), "history_retention 30d");

    let own = "[apps.Blog]\nhistory_retention = ' Forever'\ndone_task_retention = 'forever'";
    let general = "history_retention = '36h'\ndone_task_retention = '1 week'";
    let text = format!("{general}\n{}", SAMPLE.replace("[apps.Blog]", own));
    assert_eq!(retention(&text, "blog").unwrap(), "history_retention forever");
    assert_eq!(
        retention(&text, "my-shop").unwrap(),
        "history_retention 36h, done_task_retention 7d"
    );

    for meant_as_off in ["0", "'0s'", "'never'", "false", "'-1d'"] {
        let text = format!("history_retention = {meant_as_off}\n{SAMPLE}");
        let error = retention(&text, "blog").unwrap_err().to_string();
        assert!(error.starts_with("history_retention: ") && error.contains("forever"), "{error}");
    }
}

#[test]
fn executors_need_both_a_token_and_a_list() {
    let folder = Folder::new().with("token", "a-token-of-16-chars\r\n");
    let load = |settings: &str, variables: &[(&str, &str)]| {
        let config = folder.load(&format!("{SAMPLE}[apps.Blog.xxl_job]\n{settings}"), variables);
        config.map(|config| config.apps["blog"].xxl_job.clone()).map_err(|error| error.to_string())
    };
    assert_eq!(load("access_token = ''", &[]), Ok(None));
    let listed = [("TASKBELL_APPS__BLOG__XXL_JOB__EXECUTORS", "10.0.3.0/24, billing:9999")];
    let both = load("access_token_file = 'token'", &listed).unwrap().unwrap();
    assert_eq!(both.access_token.expose(), "a-token-of-16-chars");
    assert!(both.allow("http://billing:9999").is_ok() && both.allow("http://billing").is_err());
    for (settings, cause) in [
        ("access_token_file = 'token'", ": executors is missing"),
        ("executors = ['billing']", ": access_token is missing"),
        ("executors = []", ".executors: the list is empty"),
        ("access_token = 'default_token'", ".access_token: needs 16 characters"),
        ("access_token = 'a-token-of-16-charś'", ".access_token: goes in a header"),
        ("token = 'a'", ".token: unknown setting"),
    ] {
        let error = load(settings, &[]).unwrap_err();
        assert!(error.starts_with(&format!("apps.blog.xxl_job{cause}")), "{error}");
    }
}

#[test]
fn equivalent_encodings_and_spellings_load_the_same() {
    let folder = Folder::new();
    let clean = folder.load(SAMPLE, &[]).unwrap();
    for text in [
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")),
        format!("lock_url = ''\nslots = ' '\nlisten = 'localhost:8420'\n{SAMPLE}"),
        SAMPLE.replace("\"Order.Expire\"", "order.expire"),
        SAMPLE.replace("lease = \"20s\"", "LEASE = ' 20 seconds '"),
        SAMPLE.replace("+08:00", "GMT+8"),
        SAMPLE.replace("max_attempts = 2", "max_attempts = '2'"),
    ] {
        assert_eq!(folder.load(&text, &[]).unwrap(), clean, "{text}");
    }
}

#[test]
fn a_command_for_a_user_has_a_clean_environment_unless_it_says_otherwise() {
    for (settings, is_clean) in [
        ("", false),
        ("clean_env = 'TRUE'", true),
        ("user = 1000", true),
        ("user = 'ann'\nclean_env = false", false),
    ] {
        let config = Folder::new().load(&format!("[handlers.a]\ncommand = 'a'\n{settings}"), &[]);
        assert_eq!(command(&config.unwrap(), "a").clean_env, is_clean, "{settings}");
    }
}

#[test]
fn a_type_may_extend_another() {
    let text = "[handlers.order]\ncommand = 'a'\n[handlers.order.timeout]\ncommand = 'b'";
    let config = Folder::new().load(text, &[]).unwrap();
    assert_eq!(command(&config, "order").program, "a");
    assert_eq!(command(&config, "order.timeout").program, "b");
}

#[test]
fn variables_win_over_the_file() {
    let variables = [
        ("TASKBELL_LEASE", "3s"),
        ("TASKBELL_BROKER_URL", ""),
        ("TASKBELL_APPS__MY_SHOP__DATABASE_URL", "sqlite://Shop.db"),
        ("TASKBELL_HANDLERS__ORDER_EXPIRE__HEADERS__X_API_KEY", "other"),
        ("TASKBELL_HANDLERS__REPORT__COMMAND", r#"["my report", "-v"]"#),
    ];
    let config = Folder::new().load(SAMPLE, &variables).unwrap();
    assert_eq!(config.lease, Duration::from_secs(3));
    assert!(config.broker_url.is_some());
    assert_eq!(config.apps["my-shop"].database_url.expose(), "sqlite://Shop.db");
    assert_eq!(config.apps["my-shop"].column_time_zone, Some(Offset::constant(8)));
    let headers = &http(&config, "order.expire").headers;
    assert_eq!(headers.values().collect::<Vec<_>>(), ["other"]);
    assert_eq!(command(&config, "report").program, "my report");
}

#[test]
fn variables_alone_are_enough_and_unrelated_ones_are_ignored() {
    let variables = owned(&[
        ("TASKBELL_APPS__SHOP__DATABASE_URL", "sqlite://shop.db"),
        ("TASKBELL_HANDLERS__ORDER__EXPIRE__URL", "http://127.0.0.1:9000"),
        ("TASKBELL_HANDLERS__ORDER__EXPIRE__HEADERS__X_TOKEN", "t"),
        ("TASKBELL_APP", "shop"),
        ("TASKBELL_DATABASE_URL", "sqlite://other.db"),
        ("TASKBELL_TEST_BROKER_URL", "amqp://127.0.0.1"),
        ("TASKBELL_PORT", "tcp://127.0.0.1:8420"),
    ]);
    let config = Config::load_with(None, variables).unwrap();
    assert_eq!(config.apps.keys().collect::<Vec<_>>(), ["shop"]);
    assert_eq!(http(&config, "order.expire").headers["x-token"], "t");
}

#[test]
fn secrets_come_from_files_beside_the_configuration() {
    let folder = (Folder::new().with("db", "\u{feff}sqlite://secret.db\r\n").with("empty", "\n"))
        .with("headers", "Authorization: Bearer a:b\r\n\r\nX-Team: pay\r\n");
    let text = "[apps.a]\ndatabase_url_file = 'db'\n\
                [handlers.b]\nurl = 'http://127.0.0.1'\nheaders_file = 'headers'";
    let config = folder.load(text, &[]).unwrap();
    assert_eq!(config.apps["a"].database_url.expose(), "sqlite://secret.db");
    assert_eq!(http(&config, "b").headers["authorization"], "Bearer a:b");

    let config = folder.load(text, &[("TASKBELL_APPS__A__DATABASE_URL", "sqlite://x")]).unwrap();
    assert_eq!(config.apps["a"].database_url.expose(), "sqlite://x");
    let config = folder.load(SAMPLE, &[("TASKBELL_APPS__BLOG__DATABASE_URL_FILE", "db")]).unwrap();
    assert_eq!(config.apps["blog"].database_url.expose(), "sqlite://secret.db");

    let error = folder.load("lock_url_file = 'empty'", &[]).unwrap_err();
    assert_eq!(error.to_string(), "lock_url_file: the file empty is empty");
}

#[test]
fn a_mistake_names_the_setting_and_the_cause_but_no_password() {
    for (text, expected) in [
        ("\nlock_url = \"redis://:hunter2@h", "line 2"),
        ("lock_url = redis://:hunter2@h", "line 1"),
        ("lock_url = 'a'\nlock_url = 'redis://:hunter2@h'", "duplicate key"),
        ("lock_url\u{a0}= 'redis://:hunter2@h'", "the line holds a no-break or wide space"),
        ("lock_url = “redis://:hunter2@h”", "the line holds a curly quote"),
        ("[handlers.a]\ncommand = ['a'，'hunter2']", "the line holds a full-width character"),
        ("leese = '5s'", "leese: unknown setting; expected one of"),
        ("lease = 10", "lease: \"10\" is not a duration with a unit"),
        ("lease = '500ms'", "lease: \"500ms\" is too short; the minimum is 1s"),
        ("lease = ['hunter2']", "lease: expected one value"),
        ("slots = 0", "slots: \"0\" is not a whole number"),
        ("listen = 'amqp://u:hunter2@h'", "listen: a URL is not an IP address"),
        ("namespace = 'a.b'", "namespace: \"a.b\" must be"),
        ("broker_url = 'http://u:hunter2@h'", "broker_url: "),
        ("lock_url = 'u:hunter2@h'", "lock_url: "),
        ("lock_url_file = 'redis://:hunter2@h'", "lock_url_file: cannot read"),
        ("lock_url = 'redis://h'\nlock_url_file = 'f'", "lock_url is set too"),
        ("[apps]\nshop = 'mysql://u:hunter2@h/d'", "apps.shop: expected settings under"),
        ("[[apps]]\nname = 'shop'", "apps: expected settings under a heading [apps.NAME]"),
        ("[apps.a]", "apps.a: database_url is missing"),
        ("[apps.a]\n[apps.A]", "apps.a is given twice"),
        ("[apps.'a b']", "apps: the name \"a b\" must be"),
        ("[apps.a]\nurl = 'mysql://u:hunter2@h/d'", "apps.a.url: unknown setting"),
        ("[apps.a]\nlease = '5s'", "general settings go above"),
        ("[apps.a]\ndatabase_url = 'oracle://u:hunter2@h/d'", "apps.a.database_url: "),
        ("[apps.a]\ncolumn_time_zone = 'Europe/Paris'", "apps.a.column_time_zone: "),
        ("[handlers.a.b]", "handlers.\"a.b\": needs a command or a url"),
        ("[handlers.a.b]\n[handlers.'a.b']", "\"a.b\" is given twice"),
        ("[handlers.taskbell.ping]\ncommand = 'x'", "built in"),
        ("[handlers.a]\ncommand = 'x -p hunter2'", "handlers.a.command: expected a list"),
        ("[handlers.a]\ncommand = []", "handlers.a.command: expected a list"),
        ("[handlers.a]\ncommand = 'x'\nurl = 'http://h'", "keep one"),
        ("[handlers.a]\ncommand = 'x'\nmethod = 'GET'", "go with a url"),
        ("[handlers.a]\ncommand = 'x'\nawait_signal = '1h'", "goes with a url"),
        ("[handlers.a]\nurl = 'http://h'\nmethod = 'GET'\nawait_signal = '1h'", "with a body"),
        ("[handlers.a]\nurl = 'h/hunter2'", "handlers.a.url: must start with http://"),
        ("[handlers.a]\nheaders = { a = \"hunter2\\nx\" }", "the value of a holds"),
        ("[handlers.a]\nheaders = 'hunter2'", "handlers.a.headers: expected a table"),
        ("[handlers.a]\ntimeout = '0s'", "handlers.a.timeout: \"0s\" is too short"),
        ("[handlers.a]\nconcurrency = 0", "handlers.a.concurrency: \"0\" is not a whole number"),
        ("[handlers.a]\nmemory = 512", "handlers.a.memory: \"512\" is not a size with a unit"),
        ("[handlers.a]\ncpu_time = 60", "handlers.a.cpu_time: \"60\" is not a duration"),
        ("[handlers.a]\nclean_env = 'y'", "handlers.a.clean_env: \"y\" is not true or false"),
        ("[handlers.a]\nfolder = '~/jobs'", "handlers.a.folder: no shell expands"),
        ("[handlers.a]\nurl = 'http://h'\nmemory = '1G'", "go with a command"),
        (
            "memory_capacity = '1G'\n[handlers.a]\nmemory = '1025M'",
            "handlers.a.memory: \"1025M\" is more than the memory_capacity of 1GiB",
        ),
    ] {
        let error = format!("{:#}", Folder::new().load(text, &[]).unwrap_err());
        assert!(error.contains(expected), "{text}: {error}");
        assert!(!error.contains("hunter2") && !error.contains('\n'), "{text}: {error}");
    }
}

#[test]
fn a_wrong_variable_is_named() {
    for variable in ["TASKBELL_LEASE", "TASKBELL_APPS__BLOG__DATABASE"] {
        let error = Folder::new().load(SAMPLE, &[(variable, "soon")]).unwrap_err();
        assert!(error.to_string().contains(&format!("(from {variable})")), "{error}");
    }
}
