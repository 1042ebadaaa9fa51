//! idem turns on no provider of rustls and installs none, so an application's own choice stands.

fn main() {
    let refusal = idem_core::Idem::open("rediss://127.0.0.1:1").unwrap_err().to_string();
    assert!(refusal.contains("cannot connect"), "{refusal}");
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
    // This panics unless the build has exactly one provider.
    #[allow(deprecated)]
    rustls::ClientConfig::builder();
}
