//! The image, the chart, and the provider and the command line for each platform.

mod build;
mod chart;
mod container;
mod image;
mod kubelet;
mod registry;
