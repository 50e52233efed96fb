//! Large output: its end on the run's page, its pages, and its download.

use lastrites_tests::{Fleet, step};

use super::admin;
use crate::records::teardown_id;

#[test]
fn the_pages_and_the_download_have_every_byte_of_each_attempt_once() {
    let script = "if [ -e $SITE/tried ]; then cat $SITE/text; else mkdir $SITE/tried; echo first try; exit 1; fi";
    let fleet = Fleet::new(&[step("talk", script).with("retries = 1")]);
    let lines: String = (0..90_000).map(|number| format!("größe {number}\n")).collect();
    let text = format!("{lines}{}\nthe end\n", "語".repeat(60_000));
    fleet.site.write("text", &text);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.cli.ok("teardown web-1");
    let run = format!("/runs/{}", teardown_id(&fleet.cli, &agent.id));

    let page = console.get(&run).shows("the end").never_shows("\u{fffd}");
    assert!(page.bytes.len() < 50_000);
    let links = page.between("/output?from=", "\"");
    assert_eq!(console.get(&format!("{run}/output?from={}", links[0])).between("<samp>", "</samp>"), ["first try\n"]);
    let numbers = 1..=text.len().div_ceil(64 << 10);
    let pages = numbers.map(|page| console.get(&format!("{run}/output?from={}&page={page}", links[1])));
    assert!(pages.flat_map(|page| page.between("<samp>", "</samp>")).collect::<String>() == text);

    let download = console.get(&format!("{run}/download?from={}", links[1]));
    assert!(download.bytes == text.as_bytes() && download.header("content-disposition").starts_with("attachment"));
    let all = console.get(&format!("{run}/download")).shows("first try\n");
    assert!(all.html.ends_with(&text));
}
