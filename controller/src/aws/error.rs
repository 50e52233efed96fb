//! Why a call to AWS failed, and whether to try again.

use std::fmt::{self, Display};

use hyper::StatusCode;
use lastrites_model::api::{Code, Problem};
use lastrites_model::{excerpt, last_cause};
use serde::Deserialize;

const MESSAGE_CHARS: usize = 500;
const THROTTLED: [&str; 5] =
    ["Throttling", "ThrottlingException", "RequestLimitExceeded", "PriorRequestNotComplete", "ResourceContention"];
const EXPIRED: [&str; 3] = ["ExpiredToken", "ExpiredTokenException", "RequestExpired"];
const REJECTED_KEY: [&str; 3] = ["InvalidClientTokenId", "AuthFailure", "SignatureDoesNotMatch"];
const DENIED: [&str; 2] = ["AccessDenied", "UnauthorizedOperation"];

#[derive(Debug)]
pub(crate) struct Error {
    action: String,
    /// AWS's error code. Empty if AWS sent none.
    pub(crate) code: String,
    pub(crate) message: String,
    pub(crate) is_transient: bool,
}

/// EC2 wraps its error in `Errors`, and Route 53 has a root element of its own for a rejected change.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Body {
    error: Option<Details>,
    errors: Option<Box<Body>>,
    messages: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Details {
    code: String,
    message: Vec<String>,
}

impl Error {
    pub(super) fn permanent(action: &str, why: impl Display) -> Self {
        let message = excerpt(&why.to_string(), MESSAGE_CHARS);
        Self { action: action.to_owned(), code: String::new(), message, is_transient: false }
    }

    /// The source of the credentials may only be slow or restarting.
    pub(super) fn no_credentials(action: &str, profile: Option<&str>, error: &reqsign_core::Error) -> Self {
        let place = profile.map(|profile| format!(" in the profile {profile:?}")).unwrap_or_default();
        let why = format!("the controller has found no AWS credentials{place}: {error}");
        Self { is_transient: true, ..Self::permanent(action, why) }
    }

    pub(super) fn no_response(action: &str, endpoint: &str, error: &reqwest::Error) -> Self {
        let cause = last_cause(error);
        Self { is_transient: true, ..Self::permanent(action, format!("no response from {endpoint}: {cause}")) }
    }

    pub(super) fn of_response(action: &str, status: StatusCode, xml: &str) -> Self {
        let Body { error, errors, messages } = quick_xml::de::from_str(xml).unwrap_or_default();
        let rejected = messages.map(|details| Details { code: "InvalidChangeBatch".to_owned(), ..details });
        let Details { code, message } = error.or(errors.and_then(|inner| inner.error)).or(rejected).unwrap_or_default();
        let is_transient = status.is_server_error()
            || status == StatusCode::TOO_MANY_REQUESTS
            || [&THROTTLED[..], &EXPIRED, &REJECTED_KEY].concat().contains(&code.as_str());
        let message = if message.is_empty() { status.to_string() } else { message.join(" ") };
        Self { code: excerpt(&code, 100), is_transient, ..Self::permanent(action, message) }
    }

    /// Credentials from a file or the environment have no expiry, but may have been rotated.
    pub(super) fn has_stale_credentials(&self) -> bool {
        [EXPIRED, REJECTED_KEY].concat().contains(&self.code.as_str())
    }

    /// Auto Scaling has one code for a group, a hook or an action that does not exist.
    pub(super) fn is_validation_of(&self, start: &str) -> bool {
        self.code == "ValidationError" && self.message.to_lowercase().starts_with(&start.to_lowercase())
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, code, message, .. } = self;
        let code = if code.is_empty() { String::new() } else { format!(" with {code}") };
        write!(f, "the AWS call {action} failed{code}: {message}")
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let problem = Self::new(Code::CloudFailed, error.to_string());
        match DENIED.contains(&error.code.as_str()) {
            true => problem.hint(format!("Allow {} in the controller's IAM policy.", error.action)),
            false => problem,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_apis_form_of_an_error_gives_its_code() {
        let error = "<Error><Type>Sender</Type><Code>Throttling</Code><Message>Rate exceeded</Message></Error>";
        for (xml, code, is_transient) in [
            (format!("<ErrorResponse>{error}<RequestId>1</RequestId></ErrorResponse>"), "Throttling", true),
            (format!("<Response><Errors>{error}</Errors></Response>"), "Throttling", true),
            (
                "<InvalidChangeBatch><Messages><Message>a</Message><Message>b</Message></Messages></InvalidChangeBatch>".into(),
                "InvalidChangeBatch",
                false,
            ),
            ("<html>a proxy".to_owned(), "", false),
        ] {
            let error = Error::of_response("Call", StatusCode::BAD_REQUEST, &xml);
            assert_eq!((error.code.as_str(), error.is_transient), (code, is_transient), "{xml}");
        }
    }
}
