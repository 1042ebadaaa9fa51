//! A store that loses records under a running process.

use idem_core::{Effect, ErrorKind, Idem, Key};

use crate::{Fail, Ledger, assert_says, refusal};

/// A process that has done some effects.
pub struct Survivor {
    /// Its store.
    pub idem: Idem,
    ledger: Ledger,
}

impl Survivor {
    /// Has done effect 1.
    pub fn new(idem: Idem) -> Self {
        let survivor = Self { idem, ledger: Ledger::default() };
        survivor.pay(1).unwrap();
        survivor
    }

    /// Does an effect.
    pub fn pay(&self, id: u32) -> Result<usize, Fail> {
        let effect = Effect::new(Key::builder("pay").field("id", &id).build()?).store(&self.idem);
        effect.run(|_| Ok(self.ledger.act("pay"))).map(|outcome| outcome.value)
    }

    /// Asserts that a new effect is refused for `cause`, and that no old one then runs again.
    #[track_caller]
    pub fn assert_refuses(&self, cause: &str) {
        let before = self.ledger.count();
        let error = refusal(self.pay(99));
        assert_eq!(error.kind(), ErrorKind::Store);
        assert_says(&error, cause);
        for id in [1, 2, 99] {
            drop(self.pay(id));
        }
        assert_eq!(self.ledger.count(), before, "an effect ran on a store that has lost records");
    }
}
