//! The ways in which a command ends badly, each with its exit code.

use std::io;

use idem_core::ErrorKind;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Code {
    /// The output's reader closed the pipe, as `head` does. That counts as success.
    ClosedPipe = 0,
    Store = 1,
    Input = 2,
    NotFound = 3,
    Refused = 4,
    Doubts = 5,
}

pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) message: String,
}

impl Code {
    pub(crate) fn because(self, message: impl Into<String>) -> Failure {
        Failure { code: self, message: message.into() }
    }
}

impl From<idem_core::Error> for Failure {
    fn from(error: idem_core::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::BadKey => Code::Input,
            ErrorKind::Store => Code::Store,
            _ => Code::Refused,
        };
        code.because(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let code =
            if error.kind() == io::ErrorKind::BrokenPipe { Code::ClosedPipe } else { Code::Store };
        code.because(error.to_string())
    }
}
