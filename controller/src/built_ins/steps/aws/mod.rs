//! The built-ins that use a connection of the kind `aws`.

pub(super) mod elb;
pub(super) mod route53;

use crate::aws;
use crate::built_ins::Failure;

impl From<aws::Error> for Failure {
    fn from(error: aws::Error) -> Self {
        if error.is_transient { Self::Transient(error.to_string()) } else { Self::Permanent(error.to_string()) }
    }
}
