//! An account at the CA, and the steps of one order.

use std::borrow::Cow;
use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeStatus, ChallengeType, Error, Identifier, Key,
    NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::chain;
use super::error::AcmeError;
use super::transport::{Ca, Transport};
use crate::writer::model::{AcmeAccount, IssuedCertificate};

const POLLING: RetryPolicy =
    RetryPolicy::new().initial_delay(Duration::from_millis(250)).backoff(1.5).timeout(Duration::from_secs(120));

/// A P-256 key in PKCS #8.
pub fn generate_account_key() -> Vec<u8> {
    let (_, key) = Key::generate_pkcs8().expect("the system has random numbers");
    key.secret_pkcs8_der().into()
}

/// A request in DER, and its new key in PEM. The curve is named because rcgen's default, P-384, signs far more slowly.
fn signing_request(host: &str) -> Result<(Vec<u8>, String), rcgen::Error> {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.distinguished_name = DistinguishedName::new();
    Ok((params.serialize_request(&key)?.der().to_vec(), key.serialize_pem()))
}

/// The use of an account for one order.
pub struct AcmeSession {
    account: Account,
    transport: Transport,
}

impl AcmeSession {
    /// Reads the CA's directory, and registers the account if it has no URL. Registering a key again finds the same
    /// account.
    pub async fn open(ca: &Ca, stored: &AcmeAccount) -> Result<Self, AcmeError> {
        let transport = Transport::new(ca);
        let builder = Account::builder_with_http(Box::new(transport.clone()));
        let (key, directory) = (PrivatePkcs8KeyDer::from(stored.private_key.clone()), ca.directory.to_string());

        let account = match &stored.url {
            Some(url) => builder.from_parts(url.clone(), key, directory).await,
            None => {
                let keys = (Key::from_pkcs8_der(key.clone_key())?, key.into());
                builder.create_from_key(keys, directory).await.map(|(account, _)| account)
            }
        };
        Ok(Self { account: account.map_err(|error| transport.explain(error))?, transport })
    }

    pub fn account_url(&self) -> &str {
        self.account.id()
    }

    pub async fn set_email(&self, email: Option<&str>) -> Result<(), AcmeError> {
        let contact = email.map(|email| format!("mailto:{email}"));
        Ok(self.account.update_contacts(contact.as_deref().as_slice()).await?)
    }

    /// `replaces` is the renewal id of the host's current certificate.
    pub async fn new_order(self, host: &str, replaces: Option<&str>) -> Result<AcmeOrder, AcmeError> {
        let Self { account, transport } = self;
        let names = [Identifier::Dns(host.into())];

        if let Some((issuer, serial)) = replaces.and_then(|id| id.split_once('.')) {
            let id = CertificateIdentifier { authority_key_identifier: Cow::from(issuer), serial: Cow::from(serial) };
            let order = account.new_order(&NewOrder::new(&names).replaces(id)).await;
            match order.map_err(|error| transport.explain(error)) {
                Ok(order) => return Ok(AcmeOrder { order, transport }),
                Err(error) if error.retry_at.is_some() || error.is_refusal("rateLimited") => return Err(error),
                // The CA may have no renewal information, or, after a restore, may have replaced that certificate
                // already. An ordinary order works in either case.
                Err(_) => {}
            }
        }

        let order = account.new_order(&NewOrder::new(&names)).await.map_err(|error| transport.explain(error))?;
        Ok(AcmeOrder { order, transport })
    }
}

/// An HTTP-01 challenge: the CA asks the host for `token`, and expects `response`.
pub struct Challenge {
    pub token: String,
    pub response: String,
}

pub struct AcmeOrder {
    order: Order,
    transport: Transport,
}

impl AcmeOrder {
    /// `None` if the CA has validated the host recently.
    pub async fn challenge(&mut self) -> Result<Option<Challenge>, AcmeError> {
        let mut authorizations = self.order.authorizations();
        let Some(authorization) = authorizations.next().await else { return Ok(None) };
        let mut authorization = authorization.map_err(|error| self.transport.explain(error))?;
        if authorization.status != AuthorizationStatus::Pending {
            return Ok(None);
        }

        let challenge = authorization.challenge(ChallengeType::Http01);
        let challenge = challenge.ok_or_else(|| AcmeError::new("the CA offers no HTTP-01 challenge for this host"))?;
        Ok(Some(Challenge { token: challenge.token.clone(), response: challenge.key_authorization().as_str().into() }))
    }

    /// Has the CA validate the host and issue a certificate for a new P-256 key. The challenge must be answerable by now.
    pub async fn complete(&mut self, host: &str) -> Result<IssuedCertificate, AcmeError> {
        let pem = self.issue(host).await.map_err(|error| self.transport.explain(error))?;
        chain::read(host, pem).map_err(|error| AcmeError::new(format!("the CA's certificate is unusable: {error:#}")))
    }

    async fn issue(&mut self, host: &str) -> Result<String, Error> {
        self.start_validation().await?;
        match self.order.poll_ready(&POLLING).await {
            Ok(OrderStatus::Ready) => {}
            Ok(_) => return Err(self.validation_error().await.unwrap_or(Error::Other("the order is invalid".into()))),
            Err(error @ Error::Api(_)) => return Err(self.validation_error().await.unwrap_or(error)),
            Err(error) => return Err(error),
        }

        let (request, key) = signing_request(host).map_err(|error| Error::Other(error.into()))?;
        self.order.finalize_csr(&request).await?;
        let chain = self.order.poll_certificate(&POLLING).await?;
        Ok(format!("{}\n{key}", chain.trim_end()))
    }

    async fn start_validation(&mut self) -> Result<(), Error> {
        let mut authorizations = self.order.authorizations();
        let Some(mut authorization) = authorizations.next().await.transpose()? else { return Ok(()) };
        if authorization.status == AuthorizationStatus::Pending
            && let Some(mut challenge) = authorization.challenge(ChallengeType::Http01)
            && challenge.status == ChallengeStatus::Pending
        {
            challenge.set_ready().await?;
        }
        Ok(())
    }

    /// The challenge's own error, which says more than the order's.
    async fn validation_error(&mut self) -> Option<Error> {
        let mut authorizations = self.order.authorizations();
        let mut authorization = authorizations.next().await?.ok()?;
        let challenges = &authorization.refresh().await.ok()?.challenges;
        challenges.iter().find_map(|challenge| challenge.error.clone()).map(Error::Api)
    }
}
