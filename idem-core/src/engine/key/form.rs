//! Forms: how a part of a key is written, whatever its value.
//!
//! One value shows only some of its type. So two forms conflict only if they show that the type has
//! changed, and not that it has several variants.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;
use std::{env, fmt};

/// How the value at one path in a key is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    /// As in `order.lines[].sku`.
    pub(crate) path: String,
    pub(crate) kind: Kind,
    /// The name of the Rust type, and its size unless a pointer hides that.
    pub(crate) ty: Cow<'static, str>,
    pub(crate) size: Option<usize>,
    /// The executable that first wrote it, or 0.
    pub(crate) build: u64,
}

/// Identifies this executable by its size and modification time. It is 0 if that time is before
/// September 2020, as when a build system gives every file one fixed time, since two builds could
/// then be taken for one.
pub(super) static BUILD: LazyLock<u64> = LazyLock::new(|| {
    let stamp = || {
        let file = env::current_exe().and_then(|path| path.metadata()).ok()?;
        let seconds = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs();
        (seconds > 1_600_000_000).then_some(seconds << 32 ^ file.len())
    };
    stamp().unwrap_or(0)
});

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Bool,
    Number,
    Text,
    List,
    Set,
    Map,
    /// What a variant without contents holds.
    Nothing,
    /// An enum's variant, with its position if serde tells it.
    Variant(Cow<'static, str>, Option<usize>),
    /// `has_slack` is true if the type is larger than these members need, as an enum with other
    /// variants is.
    Struct {
        members: Vec<Member>,
        has_slack: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Member {
    pub(crate) name: Cow<'static, str>,
    pub(crate) presence: Presence,
}

/// Whether a struct's member is in the key. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Presence {
    Always = 0,
    /// It is optional, and has a value.
    Present = 1,
    /// It is optional, and is left out of the key.
    Absent = 2,
}

impl Form {
    /// The form of a field whose Rust type is not known.
    pub(crate) fn untyped(field: &str, kind: Kind) -> Self {
        Self { path: field.into(), kind, ty: "".into(), size: None, build: 0 }
    }

    /// Whether keys with this form and keys with `other` are written alike.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.path == other.path
            && match (&self.kind, &other.kind) {
                (Kind::Variant(a, at), Kind::Variant(b, was_at)) => {
                    a == b && at.is_some() == was_at.is_some()
                }
                (Kind::Struct { members: a, .. }, Kind::Struct { members: b, .. }) => {
                    a.len() == b.len() && a.iter().all(|member| has(b, member))
                }
                (a, b) => a == b,
            }
    }

    /// Updates this form from `seen`, which is written alike. The type may have moved or grown, a
    /// variant may have another position, and an optional member may have its first value.
    pub(crate) fn update(&mut self, seen: &Self) {
        if let (Kind::Struct { members, .. }, Kind::Struct { members: news, .. }) =
            (&mut self.kind, &seen.kind)
        {
            for member in members.iter_mut().filter(|member| member.presence == Presence::Absent) {
                let new = news.iter().find(|new| new.name == member.name);
                member.presence = new.map_or(Presence::Absent, |new| new.presence);
            }
        } else {
            self.kind = seen.kind.clone();
        }
        (self.ty, self.size) = (seen.ty.clone(), seen.size);
    }

    /// Whether a value that had the form `old` may have this one now.
    pub(crate) fn replaces(&self, old: &Self) -> bool {
        let sizes = self.size.zip(old.size);
        let is_one_type =
            !self.ty.is_empty() && self.ty == old.ty && sizes.is_none_or(|(new, old)| new == old);
        self.path == old.path
            && match (&self.kind, &old.kind) {
                (Kind::Variant(new, at), Kind::Variant(old, was_at)) => {
                    let is_retagged = at.is_some() != was_at.is_some();
                    is_retagged
                        || new != old
                            && (at.is_some() && at == was_at || letters(new).eq(letters(old)))
                }
                (
                    Kind::Struct { members: new, has_slack },
                    Kind::Struct { members: old, has_slack: had_slack },
                ) => {
                    let is_another_variant = is_one_type
                        && (*has_slack || *had_slack)
                        && !new.iter().any(|member| has(old, member));
                    changes_members(new, old) && !is_another_variant
                }
                (Kind::Variant(..), _) | (_, Kind::Variant(..)) => true,
                (new, old) => new != old && !is_one_type,
            }
    }
}

/// Whether `new` has a member that no old key had and every new one has, or lacks one that `old` wrote.
fn changes_members(new: &[Member], old: &[Member]) -> bool {
    new.iter().any(|member| member.presence == Presence::Always && !has(old, member))
        || old.iter().any(|member| member.presence != Presence::Absent && !has(new, member))
}

fn has(members: &[Member], member: &Member) -> bool {
    members.iter().any(|it| it.name == member.name)
}

/// The letters of a name, without the case and the separators that `rename_all` can change.
pub(crate) fn letters(name: &str) -> impl Iterator<Item = u8> {
    let kept = name.bytes().enumerate().filter(|(at, byte)| *at == 0 || !b"_-".contains(byte));
    kept.map(|(_, byte)| byte.to_ascii_lowercase())
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.path)?;
        match &self.kind {
            Kind::Bool => f.write_str("true or false"),
            Kind::Number => f.write_str("a number"),
            Kind::Text => f.write_str("text"),
            Kind::List => f.write_str("a list"),
            Kind::Set => f.write_str("a set"),
            Kind::Nothing => f.write_str("nothing"),
            Kind::Map => f.write_str("a map"),
            Kind::Variant(name, _) => write!(f, "the variant {name}"),
            Kind::Struct { members, .. } => {
                let names: Vec<_> = members.iter().map(|member| &*member.name).collect();
                write!(f, "{{{}}}", names.join(", "))
            }
        }
    }
}
