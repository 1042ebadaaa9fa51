//! The SDK's HTTP client for a `dynamodb://` URL. The SDK's default client is not used, because it
//! would enable a crypto provider in rustls for the whole build.

use std::time::Duration;

use aws_sdk_dynamodb::error::ConnectorError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_types::body::SdkBody;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::timeout;

use crate::back::tls::Tls;
use crate::store::StoreError;

/// How long an idle connection is kept. After a longer pause, such as a frozen Lambda function's,
/// the connection may be dead.
const IDLE: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct Connector {
    client: Client<HttpsConnector<connect::HttpConnector>, SdkBody>,
    /// How long an answer may take to start. Credential providers, which share this client, set
    /// their own timeouts.
    patience: Duration,
}

pub(super) fn client() -> Result<SharedHttpClient, StoreError> {
    let mut tcp = connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = HttpsConnectorBuilder::new().with_tls_config(Tls::default().config()?);
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE)
        .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
    Ok(http_client_fn(move |settings, _| {
        let read = settings.read_timeout().unwrap_or(super::TIMEOUT);
        let patience = read.saturating_add(settings.connect_timeout().unwrap_or_default());
        SharedHttpConnector::new(Connector { client: client.clone(), patience })
    }))
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (client, patience) = (self.client.clone(), self.patience);
        HttpConnectorFuture::new(async move {
            let request =
                request.try_into_http1x().map_err(|it| ConnectorError::user(it.into()))?;
            let response = timeout(patience, client.request(request))
                .await
                .map_err(|it| ConnectorError::timeout(it.into()))?
                .map_err(|it| ConnectorError::io(it.into()))?;
            HttpResponse::try_from(response.map(SdkBody::from_body_1_x))
                .map_err(|it| ConnectorError::other(it.into(), None))
        })
    }
}
