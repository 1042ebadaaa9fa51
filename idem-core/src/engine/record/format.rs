//! A record's bytes: a run of MessagePack integers, then six sections. `docs/formats.md` lists them.

use rmp::decode::read_int;
use rmp::encode::{ByteBuf, write_uint};

use crate::engine::time::{LONGEST, Millis};
use crate::engine::value::Encoding;

pub(crate) const FORMAT: u64 = 1;

/// A placeholder for the time at which the store makes this write. It saves a round trip to read
/// the store's clock.
pub(crate) const AT_WRITE: Millis = 0;

/// Where an effect stands, and how it got there. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Free, after an attempt that did nothing. The row remains to fence off late writes.
    Released = 0,
    /// Running, or in doubt once the lease lapses.
    Running = 1,
    Failed = 2,
    Panicked = 3,
    Dropped = 4,
    Completed = 5,
    Recovered = 6,
    /// Done, because an operator said so or imported it.
    Resolved = 7,
    /// Free, because an operator said that it did not happen, or because it was reopened.
    Cleared = 8,
}

impl Stage {
    const ALL: [Self; 9] = [
        Self::Released,
        Self::Running,
        Self::Failed,
        Self::Panicked,
        Self::Dropped,
        Self::Completed,
        Self::Recovered,
        Self::Resolved,
        Self::Cleared,
    ];

    pub(crate) fn is_done(self) -> bool {
        matches!(self, Self::Completed | Self::Recovered | Self::Resolved)
    }

    pub(crate) fn is_unsettled(self) -> bool {
        matches!(self, Self::Running | Self::Failed | Self::Panicked | Self::Dropped)
    }
}

/// How long a done record replays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Retention {
    #[default]
    Unstated,
    Forever,
    For(Millis),
}

impl Retention {
    pub(crate) fn span(self) -> Option<Millis> {
        if let Self::For(span) = self { Some(span) } else { None }
    }
}

/// The fixed-size part of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) stage: Stage,
    /// The token of the attempt whose outcome is not yet known, or 0. No other attempt may conclude
    /// the record.
    pub(crate) owner: u64,
    /// Changes when the key is used again after a `ttl` or a reopening, so that its provider gets a
    /// new key.
    pub(crate) generation: u64,
    pub(crate) attempts: u32,
    /// When the first attempt began.
    pub(crate) started: Millis,
    /// When the stage began, or its lease was last renewed.
    pub(crate) since: Millis,
    pub(crate) lease: Millis,
    pub(crate) retention: Retention,
    /// The hash of the function's origin, or 0.
    pub(crate) origin: u64,
    pub(crate) encoding: Encoding,
    pub(crate) erased: bool,
    /// Whether the history already ends with this stage.
    pub(crate) logged: bool,
}

impl Head {
    /// Returns a head whose times are those of this write, and whose other members are empty.
    pub(crate) fn new(stage: Stage, generation: u64) -> Self {
        Self {
            stage,
            owner: 0,
            generation,
            attempts: 0,
            started: AT_WRITE,
            since: AT_WRITE,
            lease: 0,
            retention: Retention::Unstated,
            origin: 0,
            encoding: Encoding::Absent,
            erased: false,
            logged: false,
        }
    }
}

/// A record taken apart, to read or to rewrite.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub(crate) head: Head,
    pub(crate) effect: &'a [u8],
    pub(crate) fields: &'a [u8],
    pub(crate) checks: &'a [u8],
    pub(crate) host: &'a [u8],
    pub(crate) history: &'a [u8],
    pub(crate) value: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Undecodable {
    Newer(u64),
    Corrupt,
}

/// The lengths of the six sections that end a record, in the order of [`Parts`].
pub(crate) type Sections = [u32; 6];

impl<'a> Parts<'a> {
    #[inline]
    pub(crate) fn new(head: Head, mut data: &'a [u8], sections: Sections) -> Self {
        let mut last = |index: usize| {
            let section;
            (data, section) = data.split_at(data.len() - sections[index] as usize);
            section
        };
        let (value, history, host) = (last(5), last(4), last(3));
        let (checks, fields, effect) = (last(2), last(1), last(0));
        Self { head, effect, fields, checks, host, history, value }
    }

    /// The record's bytes.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let head = &self.head;
        let retention = match head.retention {
            Retention::Unstated => 0,
            Retention::Forever => 1,
            Retention::For(span) => span + 2,
        };
        let sections = [self.effect, self.fields, self.checks, self.host, self.history, self.value];
        let numbers = [
            FORMAT,
            head.stage as u64,
            head.owner,
            head.generation,
            head.attempts.into(),
            head.started,
            head.since,
            head.lease,
            retention,
            head.origin,
            head.encoding as u64,
            u64::from(head.erased) | u64::from(head.logged) << 1,
        ];
        let lengths = sections.map(<[u8]>::len);
        let mut out = ByteBuf::with_capacity(64 + lengths.iter().sum::<usize>());
        for number in numbers.into_iter().chain(lengths.map(|length| length as u64)) {
            let Ok(_) = write_uint(&mut out, number);
        }
        let mut out = out.into_vec();
        for section in sections {
            out.extend_from_slice(section);
        }
        out
    }
}

/// Replaces [`AT_WRITE`] with `written_at`, so that a later rewrite keeps the time.
#[inline]
pub(crate) fn decode(mut data: &[u8], written_at: Millis) -> Result<(Head, Sections), Undecodable> {
    match read_numbers(&mut data) {
        Some([FORMAT]) => decode_current(data, written_at).ok_or(Undecodable::Corrupt),
        Some([format]) if format > FORMAT => Err(Undecodable::Newer(format)),
        _ => Err(Undecodable::Corrupt),
    }
}

#[inline]
fn decode_current(mut data: &[u8], written_at: Millis) -> Option<(Head, Sections)> {
    let [
        stage,
        owner,
        generation,
        attempts,
        started,
        since,
        lease,
        retention,
        origin,
        encoding,
        flags,
        lengths @ ..,
    ] = read_numbers::<17>(&mut data)?;
    let bounded = |span: Millis| (span <= LONGEST).then_some(span);
    let time = |time| bounded(if time == AT_WRITE { written_at } else { time });
    let head = Head {
        stage: *Stage::ALL.get(usize::try_from(stage).ok()?)?,
        owner,
        generation,
        attempts: attempts.try_into().ok()?,
        started: time(started)?,
        since: time(since)?,
        lease: bounded(lease)?,
        retention: match retention {
            0 => Retention::Unstated,
            1 => Retention::Forever,
            span => Retention::For(bounded(span - 2)?),
        },
        origin,
        encoding: *Encoding::ALL.get(usize::try_from(encoding).ok()?)?,
        erased: flags & 1 != 0,
        logged: flags & 2 != 0,
    };

    let mut sections = Sections::default();
    for (section, length) in sections.iter_mut().zip(lengths) {
        *section = length.try_into().ok()?;
    }
    (lengths.iter().sum::<u64>() == data.len() as u64).then_some((head, sections))
}

#[inline]
fn read_numbers<const N: usize>(data: &mut &[u8]) -> Option<[u64; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = read_int(data).ok()?;
    }
    Some(numbers)
}
