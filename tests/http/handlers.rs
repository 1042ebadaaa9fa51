//! The attribute, straight on a handler: `map_err` and `with`.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use idem_core::admin::Filter;
use idem_core::http::axum::{json, refusal};
use idem_core::idempotent;
use idem_core::testing::Sandbox;

#[tokio::test]
async fn an_axum_handler_replays_its_json_and_is_refused_with_the_layers_status() {
    #[idempotent(key = fields(order), on_error = doubt, map_err = refusal, with = json)]
    async fn charge(
        Path(order): Path<u8>,
        Json(cents): Json<u32>,
    ) -> Result<Json<(u32, u64)>, Response> {
        Ok(Json((cents, fastrand::u64(..))))
    }
    let _sandbox = Sandbox::new();
    let call = async |cents| {
        charge(Path(7), Json(cents)).await.map(|json| json.0).map_err(|it| it.status().as_u16())
    };
    let first = call(40).await;
    assert_eq!([call(40).await, call(41).await], [first, Err(422)]);
}

#[actix_web::test]
async fn an_actix_handler_replays_its_json_and_is_refused_with_the_layers_status() {
    use actix_web::{App, test, web};
    use idem_core::http::actix::{json, refusal};

    #[actix_web::post("/{order}")]
    #[idempotent(key = fields(order = *order), check = fields(cents), on_error = doubt, map_err = refusal, with = json)]
    async fn charge(
        order: web::Path<u8>,
        cents: web::Json<u32>,
    ) -> actix_web::Result<web::Json<(u32, u64)>> {
        Ok(web::Json((cents.0, fastrand::u64(..))))
    }
    let (_sandbox, app) = (Sandbox::new(), test::init_service(App::new().service(charge)).await);
    let call = async |cents: u32| {
        let request = test::TestRequest::post().uri("/7").set_json(cents).to_request();
        let response = test::call_service(&app, request).await;
        (response.status().as_u16(), test::read_body(response).await)
    };
    let first = call(40).await;
    assert_eq!((first.0, call(40).await, call(41).await.0), (200, first, 422));
}

#[actix_web::test]
async fn a_step_that_is_refused_in_an_inner_actix_middleware_does_not_free_the_key() {
    use actix_web::dev::ServiceResponse;
    use actix_web::{App, test};
    use idem_core::http::actix::{middleware, refusal};

    let idem = support::memory();
    let app = App::new()
        .wrap_fn(|_, _| async { Err::<ServiceResponse, _>(refusal(crate::app::refused_step())) })
        .wrap(middleware(idem.clone(), |_| Some("ana".into()), idem_core::OnError::Doubt));
    let request = test::TestRequest::post().insert_header(("idempotency-key", "a")).to_request();
    test::try_call_service(&test::init_service(app).await, request).await.unwrap_err();
    let states: Vec<_> =
        idem.list(Filter::default()).map(|record| record.unwrap().state()).collect();
    assert_eq!(states, [idem_core::State::InDoubt]);
}

#[tokio::test]
async fn a_tonic_handler_replays_its_message_and_metadata_and_is_refused_with_the_layers_code() {
    use idem_core::http::tonic::{refusal, response};
    use tonic::{Code, Request, Response, Status};

    #[async_trait::async_trait]
    trait Payments {
        async fn charge(&self, request: Request<(u8, u32)>) -> Result<Response<String>, Status>;
    }
    struct Shop;
    #[async_trait::async_trait]
    impl Payments for Shop {
        #[idempotent(
            key = fields(order = request.get_ref().0), check = fields(cents = request.get_ref().1),
            on_error = doubt, map_err = refusal, with = response,
        )]
        async fn charge(&self, request: Request<(u8, u32)>) -> Result<Response<String>, Status> {
            let mut response =
                Response::new(format!("{} {}", request.get_ref().1, fastrand::u64(..)));
            response.metadata_mut().insert("receipt", fastrand::u64(..).into());
            Ok(response)
        }
    }
    let _sandbox = Sandbox::new();
    let call = async |cents| match Shop.charge(Request::new((7, cents))).await {
        Ok(response) => Ok((response.metadata().clone().into_headers(), response.into_inner())),
        Err(status) => {
            Err((status.code(), status.metadata().contains_key("idempotent-step-refused")))
        }
    };
    let first = call(40).await.unwrap();
    assert_eq!([call(40).await, call(41).await], [Ok(first), Err((Code::InvalidArgument, true))]);
}

/// Stands for a cipher, whose output differs each time.
mod masked {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(
        secret: &super::Secret,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mask = fastrand::u64(1..);
        (mask, secret.0 ^ mask).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<super::Secret, D::Error> {
        <(u64, u64)>::deserialize(deserializer).map(|(mask, masked)| super::Secret(masked ^ mask))
    }
}

struct Secret(u64);

#[test]
fn with_can_encrypt_a_result_and_map_err_takes_any_error_type() {
    #[idempotent(key = fields(id), on_error = release, map_err = |error| error.to_string(), with = masked)]
    fn issue(id: u8, secret: u64) -> Result<Secret, String> {
        Ok(Secret(secret))
    }
    let (sandbox, secret) = (Sandbox::new(), 4_242_424_242_424_242);
    assert_eq!([(); 2].map(|()| issue(1, secret).unwrap().0), [secret; 2]);
    assert!(issue(1, 7).is_err_and(|message| message.contains("`secret`")));
    let record = sandbox.idem().list(Filter::default()).next().unwrap().unwrap();
    assert!(!record.result_json().unwrap().contains(&secret.to_string()));
}
