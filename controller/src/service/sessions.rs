//! Starts, finds and ends the console's sessions. A session stands for an API key, and works only while that key does.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use lastrites_model::api::{Code, KeyState, Problem, SignInLink};
use lastrites_model::{Secret, Time};

use super::access::{Action, authorize};
use super::transaction_as;
use crate::context::Context;
use crate::error::Result;
use crate::store::keys::KeyHash;
use crate::store::sessions::{self, Kind, StoredSession};
use crate::store::{Actor, Caller, Conn, Lock, keys};

/// Long enough to get past a browser's warning about the certificate.
const LINK_LIFETIME: Duration = Duration::from_secs(5 * 60);

pub(crate) enum Credential {
    ApiKey(Secret<String>),
    /// The code in a sign-in link.
    Link(Secret<String>),
}

pub(crate) async fn create_link(context: &Context, caller: &Arc<Caller>) -> Result<SignInLink> {
    let scope = authorize(context, caller, Action::SignIn).await?;
    transaction_as(context, &scope.actor(), Lock::Fleet, async |tx| {
        let expires_at = tx.now() + LINK_LIFETIME;
        let code = sessions::create(tx, Kind::Link, &caller.key_hash, expires_at).await?;
        tx.audit(&caller.key.namespace, None, "a sign-in link was created".to_owned());
        // A browser does not send the fragment, so no proxy logs the code, and no preview of the link uses it up.
        let path = Secret::new(format!("/ui/sign-in?next=/ui/ns/{}#{}", scope.namespace(), code.expose()));
        Ok(SignInLink { console_url: context.config.console.url.clone(), path, expires_at })
    })
    .await
}

/// Returns the secret for the session's cookie.
pub(crate) async fn sign_in(context: &Context, credential: Credential, from: IpAddr) -> Result<Secret<String>> {
    let (mut conn, now) = (context.store.read().await?, context.store.now());
    let spent = || {
        Problem::new(Code::Unauthorized, "the sign-in link has expired, or has been used")
            .hint("Run `lastrites ui` for a new one.")
    };
    let key_hash = match &credential {
        Credential::ApiKey(key) => KeyHash::of(key.expose().as_bytes()),
        Credential::Link(code) => sessions::get(&mut conn, Kind::Link, code, now).await?.ok_or_else(spent)?.key_hash,
    };
    let caller = caller(&mut conn, key_hash, from, now).await?;
    let caller = caller.ok_or_else(|| Problem::new(Code::Unauthorized, "the controller refused the API key"))?;
    drop(conn);
    caller.refuse_unless_active(caller.key.state)?;
    transaction_as(context, &Actor::Key(Arc::new(caller.clone())), Lock::Fleet, async |tx| {
        let how = match &credential {
            Credential::Link(code) if !sessions::delete(tx, code).await? => return Err(spent().into()),
            Credential::Link(_) => "a link",
            Credential::ApiKey(_) => "the API key",
        };
        tx.audit(&caller.namespace, None, format!("a session of the console was started with {how}"));
        let expires_at = tx.now() + context.config.console.session;
        sessions::create(tx, Kind::Cookie, &caller.key_hash, expires_at).await
    })
    .await
}

/// The caller, in its key's own namespace, and when its session expires. `None` if there is no such session now.
pub(crate) async fn authenticate(
    context: &Context,
    secret: &Secret<String>,
    from: IpAddr,
) -> Result<Option<(Caller, Time)>> {
    let (conn, now) = (&mut context.store.read().await?, context.store.now());
    let Some(StoredSession { key_hash, expires_at }) = sessions::get(conn, Kind::Cookie, secret, now).await? else {
        return Ok(None);
    };
    let caller = caller(conn, key_hash, from, now).await?.filter(|caller| caller.key.state == KeyState::Active);
    Ok(caller.map(|caller| (caller, expires_at)))
}

pub(crate) async fn sign_out(context: &Context, caller: &Arc<Caller>, secret: &Secret<String>) -> Result<()> {
    transaction_as(context, &Actor::Key(caller.clone()), Lock::Fleet, async |tx| {
        tx.audit(&caller.key.namespace, None, "a session of the console was ended".to_owned());
        sessions::delete(tx, secret).await.map(drop)
    })
    .await
}

async fn caller(conn: &mut Conn, key_hash: KeyHash, from: IpAddr, now: Time) -> Result<Option<Caller>> {
    let key = keys::with_hash(conn, &key_hash, now).await?;
    Ok(key.map(|key| Caller::new(key.clone(), key_hash, from, key.namespace)))
}
