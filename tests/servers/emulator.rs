//! Speaks DynamoDB's JSON to the emulator, and stands in front of it to do what it never would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

/// An HTTP response.
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) date: Option<&'static str>,
    pub(crate) body: Value,
}

impl Answer {
    pub(crate) fn error(status: u16, code: &str, message: &str) -> Self {
        let code = format!("com.amazonaws.dynamodb.v20120810#{code}");
        Self { status, date: None, body: json!({ "__type": code, "message": message }) }
    }
}

pub(crate) fn table(url: &str) -> &str {
    url.split(['/', '?']).nth(2).unwrap()
}

pub(crate) fn address(url: &str) -> &str {
    url.rsplit_once("http://").unwrap().1
}

/// Reads a request or a response: its head, and its body.
fn read(socket: &mut BufReader<TcpStream>) -> Option<(String, Value)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        socket.read_line(&mut head).ok().filter(|len| *len > 0)?;
    }
    let length = head.to_lowercase();
    let length = length.lines().find_map(|line| line.strip_prefix("content-length: "))?;
    let mut body = vec![0; length.parse().unwrap()];
    socket.read_exact(&mut body).ok()?;
    Some((head, serde_json::from_slice(&body).unwrap()))
}

fn send(url: &str, operation: &str, request: &Value) -> Answer {
    let (mut socket, body) = (TcpStream::connect(address(url)).unwrap(), request.to_string());
    let request = format!(
        "POST / HTTP/1.1\r\nhost: localhost\r\nx-amz-target: DynamoDB_20120810.{operation}\r\n\
         x-amz-date: 20260101T000000Z\r\nauthorization: AWS4-HMAC-SHA256 \
         Credential=fake/20260101/us-east-1/dynamodb/aws4_request, SignedHeaders=host, Signature=0\r\n\
         content-type: application/x-amz-json-1.0\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).unwrap();
    let (head, body) = read(&mut BufReader::new(socket)).unwrap();
    Answer { status: head[9..12].parse().unwrap(), date: None, body }
}

/// Runs an operation on the table of the store at `url`.
#[track_caller]
pub(crate) fn execute(url: &str, operation: &str, mut request: Value) -> Value {
    request["TableName"] = table(url).into();
    let answer = send(url, operation, &request);
    assert_eq!(answer.status, 200, "{}", answer.body);
    answer.body
}

/// Returns the URL of the same store, on which `step_in` answers each request. It is given the
/// operation, the request, and a function that passes it on.
pub(crate) fn intercept(
    url: &str,
    step_in: impl FnMut(&str, &Value, &dyn Fn() -> Answer) -> Answer + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let intercepted = url.replace(address(url), &listener.local_addr().unwrap().to_string());
    let shared = Arc::new((url.to_owned(), Mutex::new(step_in)));
    thread::spawn(move || {
        for socket in listener.incoming() {
            let (mut socket, shared) = (BufReader::new(socket.unwrap()), shared.clone());
            thread::spawn(move || {
                while let Some((head, request)) = read(&mut socket) {
                    let operation = head.split_once("DynamoDB_20120810.").unwrap().1;
                    let operation = operation.lines().next().unwrap();
                    let pass_on = || send(&shared.0, operation, &request);
                    let answer = shared.1.lock().unwrap()(operation, &request, &pass_on);
                    let date = answer.date.map(|date| format!("date: {date}\r\n"));
                    let (date, body) = (date.unwrap_or_default(), answer.body.to_string());
                    let head =
                        format!("{} X\r\n{date}content-length: {}", answer.status, body.len());
                    let response = format!("HTTP/1.1 {head}\r\n\r\n{body}");
                    drop(socket.get_mut().write_all(response.as_bytes()));
                }
            });
        }
    });
    intercepted
}
