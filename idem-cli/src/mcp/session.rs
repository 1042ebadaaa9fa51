//! What passes between one host and one server.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use idem_core::agent::mcp::Calls;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::message::Object;

type Pipe = RefCell<Option<UnboundedSender<Vec<u8>>>>;

pub(super) struct Session {
    pub(super) calls: Calls,
    to_host: Pipe,
    to_server: Pipe,
    /// The server's tools, by name.
    pub(super) tools: RefCell<HashMap<String, Rc<Value>>>,
    /// The tools that the options name, and that the server has not listed yet.
    pub(super) unseen: RefCell<BTreeSet<String>>,
    /// By id, the requests whose responses the proxy reads.
    awaited: RefCell<HashMap<String, oneshot::Sender<Object>>>,
    /// By id, the tool calls that the host may yet cancel.
    cancellable: RefCell<HashMap<String, CancellationToken>>,
    own_requests: Cell<u64>,
    work: TaskTracker,
}

impl Session {
    pub(super) fn new(
        calls: Calls,
        named: BTreeSet<String>,
        to_host: UnboundedSender<Vec<u8>>,
        to_server: UnboundedSender<Vec<u8>>,
    ) -> Self {
        let work = TaskTracker::new();
        work.close();
        Self {
            calls,
            to_host: Some(to_host).into(),
            to_server: Some(to_server).into(),
            tools: RefCell::default(),
            unseen: named.into(),
            awaited: RefCell::default(),
            cancellable: RefCell::default(),
            own_requests: Cell::new(0),
            work,
        }
    }

    pub(super) fn hear_host(self: &Rc<Self>, line: Vec<u8>) {
        let json = line.trim_prefix("\u{feff}".as_bytes());
        let Ok(message) = serde_json::from_slice::<Object>(json) else {
            // A line that is not an object is never passed on as it is, because a lenient server
            // might find a tool call in it.
            match serde_json::from_slice::<Vec<Object>>(json) {
                Ok(batch) => {
                    for message in batch {
                        self.hear_host(message.into_line());
                    }
                }
                Err(_) if json.trim_ascii().is_empty() => {}
                Err(_) => {
                    self.answer(
                        Object::default().error(-32700, "The message is not a JSON object"),
                    );
                }
            }
            return;
        };
        let (session, params) = (self.clone(), message.get::<Object>("params").unwrap_or_default());
        match (message.get::<String>("method").as_deref(), message.id("id")) {
            (Some("tools/call"), Some(id)) => {
                let cancelled =
                    self.cancellable.borrow_mut().entry(id.clone()).or_default().clone();
                self.work.spawn_local(async move {
                    session.call(message, params, &cancelled).await;
                    session.cancellable.borrow_mut().remove(&id);
                });
            }
            (Some("tools/call"), None) => {
                tracing::warn!(target: "idem", "a tool call with no id was dropped");
            }
            (
                Some(method @ ("tools/list" | "tasks/get" | "tasks/result" | "tasks/cancel")),
                Some(_),
            ) => {
                if method == "tasks/cancel" {
                    self.calls.cancel_task(&params.get::<String>("taskId").unwrap_or_default());
                }
                let response = self.ask(message.clone());
                tokio::task::spawn_local(async move {
                    if let Ok(response) = response.await {
                        session.answer(session.observe(&message, &params, response).await);
                    }
                });
            }
            (method, _) => {
                let id =
                    params.id("requestId").filter(|_| method == Some("notifications/cancelled"));
                id.and_then(|id| self.cancellable.borrow_mut().remove(&id))
                    .inspect(CancellationToken::cancel);
                send(&self.to_server, line);
            }
        }
    }

    pub(super) fn hear_server(self: &Rc<Self>, line: Vec<u8>) {
        let message: Object = serde_json::from_slice(&line).unwrap_or_default();
        match message.get::<String>("method").as_deref() {
            None => {
                if let Some(waiter) =
                    message.id("id").and_then(|id| self.awaited.borrow_mut().remove(&id))
                {
                    return drop(waiter.send(message));
                }
            }
            Some("notifications/tools/list_changed") => self.tools.borrow_mut().clear(),
            Some("notifications/tasks" | "notifications/tasks/status") => {
                let session = self.clone();
                self.work.spawn_local(async move {
                    session
                        .calls
                        .observe_task(message.raw("params").unwrap_or(RawValue::NULL))
                        .await;
                });
            }
            Some(_) => {}
        }
        send(&self.to_host, line);
    }

    /// Waits until no guarded call is running.
    pub(super) async fn until_idle(&self) {
        self.work.wait().await;
    }

    pub(super) fn hang_up_on_server(&self) {
        self.to_server.take();
    }

    /// Leaves the calls that are still running in doubt, and tells the host so.
    pub(super) async fn close(&self) {
        self.hang_up_on_server();
        self.awaited.take();
        tokio::task::yield_now().await;
        self.until_idle().await;
        self.to_host.take();
    }

    pub(super) fn has_a_server(&self) -> bool {
        self.to_server.borrow().is_some()
    }

    /// A request with an id that no host uses.
    pub(super) fn own_request(&self) -> Object {
        self.own_requests.update(|count| count + 1);
        Object::message()
            .with("id", &format!("idem-{}-{}", std::process::id(), self.own_requests.get()))
    }

    pub(super) fn pass_on(&self, request: Object) {
        send(&self.to_server, request.into_line());
    }

    pub(super) fn answer(&self, response: Object) {
        send(&self.to_host, response.into_line());
    }

    /// Sends `request` to the server. The receiver gives the response, or fails if the server has
    /// gone.
    pub(super) fn ask(&self, request: Object) -> oneshot::Receiver<Object> {
        let (waiter, response) = oneshot::channel();
        if let Some(id) = request.id("id").filter(|_| self.has_a_server()) {
            self.awaited.borrow_mut().insert(id, waiter);
            self.pass_on(request);
        }
        response
    }
}

fn send(pipe: &Pipe, line: Vec<u8>) {
    pipe.borrow().as_ref().map(|pipe| pipe.send(line));
}
