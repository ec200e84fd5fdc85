//! Throttling of password guesses, and signing out.

use futures_util::future::join_all;

use crate::process::Process;
use crate::proxy::Proxy;
use crate::services::{Engine, eventually};
use crate::support::api::{Api, PASSWORD, Reply, escaped};
use crate::support::console_client::{ConsoleClient, SESSION};
use crate::support::rig::Rig;

const HOLD: &str = "action=hold&name=job&back=/";

async fn behind_proxy() -> Rig {
    let top_settings = "behind_proxy = true".into();
    Rig { top_settings, ..Rig::new(Engine::Sqlite).await }.with_accounts()
}

async fn try_from(console: &ConsoleClient, address: &str, password: &str) -> u16 {
    let request = console.form("/login", &format!("name=admin&password={}", escaped(password)));
    Reply::to(request.header("x-forwarded-for", address)).await.status
}

fn at(api: &Api, console: &ConsoleClient) -> ConsoleClient {
    let mut copy = console.clone();
    copy.api.origin = api.origin.clone();
    copy
}

#[tokio::test]
async fn guesses_from_other_addresses_are_slowed_and_lock_nobody_out() {
    let rig = behind_proxy().await;
    let (_server, api) = rig.api().await;
    let console = &ConsoleClient::signed_out(&api).await;
    for address in 1..=4 {
        for _ in 0..5 {
            assert_eq!(try_from(console, &format!("192.0.2.{address}"), "guess").await, 401);
        }
    }
    // An IPv6 client gains nothing from using other addresses in its /64, or from guessing
    // concurrently.
    let guesses = (1..=20)
        .map(|host| async move { try_from(console, &format!("2001:db8::{host}"), "guess").await });
    let statuses = join_all(guesses).await;
    assert_eq!(statuses.iter().filter(|status| **status != 429).count(), 3, "{statuses:?}");
    assert_eq!(try_from(console, "192.0.2.1", PASSWORD).await, 429);

    assert_eq!(try_from(console, "192.0.2.100", "a typing error").await, 401);
    assert_eq!(try_from(console, "192.0.2.100", PASSWORD).await, 303);
}

#[tokio::test]
async fn a_known_browser_is_not_throttled_with_its_address() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    let mut returning = ConsoleClient::signed_out(&api).await;
    let first_time = returning.try_password("admin", PASSWORD).await;
    returning.keep_cookies(&first_time);
    returning.cookies.remove(SESSION);

    let colleague = ConsoleClient::signed_in(&api, "viewer").await;
    let is_stopped = async |guesser: &ConsoleClient| {
        (guesser.try_password("admin", "guess").await.status == 429).then_some(())
    };
    eventually("the colleague is stopped", async || is_stopped(&colleague).await).await;
    assert_eq!(returning.try_password("admin", PASSWORD).await.status, 303);
    eventually("its own guesses are stopped", async || is_stopped(&returning).await).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sign_ins_reuse_their_hashing_memory() {
    let rig = behind_proxy().await;
    let (server, api) = rig.api().await;
    let resident_megabytes = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let kilobytes = status.split_once("RssAnon:").unwrap().1.split_whitespace().next();
        kilobytes.unwrap().parse::<u64>().unwrap() >> 10
    };
    let console = ConsoleClient::signed_out(&api).await;
    assert_eq!(try_from(&console, "192.0.2.1", PASSWORD).await, 303);
    let before = resident_megabytes();
    for _ in 0..12 {
        assert_eq!(try_from(&console, "192.0.2.1", PASSWORD).await, 303);
    }
    // One password check needs 19 MiB.
    assert!(resident_megabytes() < before + 15, "from {before} to {}", resident_megabytes());
}

#[tokio::test]
async fn signing_out_permanently_ends_every_copy_of_the_session_on_every_server() {
    let rig = Rig::mysql().await.with_accounts();
    let ((first_server, first), (_second_server, second)) = (rig.api().await, rig.api().await);
    let (mut user, elsewhere) = (
        ConsoleClient::signed_in(&first, "root").await,
        ConsoleClient::signed_in(&first, "root").await,
    );
    let earlier = user.clone();
    let again = user.try_password("root", PASSWORD).await;
    user.keep_cookies(&again);
    assert_eq!(at(&second, &user).get("tasks").await.status, 200);

    let mut misspelt = user.clone();
    let cookie = misspelt.cookies.remove(SESSION).unwrap();
    misspelt.cookies.insert("taskbell%5Fsession".into(), cookie);
    assert_eq!(earlier.post("/logout", "").await.status, 303);
    let assert_ended = async |api: &Api| {
        for copy in [&user, &earlier, &misspelt].map(|client| at(api, client)) {
            assert_eq!(copy.post("/apps/shop/act", HOLD).await.status, 401);
            assert_eq!(copy.get("tasks").await.status, 401);
            assert!(copy.get("/").await.header("location").starts_with("/login"));
        }
        assert!(at(api, &elsewhere).is_signed_in().await);
    };
    assert_ended(&first).await;
    assert_ended(&second).await;

    // An app that is added later has no record of the sign-out.
    drop(first_server);
    let billing = Rig { app: "billing".into(), ..Rig::new(Engine::Sqlite).await };
    let restarted_server = rig.server_with(&billing.app_section()).await;
    let restarted = Api::of(&restarted_server).await;
    assert_eq!(at(&restarted, &elsewhere).get("/apps/billing/tasks").await.status, 200);
    assert_eq!(at(&restarted, &user).post("/apps/billing/act", HOLD).await.status, 401);
    assert_ended(&restarted).await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskAudit").await, ["0"]);
}

#[tokio::test]
async fn a_sign_out_during_an_outage_reaches_other_servers_after_it() {
    let rig = Rig::mysql().await.with_accounts();
    let (_other_server, other) = rig.api().await;
    let database = Proxy::to(&rig.db.url).await;
    let text = std::fs::read_to_string(rig.configure("")).unwrap();
    let config = rig.file("proxied.toml", text.replace(&rig.db.url, &database.url));
    let server = Process::start("taskbell", &["server", "--config", &config], &[]);
    let user = ConsoleClient::signed_in(&Api::of(&server).await, "admin").await;

    database.cut();
    assert_eq!(user.post("/logout", "").await.status, 303);
    assert!(!user.is_signed_in().await);
    database.restore();
    let copy = at(&other, &user);
    eventually("the other server knows", async || (!copy.is_signed_in().await).then_some(())).await;
}
