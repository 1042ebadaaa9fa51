//! How a response is judged, and what a client is told to do about a refusal.

use std::sync::Arc;

use idem_core::http::{Disposition, OnError};
use support::memory;

use crate::server::{ANA, Server, on_each_stack, start};

async fn twice(server: &Server, status: &str) -> String {
    server.post(&format!("/{status}"), status).await;
    server.post(&format!("/{status}"), status).await
}

on_each_stack! {
    async fn options_store_client_errors_rerun_idempotent_steps_and_judge_by_the_body(stack) {
        assert_eq!(twice(&start!(stack, &memory(), OnError::Release), "499").await, "409 in-doubt");
        let storing = start!(stack, &memory(), OnError::Doubt, .store_client_errors());
        assert_eq!([twice(&storing, "402").await, twice(&storing, "429").await], ["402 run 1 replayed", "429 run 3"]);
        assert_eq!(twice(&start!(stack, &memory(), OnError::Doubt, .idempotent_steps()), "502").await, "502 run 2");

        let judged = start!(stack, &memory(), OnError::Doubt, .judge(|_, body| (body == b"run 1").then_some(Disposition::Release)));
        assert_eq!(twice(&judged, "200").await, "200 run 2");
        assert_eq!(judged.post("/200", "200").await, "200 run 2 replayed");
    }

    async fn a_step_that_is_refused_counts_as_a_500_because_the_handler_may_have_acted_before_it(stack) {
        for (on_error, runs) in [(OnError::Doubt, 1), (OnError::Release, 2)] {
            let server = start!(stack, &memory(), on_error);
            assert_eq!((&*twice(&server, "refused-step").await, server.runs()), ("409 in-doubt", runs));
        }
    }

    async fn a_client_is_told_to_retry_a_running_request_and_not_a_doubt(stack) {
        let server = Arc::new(start!(stack, &memory(), OnError::Doubt));
        let advice = async |path| {
            let answer = server.send("POST", path, &[ANA, ("idempotency-key", path)], "", 30.0).await.unwrap();
            (answer.status, ["stripe-should-retry", "x-should-retry"].map(|name| answer.headers[name] == "true"))
        };
        server.post("/502", "/502").await;
        assert_eq!(advice("/502").await, (409, [false; 2]));

        let first = server.clone();
        let first = tokio::spawn(async move { first.post("/slow", "/slow").await });
        while server.runs() < 2 {
            tokio::task::yield_now().await;
        }
        assert_eq!(advice("/slow").await, (409, [true; 2]));
        server.world.gate.add_permits(1);
        assert_eq!(first.await.unwrap(), "201 slow 2");
    }
}
