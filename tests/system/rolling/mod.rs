//! Tests rolling replacement with real Terraform and OpenTofu.

mod availability;
mod batches;
mod cluster;
mod etcd;
mod reruns;
