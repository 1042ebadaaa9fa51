//! A function's origin: its module, its `Self` type, and the generic parameters that no argument
//! mentions.

use std::fmt::Display;
use std::ptr;
use std::sync::OnceLock;

use crate::KeyHash;

/// Parts of type names, each with how Rust 1.95 spells it.
const SPELLINGS: [(&str, &str); 5] = [
    ("!", "Infallible"),
    ("core::sync::atomic::Atomic<u", "AtomicU"),
    ("core::sync::atomic::Atomic<i", "AtomicI"),
    ("core::sync::atomic::Atomic<bool", "AtomicBool"),
    ("core::sync::atomic::Atomic<*mut", "AtomicPtr"),
];

/// The origin of one function, hashed on its first call.
#[derive(Debug)]
pub struct Origin {
    module: &'static str,
    /// A generic function has one `Origin` for all its instances, so the cached hash is kept with
    /// the name of the instance that it belongs to.
    first: OnceLock<(&'static str, Hashes)>,
}

/// The hashes of an origin. The default stands for a call whose origin is not compared.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hashes {
    /// The hash that a new record gets.
    pub(crate) written: u64,
    /// The hash in a record from a build that Rust 1.95 compiled.
    former: u64,
}

impl Hashes {
    /// Whether a record with the origin `stored` belongs to another function.
    #[inline]
    pub(crate) fn rule_out(self, stored: u64) -> bool {
        self.written != 0 && ![0, self.written, self.former].contains(&stored)
    }
}

impl Origin {
    /// Makes the value of a `static` inside a function that is declared in `module`.
    #[must_use]
    pub const fn new(module: &'static str) -> Self {
        Self { module, first: OnceLock::new() }
    }

    /// `closure` is the type name of a closure in the function, which spells out `Self` even where
    /// there is no receiver.
    #[inline]
    pub(crate) fn hash(&self, closure: &'static str, parameters: &[&dyn Display]) -> Hashes {
        let hash = |names: &[String]| {
            let text =
                names.iter().fold(self.module.to_owned(), |text, it| text + ";" + &reduce(it));
            KeyHash::of(&[text.as_bytes()]).tail()
        };
        let compute = || {
            let mut names = vec![owner(closure).to_owned()];
            names.extend(parameters.iter().map(ToString::to_string));
            let (written, mut is_respelled) = (hash(&names), false);
            for (new, former) in SPELLINGS {
                for name in names.iter_mut().filter(|name| name.contains(new)) {
                    (*name, is_respelled) = (name.replace(new, former), true);
                }
            }
            Hashes { written, former: if is_respelled { hash(&names) } else { written } }
        };
        match *self.first.get_or_init(|| (closure, compute())) {
            (first, hash)
                if parameters.is_empty() && (ptr::eq(first, closure) || first == closure) =>
            {
                hash
            }
            _ => compute(),
        }
    }
}

/// What the function belongs to: the path before its own name and generic arguments.
fn owner(closure: &str) -> &str {
    let mut depth = 0;
    let mut end = closure.len();
    for (at, byte) in closure.bytes().enumerate().rev() {
        match byte {
            b'>' if !closure[..at].ends_with('-') => depth += 1,
            b'<' => depth -= 1,
            b':' if depth == 0 && closure[at..].starts_with("::") => {
                if !closure[at + 2..end].starts_with(['{', '<']) {
                    return &closure[..at];
                }
                end = at;
            }
            _ => {}
        }
    }
    closure
}

/// Keeps the paths of a type name, in order, and drops what compilers spell differently:
/// punctuation, lifetimes, closures, and where in the standard library a type lives.
fn reduce(name: &str) -> String {
    let words = name.split(|c: char| !(c.is_alphanumeric() || "_:'-{}#".contains(c)));
    let paths = words.filter(|word| !word.starts_with('\'')).filter_map(|word| {
        let mut segments: Vec<_> =
            word.split("::").filter(|part| !part.is_empty() && !part.starts_with('{')).collect();
        if matches!(*segments.first()?, "std" | "core" | "alloc") {
            segments.drain(..segments.len() - 1);
        }
        Some(segments.join("::"))
    });
    paths.collect::<Vec<_>>().join(" ")
}

/// The names of the program's own types within a type name: `Money Usd` for `&app::Money<app::Usd>`.
pub(crate) fn own_types(name: &str) -> String {
    let paths = reduce(name);
    let names = paths.split(' ').filter_map(|path| Some(path.rsplit_once("::")?.1));
    names.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reduced(closure: &str) -> String {
        reduce(owner(closure))
    }

    #[test]
    fn the_functions_own_name_and_arguments_are_cut() {
        assert_eq!(reduced("app::mail::send::{{closure}}"), "app::mail");
        assert_eq!(reduced("app::send<fn(u8) -> a::B>::{{closure}}::{{closure}}"), "app");
        assert_eq!(reduced("app::send::<u8>::{closure#0}"), "app");
        assert_eq!(reduced("<app::Sms as app::Send>::send::{{closure}}"), "app::Sms as app::Send");
    }

    #[test]
    fn spellings_of_one_type_reduce_alike() {
        let spellings = [
            "app::Repo<alloc::string::String>::save::{{closure}}",
            "app::Repo<'_, std::string::String>::save::{{closure}}",
            "<app::Repo<alloc::string::String>>::save::{closure#0}",
        ];
        assert_eq!(spellings.map(reduced), ["app::Repo String"; 3]);
    }

    #[test]
    fn the_hash_is_computed_once() {
        let origin =
            Origin { module: "app", first: ("closure", Hashes { written: 7, former: 7 }).into() };
        assert_eq!(origin.hash("closure", &[]).written, 7);
    }

    #[test]
    fn the_hash_is_the_same_in_every_release() {
        let hash = Origin::new("app").hash("app::Repo::save::{{closure}}", &[&"app::Usd", &-3]);
        assert_eq!(hash.written, KeyHash::of(&[b"app;app::Repo;app::Usd;-3"]).tail());
    }

    #[test]
    fn a_record_from_either_compiler_is_the_functions_own() {
        use std::sync::atomic::{AtomicBool, AtomicI8, AtomicPtr, AtomicUsize};
        let name = std::any::type_name::<(AtomicBool, AtomicI8, AtomicPtr<u8>, AtomicUsize)>();
        let hashes = Origin::new("app").hash("app::Repo<!>::save::{{closure}}", &[&name]);
        let stored = [
            "app;app::Repo Infallible;AtomicBool AtomicI8 AtomicPtr u8 AtomicUsize",
            "app;app::Repo;Atomic bool Atomic i8 Atomic mut u8 Atomic usize",
            "app;app::Repo Infallible;AtomicBool AtomicU8 AtomicPtr u8 AtomicUsize",
        ];
        let is_ruled_out = |text: &str| hashes.rule_out(KeyHash::of(&[text.as_bytes()]).tail());
        assert_eq!(stored.map(is_ruled_out), [false, false, true]);
    }
}
