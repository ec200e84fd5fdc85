//! Signing in, and when a session ends.

use argon2::Argon2;
use argon2::password_hash::PasswordHasher;
use url::Url;

use crate::services::{Engine, eventually};
use crate::support::api::{COOKIE_SECRET, PASSWORD, Reply, escaped, token, user_section};
use crate::support::console_client::{ConsoleClient, SESSION};
use crate::support::rig::Rig;

async fn rig() -> Rig {
    Rig::new(Engine::Sqlite).await.with_accounts()
}

#[tokio::test]
async fn a_session_works_on_every_server_until_its_account_changes() {
    let mut rig = rig().await;
    let (_first, first) = rig.api().await;
    let (_second, second) = rig.api().await;
    let mut users = Vec::new();
    for name in ["admin", "operator", "root"] {
        let mut user = ConsoleClient::signed_in(&first, name).await;
        user.api.origin = second.origin.clone();
        assert_eq!(user.post("/apps/shop/act", "action=hold&name=job&back=/").await.status, 303);
        users.push(user);
    }
    let [admin, operator, root] = &users[..] else { unreachable!() };
    let mut reconfigure = |old: &str, new: &str| {
        assert!(rig.top_settings.contains(old));
        rig.top_settings = rig.top_settings.replace(old, new);
        rig.configure("");
    };
    let ends = async |user: &ConsoleClient| {
        eventually("the session ends", async || (!user.is_signed_in().await).then_some(())).await;
        assert_eq!(user.get("tasks").await.status, 401);
    };

    let hash = Argon2::default().hash_password(b"another password").unwrap();
    reconfigure(
        user_section("admin", "").trim_end(),
        &format!("[users.admin]\npassword_hash = '{hash}'"),
    );
    ends(admin).await;
    assert!(operator.is_signed_in().await);
    reconfigure(&user_section("operator", "roles = { shop = 'operator' }"), "");
    ends(operator).await;

    reconfigure(&user_section("root", "role = 'admin'"), &user_section("root", "role = 'viewer'"));
    let is_demoted = async || (root.get("/apps/shop/new-task").await.status == 403).then_some(());
    eventually("the new role holds", is_demoted).await;
    reconfigure(COOKIE_SECRET, &COOKIE_SECRET.to_uppercase());
    ends(root).await;
}

#[tokio::test]
async fn password_guessing_is_throttled() {
    let rig = rig().await;
    let (server, api) = rig.api().await;
    let guesser = ConsoleClient::signed_out(&api).await;
    // Do not expect an exact count: on a slow machine, early failures may expire, which they do
    // after a minute.
    let mut guesses = 0;
    let stopped = eventually("a guess is not even checked", async || {
        let answer = guesser.try_password(["admin", "ADMIN "][guesses % 2], "hunter2").await;
        assert!(!answer.header("set-cookie").contains(SESSION));
        guesses += 1;
        Some(answer).filter(|reply| reply.status != 401)
    });
    let stopped = stopped.await;
    assert!(stopped.status == 429 && guesses > 5, "{guesses}: {stopped:?}");
    let wait: u32 = stopped.header("retry-after").parse().unwrap();
    assert!(stopped.text.contains(&format!("Try again in {wait} seconds.")));
    assert_eq!(guesser.try_password("admin", PASSWORD).await.status, 429);
    assert!(ConsoleClient::signed_in(&api, "operator").await.is_signed_in().await);
    assert!(!server.log().contains("hunter2"));
}

#[tokio::test]
async fn behind_a_proxy_each_client_is_throttled_separately() {
    let mut rig = Rig::new(Engine::Sqlite).await;
    rig.top_settings = "behind_proxy = true".into();
    let rig = rig.with_accounts();
    let (_server, api) = rig.api().await;
    let console = ConsoleClient::signed_out(&api).await;
    let status_from = async |client: &str, password: &str| {
        let request = console.form("/login", &format!("name=admin&password={}", escaped(password)));
        Reply::to(request.header("x-forwarded-for", format!("192.0.2.2, {client}"))).await.status
    };
    eventually("the guesser is stopped", async || {
        (status_from("192.0.2.1", "guess").await == 429).then_some(())
    })
    .await;
    assert_eq!(status_from("192.0.2.2", PASSWORD).await, 303);
}

#[tokio::test]
async fn links_and_forms_are_not_trusted() {
    let rig = rig().await;
    let (_server, api) = rig.api().await;
    let admin = ConsoleClient::signed_in(&api, "admin").await;
    back_stays_on_this_site(&admin).await;
    a_large_body_is_refused(&admin, &rig).await;

    // Only `taskbell dev` allows signing in by link, and an API token is never accepted as a
    // password.
    let mut console = ConsoleClient::signed_out(&api).await;
    let page = console.get(&format!("/login?token={}", token("admin"))).await;
    console.keep_cookies(&page);
    assert!(page.status == 200 && !console.is_signed_in().await);
    assert_eq!(console.try_password("token:admin", &token("admin")).await.status, 401);

    let request = console.form("/login", &format!("name=root&password={}", escaped(PASSWORD)));
    let answer = Reply::to(request.header("x-forwarded-proto", "https")).await;
    for part in [SESSION, "; HttpOnly", "; SameSite=Lax", "; Secure"] {
        assert!(answer.header("set-cookie").contains(part), "{part}: {answer:?}");
    }
}

/// The test only reads these addresses from the responses. It never requests them.
async fn back_stays_on_this_site(admin: &ConsoleClient) {
    let home = Url::parse(&admin.api.origin).unwrap();
    let own = "/apps/shop/tasks?search=a%20b";
    let foreign = [
        "https://other.example/",
        "//other.example",
        "/apps/../other",
        "/apps/%2E%2e/other",
        "/\\other.example",
        "\\\\other.example",
        "/\t/other.example",
        " //other.example",
        "/\r\nlocation: //other.example",
        "javascript:void(0)",
    ];
    for back in foreign.into_iter().chain([own]) {
        let field = format!("back={}", escaped(back));
        let mut answers = vec![
            admin.get(&format!("/login?{field}")).await,
            admin.get(&format!("/preferences?{field}")).await,
            admin.post("/apps/shop/act", &format!("action=release&name=&{field}")).await,
        ];
        // Checking a password is slow, so only two cases go through the sign-in form.
        if back == own || back == foreign[1] {
            let form = format!("name=admin&password={}&{field}", escaped(PASSWORD));
            answers.push(admin.post("/login", &form).await);
        }
        for answer in answers {
            assert_eq!(answer.status, 303, "{back:?}: {answer:?}");
            let expected = home.join(if back == own { own } else { "/" });
            assert_eq!(home.join(answer.header("location")), expected, "{back:?}");
        }
    }
}

async fn a_large_body_is_refused(admin: &ConsoleClient, rig: &Rig) {
    const MAX_BYTES: usize = 1 << 20;
    let token = format!("&form_token={}", escaped(admin.form_token.as_ref().unwrap()));
    // Exceed the limit by only one byte, so that the whole body is sent before the server closes
    // the connection.
    for (path, bytes, status) in [
        ("/login", MAX_BYTES + 1, 413),
        ("/apps/shop/new-task", MAX_BYTES + 1, 413),
        ("/apps/shop/new-task", MAX_BYTES, 303),
    ] {
        let start = format!("id={bytes}&type=job&priority=2&padding=");
        let form = start.clone() + &"x".repeat(bytes - start.len() - token.len());
        let answer = admin.post(path, &form).await;
        assert_eq!(answer.status, status, "{path}: {}", answer.text);
        assert_eq!(answer.text.contains("larger than 1048576 bytes"), status == 413);
    }
    assert_eq!(rig.sql("SELECT id FROM Task").await, [MAX_BYTES.to_string()]);
}
