use idem_core::{Error, idempotent};

struct Pool;

#[idempotent(key = fields(id))]
fn by_value(id: u32, pool: Pool) -> Result<(), Error> {
    drop(pool);
    Ok(())
}

#[idempotent(key = fields(id))]
async fn opaque(id: u32, note: impl AsRef<str>) -> Result<(), Error> {
    Ok(())
}

impl Pool {
    #[idempotent(key = fields(id))]
    fn receiver(self, id: u32) -> Result<(), Error> {
        Ok(())
    }
}

fn main() {}
