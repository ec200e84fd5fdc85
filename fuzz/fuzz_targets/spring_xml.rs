//! Spring's XML, and the ElasticJob jobs in it. The input is the content of `<beans>`, where the
//! prefix `j` is ElasticJob's.

#![no_main]

use taskbell_fuzz::{check, setup};
use taskbell_server::import::elasticjob;
use taskbell_server::import::spring::beans::Bean;
use taskbell_server::import::spring::{Properties, xml};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = xml::parse(text.as_bytes());
    let file = format!("<beans xmlns:j='http://www.dangdang.com/schema/ddframe/job'>{text}</beans>");
    let Ok(root) = xml::parse(file.as_bytes()) else { return };
    let bean = |element| Bean { file: "f".into(), element };
    let beans: Vec<_> = root.children.into_iter().map(bean).collect();
    check(&elasticjob::read(&Properties::default(), &beans, &setup()));
});
