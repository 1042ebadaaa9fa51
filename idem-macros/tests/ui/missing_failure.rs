use idem_core::idempotent;

#[derive(Debug, thiserror::Error)]
enum ChargeError {
    #[error(transparent)]
    Idem(#[from] idem_core::Error),
}

#[idempotent(key = fields(id))]
fn own(id: u32) -> Result<(), ChargeError> {
    Ok(())
}

#[idempotent(key = fields(id))]
async fn foreign(id: u32) -> anyhow::Result<()> {
    Ok(())
}

fn main() {}
