//! The process that tests race, and kill.

use std::collections::HashMap;
use std::time::Duration;
use std::{env, io, process, thread};

use fork::Fork;
use idem_core::{Idem, idempotent};
use support::kills::{self, Journal};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["race", url, journal, first] => race(url, journal, first.parse()?),
        ["fill", url, journal] => println!("{}", fill(url, journal)),
        ["once", url, journal] => println!("{}", once(url, journal)),
        ["hold", url] => hold(url)?,
        ["fork", url, journal] => fork_workers(url, journal)?,
        ["inherit", url, journal] => inherit(url, journal)?,
        ["order", url, id, stage] => order(url, id.parse()?, stage)?,
        _ => return Err("unknown arguments".into()),
    }
    Ok(())
}

/// Calls one key after another, until it is killed.
fn race(url: &str, journal: &str, first: u64) {
    let (idem, journal) = (kills::open(url), Journal::open(journal));
    println!("ready");
    for key in first..first + 100_000 {
        drop(kills::call(&idem, &journal, key));
    }
}

/// Calls one key after another, until the store fails.
fn fill(url: &str, journal: &str) -> support::Fail {
    let (idem, journal) = (kills::open(url), Journal::open(journal));
    (0..100_000)
        .find_map(|key| kills::call(&idem, &journal, key).err())
        .expect("the store never filled")
}

/// Calls key 0 until it has a value.
fn once(url: &str, journal: &str) -> u64 {
    let (idem, journal) = (Idem::open(url).unwrap(), Journal::open(journal));
    let mut results = (0..1000).map(|_| kills::call(&idem, &journal, 0));
    results.find_map(Result::ok).expect("the key never had a value")
}

/// Reserves the key of `hold(id = 1)`, and waits to be killed.
fn hold(url: &str) -> Result<(), idem_core::Error> {
    let key = idem_core::Key::builder("hold").field("id", &1).build()?;
    let _held = idem_core::Effect::new(key).store(&Idem::open(url)?).reserve_blocking()?;
    println!("holding");
    thread::sleep(Duration::from_mins(1));
    Ok(())
}

/// Forks four workers that each open the store and call key 0.
fn fork_workers(url: &str, journal: &str) -> io::Result<()> {
    // A first map seeds the standard library's generator, whose state the children then share.
    drop(HashMap::<u8, u8>::new());
    let mut children = Vec::new();
    for _ in 0..4 {
        let Fork::Parent(child) = fork::fork()? else {
            let (idem, journal) = (Idem::open(url).unwrap(), Journal::open(journal));
            println!("{}", pay_slowly(&idem, &journal, 0).unwrap());
            return Ok(());
        };
        children.push(child);
    }
    children.into_iter().try_for_each(|child| fork::waitpid(child).map(drop))
}

/// Its body lasts until every worker has met the key.
#[idempotent(key = fields(key), store = idem, skip(journal))]
fn pay_slowly(idem: &Idem, journal: &Journal, key: u64) -> Result<u32, support::Fail> {
    journal.note("effect", key, process::id().into());
    thread::sleep(Duration::from_millis(300));
    Ok(process::id())
}

/// Forks with the store open. The child prints what each kind of call tells it.
fn inherit(url: &str, journal: &str) -> io::Result<()> {
    let (idem, journal) = (Idem::open(url)?, Journal::open(journal));
    if let Fork::Parent(child) = fork::fork()? {
        fork::waitpid(child)?;
        kills::call(&idem, &journal, 0).unwrap();
    } else {
        println!("{}", kills::call(&idem, &journal, 0).unwrap_err());
        println!("{}\n{}", idem.flush().unwrap_err(), idem.purge(drop).unwrap_err());
    }
    Ok(())
}

/// Places an order under `tx`, and stops at `stage` to be killed.
fn order(url: &str, id: i32, stage: &str) -> Result<(), Box<dyn std::error::Error>> {
    let reach = |here| {
        if here == stage {
            println!("{here}");
            thread::sleep(Duration::from_mins(1));
        }
    };
    Idem::open(url)?.install()?;
    #[cfg(feature = "postgres")]
    if url.starts_with("postgres") {
        return in_postgres(url, id, &reach);
    }
    let mut connection = rusqlite::Connection::open(url.trim_start_matches("sqlite://"))?;
    let transaction = connection.transaction()?;
    insert(&transaction, id, &reach)?;
    reach("before-commit");
    transaction.commit()?;
    reach("after-commit");
    Ok(())
}

#[idempotent(key = fields(id), name = "order", tx = tx, skip(reach))]
fn insert(
    tx: &rusqlite::Transaction<'_>,
    id: i32,
    reach: &dyn Fn(&'static str),
) -> Result<i32, Box<dyn std::error::Error>> {
    tx.execute("INSERT INTO orders VALUES (?1)", [id])?;
    reach("in-body");
    Ok(id)
}

#[cfg(feature = "postgres")]
#[tokio::main(flavor = "current_thread")]
async fn in_postgres(
    url: &str,
    id: i32,
    reach: &dyn Fn(&'static str),
) -> Result<(), Box<dyn std::error::Error>> {
    use sqlx::{Connection, PgConnection};

    #[idempotent(key = fields(id), name = "order", tx = tx, skip(reach))]
    async fn insert(
        tx: &mut PgConnection,
        id: i32,
        reach: &dyn Fn(&'static str),
    ) -> Result<i32, Box<dyn std::error::Error>> {
        sqlx::query("INSERT INTO orders VALUES ($1)").bind(id).execute(tx).await?;
        reach("in-body");
        Ok(id)
    }

    let mut connection = PgConnection::connect(url).await?;
    let mut transaction = connection.begin().await?;
    insert(&mut transaction, id, reach).await?;
    reach("before-commit");
    transaction.commit().await?;
    reach("after-commit");
    Ok(())
}
