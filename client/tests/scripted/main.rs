//! Tests the client against a scripted server, which can send any response and disconnect at any point.

#![cfg(test)]

mod following;
mod newer_controller;
mod server;
