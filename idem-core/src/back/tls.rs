//! TLS for idem's own connections. Nothing here changes the process's provider or its roots.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::store::StoreError;

/// How much of a server's certificate is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(dead_code, reason = "only the SQL servers have modes")]
pub(super) enum Verify {
    Nothing,
    Issuer,
    #[default]
    IssuerAndHost,
}

/// A URL's TLS settings. Each certificate or key is given as a path, or as PEM text.
#[derive(Default)]
pub(super) struct Tls {
    pub(super) verify: Verify,
    /// The only roots to trust, in place of the system's.
    pub(super) roots: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) key: Option<String>,
}

impl Tls {
    pub(super) fn config(&self) -> Result<ClientConfig, StoreError> {
        let provider = provider().ok_or_else(|| {
            StoreError::refused(
                "idem has no cryptography of its own for this processor. Install a rustls \
                 `CryptoProvider` before opening the store",
            )
        })?;
        let chain = (self.verify != Verify::Nothing).then(|| {
            WebPkiServerVerifier::builder_with_provider(self.root_store()?.into(), provider.clone())
                .build()
                .map_err(|_| {
                    StoreError::refused("there is no root certificate to verify the server with")
                })
        });
        let verifier =
            Verifier { chain: chain.transpose()?, verify: self.verify, provider: provider.clone() };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(StoreError::refused)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(chain), Some(key)) => {
                let key = pem::<PrivateKeyDer<'_>>("sslkey", key)?.remove(0);
                builder
                    .with_client_auth_cert(pem("sslcert", chain)?, key)
                    .map_err(StoreError::refused)
            }
            _ => Err(StoreError::refused("`sslcert` and `sslkey` must be given together")),
        }
    }

    fn root_store(&self) -> Result<RootCertStore, StoreError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(match self.roots.as_deref() {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(file) => pem("sslrootcert", file)?,
        });
        Ok(store)
    }
}

/// The items in a file, of which there is at least one.
fn pem<T: PemObject>(parameter: &str, file: &str) -> Result<Vec<T>, StoreError> {
    let items: Result<Vec<T>, _> = if file.trim_start().starts_with("-----BEGIN") {
        T::pem_slice_iter(file.as_bytes()).collect()
    } else {
        T::pem_file_iter(file).and_then(Iterator::collect)
    };
    match items {
        Ok(items) if !items.is_empty() => Ok(items),
        Err(rustls::pki_types::pem::Error::Io(error)) => {
            Err(StoreError::refused(format!("cannot read `{parameter}`: {error}")))
        }
        _ => {
            Err(StoreError::refused(format!("`{parameter}` holds nothing of its kind in PEM form")))
        }
    }
}

/// The application's provider if it has installed one. Otherwise Graviola, which turns on no feature
/// of rustls, and panics on a processor that lacks these instructions.
fn provider() -> Option<Arc<CryptoProvider>> {
    let installed = CryptoProvider::get_default().cloned();
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    let installed = installed.or_else(|| {
        #[cfg(target_arch = "x86_64")]
        let is_supported = {
            use std::arch::is_x86_feature_detected as has;
            has!("aes") && has!("pclmulqdq") && has!("bmi1") && has!("adx") && has!("avx2")
        };
        #[cfg(target_arch = "aarch64")]
        let is_supported = {
            use std::arch::is_aarch64_feature_detected as has;
            has!("aes") && has!("pmull") && has!("sha2")
        };
        is_supported.then(|| rustls_graviola::default_provider().into())
    });
    installed
}

#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    verify: Verify,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(certificate, intermediates, host, ocsp, now) {
            // The name is checked last, so the chain was good.
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if self.verify == Verify::Issuer =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
