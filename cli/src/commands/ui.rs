//! `lastrites ui`: opens the console in a browser, signed in.

use clap::Args;
use lastrites_model::api::Problem;
use lastrites_model::printable;
use serde_json::json;

use super::{Exit, client};
use crate::screen::Screen;

/// Open the web console in a browser, signed in with your API key.
///
/// It prints the link that it opens. The link signs in whoever uses it first, within five minutes. With BROWSER set,
/// that program opens it.
///
/// With --json: {url, expires_at}, and no browser is opened.
#[derive(Args)]
pub(crate) struct Ui {
    /// Only print the link, for a browser on another machine
    #[arg(long)]
    print: bool,
}

impl Ui {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let (url, expires_at) = client(screen)?.sign_in_link().await?;
        let url = url.expose();
        // The controller supplies a part of it, and an opener would also start a program or open a file.
        if !url.starts_with("https://") {
            return Err(Problem::invalid("the controller's link to the console is not an https:// URL"));
        }
        screen.result(&json!({ "url": url, "expires_at": expires_at }), || printable(url).into_owned());
        if self.print || screen.is_json() {
            return Ok(0);
        }
        let opened = match std::env::var("BROWSER").ok().filter(|browser| !browser.is_empty()) {
            Some(browser) => open::with_detached(url, browser),
            None => open::that_detached(url),
        };
        match opened {
            Ok(()) => screen.note("If no browser opens, open that link. It works once, for five minutes."),
            Err(error) => {
                screen.warn(format_args!("cannot start a browser ({error}): open that link within five minutes"))
            }
        }
        Ok(0)
    }
}
