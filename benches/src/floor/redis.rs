//! The shortest script that compares versions and reads the server's clock.

use kit_redis::{Client, Connection, Pipeline, cmd, pipe};

use super::durable::{Found, Rows, Write};
use crate::workload::server;

const SCRIPT: &str = "
    local time, rows, writes = redis.call('TIME')[1], redis.call('MGET', unpack(KEYS)), {}
    for i = 1, #KEYS do
        if ARGV[2 * i - 1] == (rows[i] and string.sub(rows[i], 11, 26) or '') then
            writes[#writes + 1], writes[#writes + 2], rows[i] = KEYS[i], time .. ARGV[2 * i], false
        end
    end
    if #writes > 0 then redis.call('MSET', unpack(writes)) end
    return rows";
/// How many bytes of a row come before its data.
const PREFIX: usize = 26;

pub struct Strings {
    connection: Connection,
    script: String,
}

pub fn open() -> Strings {
    let mut connection = Client::open(server("REDIS")).unwrap().get_connection().unwrap();
    let script = cmd("SCRIPT").arg("LOAD").arg(SCRIPT).query(&mut connection).unwrap();
    Strings { connection, script }
}

impl Strings {
    fn write(&self, writes: &[Write]) -> Pipeline {
        let mut pipeline = pipe();
        pipeline.cmd("EVALSHA").arg(&self.script).arg(writes.len());
        for write in writes {
            pipeline.arg(const_hex::encode(write.key));
        }
        for Write { expected, version, data, .. } in writes {
            pipeline
                .arg(expected.as_ref().map_or(&[][..], |it| it))
                .arg([version, &data[..]].concat());
        }
        pipeline
    }

    fn send(&mut self, pipeline: &Pipeline) -> Found {
        let (rows,): (Found,) = pipeline.query(&mut self.connection).unwrap();
        rows.into_iter().map(|row| Some(row?.split_off(PREFIX))).collect()
    }
}

impl Rows for Strings {
    fn read(&mut self, keys: &[&[u8]]) -> Found {
        let keys: Vec<_> = keys.iter().map(const_hex::encode).collect();
        self.send(pipe().cmd("MGET").arg(keys).cmd("TIME").ignore())
    }

    fn reserve(&mut self, writes: &[Write]) -> Found {
        self.send(self.write(writes).cmd("INFO").arg(&["memory", "stats"]).ignore())
    }

    fn complete(&mut self, writes: &[Write]) {
        assert!(self.send(&self.write(writes)).iter().all(Option::is_none));
    }
}
