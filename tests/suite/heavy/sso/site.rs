//! The fixture: a provider, and two servers with no accounts behind nginx at `/taskbell`.

use serde_json::{Value, json};

use super::nginx::{self, Nginx};
use crate::admin::console::browser::Browser;
use crate::admin::console::driver::Driver;
use crate::admin::console::locators::*;
use crate::process::Process;
use crate::remote::xxl_job::executor::Port;
use crate::services::{Engine, eventually, unique_name};
use crate::support::api::{Api, COOKIE_SECRET, token_section};
use crate::support::console_client::{ConsoleClient, SESSION};
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

pub const SECRET: &str = "the client's secret +/=%";
pub const OPS: &str = "[sso.groups.ops]\nrole = 'viewer'";
const GROUPS: &str = "
    [sso.groups.'/ops/Admins']
    roles.shop = 'admin'
    [sso.groups.'team.payments']
    roles.billing = 'admin'
    [sso.groups.'运维']
    roles.shop = 'operator'
";

fn people() -> Value {
    let teams = (1..300).map(|team| format!("CN=Team {team},OU=Groups,DC=example,DC=com"));
    json!({
        "ann": {
            "preferred_username": "ann@example.com",
            "name": "Ann Lee",
            "groups": ["ops", "/ops/Admins", "unknown"],
            "realm_access": {"roles": ["运维"]},
        },
        // Against the standard, some providers send these two as strings.
        "li": {
            "preferred_username": "李雷",
            "groups": "运维",
            "updated_at": "2024-05-06T07:08:09.000Z",
            "email_verified": "true",
        },
        "many": {"groups": Vec::from_iter(teams.chain(["ops".into()]))},
        "eve": {"groups": ["/OPS/Admins", "team"]},
        "new": {},
    })
}

pub struct Site {
    pub rig: Rig,
    /// The `public_url`.
    pub url: String,
    pub issuer: String,
    /// The end of the configuration file.
    pub settings: String,
    /// The second server takes the callbacks, and the first everything else.
    pub servers: [Process; 2],
    pub stack: OwnStack,
    billing: Rig,
    _nginx: Nginx,
}

impl Site {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// With the option `--tls`, the provider has a private CA, which the servers trust.
    pub async fn start_with(options: &[&str]) -> Self {
        let (stack, [issuer]) = OwnStack::start(options, ["oidc"]);
        let port = Port::reserve();
        let url = format!("{}/taskbell", nginx::origin(&port));
        let mut rig = Rig::new(Engine::Sqlite).await;
        rig.top_settings = format!("public_url = '{url}'\ncookie_secret = '{COOKIE_SECRET}'");
        rig.file("client-secret", SECRET);
        let billing = Rig { app: "billing".into(), ..Rig::new(Engine::Sqlite).await };
        let settings = format!(
            "[sso]\nissuer = '{issuer}/'\nclient_id = 'taskbell'\n\
             client_secret_file = 'client-secret'\nscopes = ['groups']\n{OPS}\n{GROUPS}"
        );
        let path = rig.configure(&format!("{}{settings}", billing.app_section()));
        let ca = stack.folder.path().join("tls/ca.pem");
        let trust = Vec::from_iter(ca.exists().then(|| ("SSL_CERT_FILE", ca.to_str().unwrap())));
        let servers =
            [(); 2].map(|()| Process::start("taskbell", &["server", "--config", &path], &trust));
        let routes = [
            ("/taskbell/", Api::of(&servers[0]).await.origin),
            ("/taskbell/login/sso/callback", Api::of(&servers[1]).await.origin),
        ];
        let _nginx = Nginx::start(port, &routes).await;
        let site = Self { rig, url, issuer, settings, servers, stack, billing, _nginx };
        site.set_provider(json!({}));
        site
    }

    pub async fn browser(&self) -> Browser {
        Browser::new(Driver::start().await, &self.url)
    }

    /// Replaces text in the settings, and returns the file's path.
    pub fn edit(&mut self, old: &str, new: &str) -> String {
        assert!(self.settings.contains(old), "{old}");
        self.settings = self.settings.replacen(old, new, 1);
        self.rig.configure(&format!("{}{}", self.billing.app_section(), self.settings))
    }

    /// Waits until both servers have the latest edit, by adding a token after it.
    pub async fn until_reloaded(&mut self) {
        let name = unique_name();
        self.edit("", &token_section(&name, "role = 'viewer'"));
        for server in &self.servers {
            let api = Api::of(server).await.acting_as(&name);
            let is_known = async || (api.get("/api/v1/apps").await.status == 200).then_some(());
            eventually("the server reloads", is_known).await;
        }
    }

    /// Sets what differs from the defaults in scripts/services/oidc/provider.mjs.
    pub fn set_provider(&self, mut settings: Value) {
        settings["redirectUri"] = format!("{}/login/sso/callback", self.url).into();
        settings["people"] = people();
        let folder = self.stack.folder.path().join("oidc");
        std::fs::write(folder.join("draft"), settings.to_string()).unwrap();
        std::fs::rename(folder.join("draft"), folder.join("settings.json")).unwrap();
    }

    /// Counts the provider's requests of one kind, such as `GET /jwks`.
    pub fn requests(&self, kind: &str) -> usize {
        let log = std::fs::read_to_string(self.stack.folder.path().join("oidc/log")).unwrap();
        log.matches(&format!("request {kind}\n")).count()
    }

    /// The sign-in page must be open.
    pub async fn go_to_provider(&self, b: &Browser) {
        b.click(&link("Sign in with single sign-on")).await;
        b.sees(HEADING, "Provider").await;
    }

    pub async fn answer_provider(&self, b: &Browser, name: &str) {
        b.fill(&field("Name"), name).await;
        b.press(&button("Continue")).await;
    }

    pub async fn sign_in(&self, b: &Browser, name: &str) {
        self.go_to_provider(b).await;
        self.answer_provider(b, name).await;
    }

    /// First ends the browser's sessions, here and at the provider.
    pub async fn open_afresh(&self, b: &Browser) {
        // A page that refreshes itself would log an error once its session is gone.
        b.driver.post("/url", json!({"url": "about:blank"})).await.unwrap();
        b.driver.devtools("Network.clearBrowserCookies", json!({})).await;
        b.open("/").await;
    }

    pub async fn sign_in_afresh(&self, b: &Browser, name: &str) {
        self.open_afresh(b).await;
        self.sign_in(b, name).await;
    }

    pub async fn cookie(&self, b: &Browser, name: &str) -> Option<String> {
        let cookies = b.driver.get("/cookie").await.unwrap();
        let cookie = cookies.as_array().unwrap().iter().find(|cookie| cookie["name"] == name)?;
        Some(cookie["value"].as_str().unwrap().to_owned())
    }

    /// A client of the first server, with the browser's session.
    pub async fn copy_session(&self, b: &Browser) -> ConsoleClient {
        let session = self.cookie(b, SESSION).await.expect("the browser has a session");
        let api = Api::of(&self.servers[0]).await;
        ConsoleClient { api, cookies: [(SESSION.into(), session)].into(), form_token: None }
    }

    /// The role of the browser's session in each app, or the status with which the API refuses it.
    pub async fn roles(&self, b: &Browser) -> Value {
        let answer = self.copy_session(b).await.get("/api/v1/apps").await;
        if answer.status != 200 {
            return answer.status.into();
        }
        let role = |app: &Value| (app["name"].as_str().unwrap().to_owned(), app["role"].clone());
        answer.expect(200)["items"].as_array().unwrap().iter().map(role).collect()
    }
}
