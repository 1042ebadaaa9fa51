//! A program with a renamed idem-core and no features: no runtime, and no C compiler.

use renamed::{idempotent, Error, Idem};

#[idempotent(key = fields(id), skip(runs), crate = renamed)]
async fn charge(runs: &mut u8, id: u8) -> Result<u8, Error> {
    *runs += 1;
    Ok(*runs)
}

#[idempotent(key = fields(id), skip(runs), crate = renamed)]
fn refund(runs: &mut u8, id: u8) -> Result<u8, Error> {
    *runs += 1;
    Ok(*runs)
}

fn main() -> Result<(), Error> {
    Idem::open("memory:")?.install()?;
    let mut runs = 0;
    drop(charge(&mut runs, 1));
    assert_eq!([refund(&mut runs, 1)?, refund(&mut runs, 1)?], [1, 1]);

    for (url, feature) in [("sqlite://a.db", "sqlite"), ("postgres://:hunter2@db", "postgres"), ("rediss://:hunter2@db", "redis")] {
        let message = Idem::open(url).unwrap_err().to_string();
        assert!(message.contains(&format!("`{feature}` feature")) && !message.contains("hunter2"), "{message}");
    }
    Ok(())
}
