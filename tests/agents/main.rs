//! The guard for an agent's tool calls, as a plain call and around an rmcp server.

mod guard;
mod meaning;
mod rmcp_server;

/// The token that a note offers.
#[track_caller]
fn token(note: &impl ToString) -> String {
    let note = note.to_string();
    let (_, rest) =
        note.split_once("`idem_token` set to \"").unwrap_or_else(|| panic!("no token in {note}"));
    rest.split('"').next().unwrap().into()
}
