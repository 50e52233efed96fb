//! The output of an attempt: its end for the run's page, all of it page by page, and the download.

use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use lastrites_model::api::{Code, Problem};
use lastrites_model::{RunId, printable};
use maud::{Markup, html};

use crate::console::layout::Page;
use crate::console::params::Id;
use crate::console::request::Request;
use crate::console::widgets::{card, tables, terminal};
use crate::error::{Error, Result};
use crate::service::output::{self, AttemptOutput, RunOutput};
use crate::service::runs;

const PAGE_BYTES: i64 = 64 << 10;
/// How far a page's start moves back to find the start of a line.
const LINE_BYTES: i64 = 4 << 10;
const DOWNLOAD_CHUNK: i64 = 1 << 20;

pub(super) fn link(request: &Request, run: &RunId, attempt: &AttemptOutput) -> String {
    request.link(format_args!("/runs/{run}/output?from={}", attempt.first_seq))
}

pub(super) async fn tail(
    request: &Request,
    run: &RunId,
    output: &RunOutput,
    attempt: &AttemptOutput,
    max_bytes: usize,
    max_lines: usize,
) -> Result<Markup> {
    let Range { start: first, end } = attempt.offsets;
    let start = (end - max_bytes as i64).max(first);
    let bytes = output.read(attempt, start..end).await?;
    let breaks = bytes.trim_ascii_end().iter().enumerate().filter(|(_, byte)| matches!(byte, b'\n' | b'\r'));
    let breaks: Vec<_> = breaks.filter(|(at, _)| !bytes[*at..].starts_with(b"\r\n")).map(|(at, _)| at + 1).collect();
    // If the bytes start in the middle of a line, leave that line out.
    let skipped =
        breaks.iter().rev().nth(max_lines - 1).or(breaks.first().filter(|_| start > first)).copied().unwrap_or(0);
    Ok(html! {
        (terminal::render(&bytes[skipped..]))
        @if start > first || skipped > 0 {
            p .muted { "This is the end of " (size(end - first)) ". " a href=(link(request, run, attempt)) { "Show all output" } }
        }
    })
}

pub(crate) async fn show(request: Request, Id(id): Id<RunId>) -> Result<Page> {
    let run = runs::get(&request.context, &request.caller, &id).await?;
    let output = output::open(&request.context, &request.caller, &id).await?;
    let attempt = find(&output, request.params.required("from")?)?;
    let Range { start: first, end } = attempt.offsets;
    let pages = (end - first + PAGE_BYTES - 1) / PAGE_BYTES;
    let page = i64::from(request.params.parsed::<u32>("page")?.unwrap_or(1)).clamp(1, pages.max(1));
    let start = if page == 1 { first } else { page_break(&output, attempt, first + (page - 1) * PAGE_BYTES).await? };
    let stop = if page >= pages { end } else { page_break(&output, attempt, first + page * PAGE_BYTES).await? };
    let body = html! {
        (tables::page_links(&request.params, page as u64, pages as u64))
        div .padded { (terminal::render(&output.read(attempt, start..stop).await?)) }
    };
    let buttons = html! {
        a .button href=(request.link(format_args!("/runs/{id}"))) { "Back to the run" }
        a .button href=(request.link(format_args!("/runs/{id}/download?from={}", attempt.first_seq))) { "Download" }
    };
    let body = card(&format!("Attempt {}", attempt.attempt), html! { span .muted { (size(end - first)) } }, body);
    let page = Page::new("Runs", format!("Output of {} on {}", attempt.step, run.node_name), body).buttons(buttons);
    Ok(if run.exit_code.is_none() { page.live() } else { page })
}

/// The start of the line, or else of the character, that is at `offset`.
async fn page_break(output: &RunOutput, attempt: &AttemptOutput, offset: i64) -> Result<i64> {
    let before = output.read(attempt, offset - LINE_BYTES..offset).await?;
    let line = before.iter().rev().position(|byte| *byte == b'\n');
    let character = || before.iter().rev().position(|byte| byte & 0xc0 != 0x80).map_or(0, |back| back + 1);
    Ok(offset - line.unwrap_or_else(character) as i64)
}

/// One attempt's bytes as they are, or those of all attempts with a line before each.
pub(crate) async fn download(request: Request, Id(id): Id<RunId>) -> Result<impl IntoResponse> {
    let output = Arc::new(output::open(&request.context, &request.caller, &id).await?);
    let only = request.params.parsed("from")?.map(|from| find(&output, from).cloned()).transpose()?;
    let (has_headings, attempts) = (only.is_none(), only.map_or_else(|| output.attempts.clone(), |only| vec![only]));
    let chunks = stream::iter(attempts).flat_map(move |attempt| {
        let heading = format!("\n==> {}, attempt {} <==\n", printable(attempt.step.as_str()), attempt.attempt);
        let (output, end) = (output.clone(), attempt.offsets.end);
        let chunks = stream::iter(attempt.offsets.clone().step_by(DOWNLOAD_CHUNK as usize)).then(move |start| {
            let (output, attempt) = (output.clone(), attempt.clone());
            async move { output.read(&attempt, start..end.min(start + DOWNLOAD_CHUNK)).await }
        });
        stream::iter(has_headings.then(|| Ok::<_, Error>(heading.into_bytes()))).chain(chunks)
    });
    let headers =
        [(CONTENT_TYPE, "text/plain".to_owned()), (CONTENT_DISPOSITION, format!("attachment; filename=\"{id}.log\""))];
    Ok((headers, Body::from_stream(chunks)))
}

fn find(output: &RunOutput, first_seq: u64) -> Result<&AttemptOutput, Problem> {
    let found = output.attempts.iter().find(|attempt| attempt.first_seq == first_seq);
    found.ok_or_else(|| Problem::new(Code::NotFound, "this output does not exist, or has been pruned"))
}

fn size(bytes: i64) -> String {
    match bytes {
        ..1024 => format!("{bytes} bytes"),
        1024..1_048_576 => format!("{} KiB", bytes >> 10),
        _ => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    }
}
