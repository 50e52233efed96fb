//! User data that makes a new host a node: the install script, alone or merged with the user's existing user data.

mod cloud_init_modules;
mod contents;
mod generate;
mod merge;
mod mime;
mod proxy;
mod script;
mod tokens;

pub use generate::{GeneratedUserData, generate};
pub use lastrites_protocol::metadata::{MetadataUrl, NoticesFrom};
pub use lastrites_protocol::upgrade::{ReleaseKeys, instead_of_private_key};
pub use merge::CustomUserData;
pub use proxy::{NoProxy, ProxyUrl};
pub use script::{HostSettings, InstallScript};
pub use tokens::tokens_in;
