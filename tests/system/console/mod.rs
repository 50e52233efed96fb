//! The web console in Chromium, against a real controller and real agents.

mod browser;

mod on_call;
mod pages;
mod reverse_proxy;
