//! Tests of the requests to chat services, and of how their responses are read.

use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::Value;
use taskbell_core::admin::issue::Kind;
use taskbell_core::say;

use super::*;
use crate::config::{Hook, Service};
use crate::language::Language;
use crate::outbound::Secrets;

const URL: &str = "https://chat.example/send?access_token=hunter2";
const CHATS: [(Service, &str, usize); 4] = [
    (Service::Slack, "/text", 4000),
    (Service::DingTalk, "/text/content", 4000),
    (Service::WeCom, "/text/content", 2048),
    (Service::Feishu, "/content/text", 4000),
];

/// A message of `count` alerts, each with `text` as both its error and its task's id.
fn rendered(text: &str, count: usize) -> RenderedMessage {
    let issue = Issue { tasks: vec![text.into()], ..Issue::new(Kind::Failed, "", say!("")) };
    let alerts = vec![Alert::new(Some("shop"), &issue, text.into()); count];
    let message = Message { is_recovery: false, alerts, recipients: Recipients::ALL };
    RenderedMessage::of(&message, Language::English, Some("https://bell"))
}

fn request(service: Service, rendered: &RenderedMessage) -> (String, Value) {
    let secret = Some("SECtest".into());
    let hook = Hook { service, url: URL.into(), secret, headers: Default::default() };
    let now = Timestamp::from_second(1_700_000_000).unwrap();
    let (url, body) =
        hook::request(&hook, &hook::text(service, rendered).text, Some(rendered), now).unwrap();
    (url.into(), body)
}

#[test]
fn dingtalk_and_feishu_each_get_their_own_signature() {
    let sign = "timestamp=1700000000000&sign=aZLLrriXgn05YbwaGR7knYsLeJADjr9NwLaNNKpxh4g%3D";
    assert_eq!(request(Service::DingTalk, &rendered("a", 1)).0, format!("{URL}&{sign}"));
    let (url, body) = request(Service::Feishu, &rendered("a", 1));
    assert_eq!((url.as_str(), &body["timestamp"]), (URL, &"1700000000".into()));
    assert_eq!(body["sign"], "G7XpBpG8NgG02fJOAhX6FRAObIljmFoxVReo8I62pEk=");
}

#[test]
fn a_tasks_text_mentions_nobody_and_links_nowhere() {
    let rendered = rendered("<!channel> @all <at user_id=\"all\"></at>\n- fake <@u1> [a](b)", 1);
    for (service, path, _) in CHATS {
        let body = request(service, &rendered).1;
        let text = body.pointer(path).unwrap().as_str().unwrap();
        assert!(!text.contains(['<', '>', '@']) && text.lines().count() == 4, "{text}");
        assert!(body["mrkdwn"] == false || !text.contains("]("), "{text}");
        assert!(text.contains("\n  https://bell/apps/shop/tasks/%3C%21channel%3E%20%40all%20"));
    }
}

#[test]
fn a_long_message_is_cut_to_fit_and_says_what_is_missing() {
    for filler in ["错", "😀", "<", "\""] {
        for (service, path, max_bytes) in CHATS {
            let body = request(service, &rendered(&filler.repeat(600), 200)).1;
            let text = body.pointer(path).unwrap().as_str().unwrap();
            let shown = text.matches("\n- ").count();
            assert!(shown > 0 && text.ends_with(&format!("\nand {} more", 200 - shown)), "{text}");
            assert!(text.len() <= max_bytes && body.to_string().len() < 20_000);
        }
    }
}

fn parsed(service: Service, status: u16, answer: &str) -> service::Reply {
    let secrets = Secrets::of_hook(&URL.parse().unwrap(), &Default::default());
    service.parse_reply(StatusCode::from_u16(status).unwrap(), answer, &secrets)
}

#[test]
fn an_error_in_a_200_is_an_error_and_repeats_no_secret() {
    use Service::{Feishu, Slack, WeCom};
    for (service, status, answer, expected) in [
        (Slack, 200, "ok", Ok("200 OK: ok")),
        (Slack, 200, r#"{"ok":true}"#, Ok("200 OK")),
        (Slack, 200, r#"{"ok":false,"error":"no_auth"}"#, Err("200 OK: no_auth")),
        (Slack, 404, "no_service", Err("404 Not Found: no_service")),
        (WeCom, 200, r#"{"errcode":0,"errmsg":"ok"}"#, Ok("200 OK, code 0: ok")),
        (WeCom, 200, r#"{"errcode":1,"errmsg":"no hunter2"}"#, Err("200 OK, code 1: no ***")),
        (WeCom, 200, "<html>hunter2</html>", Err("200 OK, but not as WeCom does; check the url")),
        (WeCom, 502, "<html>hunter2</html>", Err("502 Bad Gateway")),
        (Feishu, 200, r#"{"StatusCode":0}"#, Ok("200 OK, code 0")),
        (Feishu, 200, r#"{"code":19021,"msg":"bad sign"}"#, Err("200 OK, code 19021: bad sign")),
    ] {
        let expected = expected.map(str::to_owned).map_err(|summary| format!("answered {summary}"));
        assert_eq!(
            parsed(service, status, answer).summary.map_err(|error| error.to_string()),
            expected
        );
    }
}

#[test]
fn a_rate_limit_error_pauses_the_bot_for_a_minute() {
    for (service, answer, seconds) in [
        (Service::DingTalk, r#"{"errcode":410100}"#, Some(60)),
        (Service::DingTalk, r#"{"errcode":"130101"}"#, Some(60)),
        (Service::DingTalk, r#"{"errcode":310000}"#, None),
        (Service::WeCom, r#"{"errcode":45009}"#, Some(60)),
        (Service::Feishu, r#"{"code":11232}"#, Some(60)),
    ] {
        assert_eq!(parsed(service, 200, answer).retry_after.map(|delay| delay.as_secs()), seconds);
    }
}

#[test]
fn a_bot_is_identified_by_its_token() {
    let receiver = |url: &str| {
        Hook {
            service: Service::DingTalk,
            url: url.into(),
            secret: None,
            headers: Default::default(),
        }
        .receiver()
    };
    assert_eq!(receiver(URL), receiver("https://CHAT.example:443/send/?a=1&access_token=hunter2"));
    assert_ne!(receiver(URL), receiver("https://chat.example/send?access_token=another"));
}
