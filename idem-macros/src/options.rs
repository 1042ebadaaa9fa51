//! Parses what is inside `#[idempotent(..)]`.

use std::num::NonZeroU32;

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, LitInt, LitStr, Path, Result, Token, parenthesized, token};

use crate::duration;
use crate::place::Place;
use crate::syntax::{suggestion, tokens_between};

const OPTIONS: [&str; 24] = [
    "key",
    "name",
    "was",
    "store",
    "on_error",
    "skip",
    "check",
    "ttl",
    "wait",
    "deadline",
    "attempt",
    "rerun_within",
    "recover",
    "resume",
    "max_attempts",
    "undoes",
    "outcome",
    "on_replay",
    "map_err",
    "with",
    "detach",
    "tx",
    "redact",
    "crate",
];

#[derive(Default)]
pub(crate) struct Options {
    /// The name of each option that was given, to point errors at, and the tokens after it.
    given: Vec<(Ident, TokenStream)>,
    pub(crate) key: Vec<Field>,
    pub(crate) name: Option<LitStr>,
    pub(crate) was: Vec<Was>,
    pub(crate) store: Option<Expr>,
    pub(crate) on_error: Option<OnError>,
    pub(crate) skip: Vec<Place>,
    pub(crate) check: Option<Vec<Field>>,
    pub(crate) ttl: Option<Ttl>,
    pub(crate) wait: Option<u64>,
    pub(crate) deadline: Option<Expr>,
    pub(crate) attempt: Option<Ident>,
    pub(crate) rerun_within: Option<u64>,
    pub(crate) recover: Option<Expr>,
    pub(crate) max_attempts: Option<NonZeroU32>,
    pub(crate) undoes: Option<LitStr>,
    pub(crate) outcome: Option<Expr>,
    pub(crate) on_replay: Option<Expr>,
    pub(crate) map_err: Option<Expr>,
    pub(crate) with: Option<Path>,
    pub(crate) tx: Option<Ident>,
    pub(crate) redact: Vec<Ident>,
    pub(crate) krate: Option<Path>,
}

/// One `was` option: an earlier key. If it omits `key` or `name`, the current one applies.
pub(crate) struct Was {
    pub(crate) key: Option<Vec<Field>>,
    pub(crate) name: Option<LitStr>,
    pub(crate) when: Option<Expr>,
}

pub(crate) enum OnError {
    Release,
    Doubt,
    DoubtIf(Box<Expr>),
}

pub(crate) enum Ttl {
    Forever,
    Millis(u64),
}

/// One entry of `fields(..)`.
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) span: Span,
    pub(crate) value: Expr,
    pub(crate) is_renamed: bool,
}

impl Field {
    /// The argument or member that the field is. A computed field has none.
    pub(crate) fn place(&self) -> Option<Place> {
        Place::of(&self.value)
    }
}

impl Options {
    pub(crate) fn given(&self, option: &str) -> Option<&Ident> {
        self.given.iter().map(|(name, _)| name).find(|name| *name == option)
    }

    /// The whole attribute as text, with `names` added to its `skip`.
    pub(crate) fn with_skipped(&self, names: &[String]) -> String {
        let skipped = self.skip.iter().map(Place::path).chain(names.iter().cloned());
        let skip = format!("skip({})", skipped.collect::<Vec<_>>().join(", "));
        let others = self.given.iter().filter(|(name, _)| name != "skip").map(|(name, rest)| {
            let rest = rest.to_string();
            format!("{name}{}{rest}", if rest.starts_with('=') { " " } else { "" })
        });
        format!("#[idempotent({})]", others.chain([skip]).collect::<Vec<_>>().join(", "))
    }

    fn parse_option(&mut self, name: &Ident, input: ParseStream<'_>) -> Result<()> {
        let assigned = |example: &str| {
            let message = format!("expected `{name} = {example}`");
            input.parse::<Token![=]>().map(|_| input).map_err(|_| Error::new(name.span(), message))
        };
        let millis = |example| duration::millis(&duration::literal(assigned(example)?)?);
        match name.to_string().as_str() {
            "key" => self.key = fields(assigned("fields(a, b)")?)?,
            "check" => self.check = Some(fields(assigned("fields(a, b)")?)?),
            "name" => self.name = Some(assigned("\"billing.charge\"")?.parse()?),
            "was" => self.was.push(Was::parse(name, input)?),
            "store" => self.store = Some(assigned("&self.idem")?.parse()?),
            "on_error" => self.on_error = Some(assigned("release")?.parse()?),
            "skip" => self.skip = list(name, input, Place::parse)?,
            "redact" => self.redact = list(name, input, Ident::parse_any)?,
            "ttl" => self.ttl = Some(assigned("\"30d\"")?.parse()?),
            "wait" => self.wait = Some(millis("\"10s\"")?),
            "deadline" => self.deadline = Some(assigned("context.deadline()")?.parse()?),
            "rerun_within" => self.rerun_within = Some(millis("\"23h\"")?),
            "attempt" => self.attempt = Some(assigned("attempt")?.parse()?),
            "recover" => self.recover = Some(assigned("provider.find(id).await")?.parse()?),
            "on_replay" => self.on_replay = Some(assigned("path")?.parse()?),
            "map_err" => self.map_err = Some(assigned("path")?.parse()?),
            "with" => self.with = Some(assigned("module")?.call(Path::parse_mod_style)?),
            "tx" => self.tx = Some(assigned("argument")?.parse()?),
            "crate" => self.krate = Some(assigned("path")?.call(Path::parse_mod_style)?),
            "max_attempts" => {
                self.max_attempts = Some(assigned("3")?.parse::<LitInt>()?.base10_parse()?);
            }
            "undoes" => self.undoes = Some(assigned("\"reserve\"")?.parse()?),
            "outcome" => self.outcome = Some(assigned("path")?.parse()?),
            "detach" | "resume" => {}
            unknown => {
                let hint = suggestion(unknown, &OPTIONS.map(String::from), "options");
                return Err(Error::new(name.span(), format!("unknown option `{unknown}`; {hint}")));
            }
        }
        Ok(())
    }
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            let name = Ident::parse_any(input)?;
            if name != "was" && options.given(&name.to_string()).is_some() {
                return Err(Error::new(
                    name.span(),
                    format!("`{name}` is given twice; remove one"),
                ));
            }
            let start = input.cursor();
            options.parse_option(&name, input)?;
            options.given.push((name, tokens_between(start, input.cursor())));
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

impl Was {
    fn parse(option: &Ident, input: ParseStream<'_>) -> Result<Self> {
        let expected = "expected `was(key = fields(a, b))` or `was(name = \"old\")`, or both, and \
                        perhaps `when = condition`";
        if !input.peek(token::Paren) {
            return Err(Error::new(option.span(), expected));
        }
        let mut was = Self { key: None, name: None, when: None };
        let inside;
        parenthesized!(inside in input);
        while !inside.is_empty() {
            let part: Ident = inside.parse()?;
            inside.parse::<Token![=]>().map_err(|_| Error::new(part.span(), expected))?;
            match part.to_string().as_str() {
                "key" if was.key.is_none() => was.key = Some(fields(&inside)?),
                "name" if was.name.is_none() => was.name = Some(inside.parse()?),
                "when" if was.when.is_none() => was.when = Some(inside.parse()?),
                _ => return Err(Error::new(part.span(), expected)),
            }
            if !inside.is_empty() {
                inside.parse::<Token![,]>()?;
            }
        }
        match (&was.key, &was.name) {
            (None, None) => Err(Error::new(option.span(), expected)),
            (Some(key), _) if key.is_empty() => Err(Error::new(option.span(), expected)),
            _ => Ok(was),
        }
    }
}

impl Parse for OnError {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let span = input.span();
        match input.parse::<Ident>() {
            Ok(word) if word == "release" => Ok(Self::Release),
            Ok(word) if word == "doubt" => Ok(Self::Doubt),
            Ok(word) if word == "doubt_if" && input.peek(token::Paren) => {
                let content;
                parenthesized!(content in input);
                Ok(Self::DoubtIf(content.parse()?))
            }
            _ => Err(Error::new(
                span,
                "expected `release` (no error ever acts), `doubt` (any may) or `doubt_if(path)`",
            )),
        }
    }
}

impl Parse for Ttl {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let literal = duration::literal(input)?;
        if literal.value().trim() == "forever" {
            return Ok(Self::Forever);
        }
        duration::millis(&literal).map(Self::Millis)
    }
}

impl Parse for Field {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        if input.peek(Ident::peek_any) && input.peek2(Token![=]) && !input.peek2(Token![==]) {
            let name = Ident::parse_any(input)?;
            input.parse::<Token![=]>()?;
            let (span, value) = (name.span(), input.parse()?);
            return Ok(Self { name: name.unraw().to_string(), span, value, is_renamed: true });
        }

        let value = input.parse()?;
        let Some(place) = Place::of(&value) else {
            let message = "a computed field needs a name, as in `total = price * quantity`";
            return Err(Error::new_spanned(value, message));
        };
        let span = place.members.last().map_or(place.root.span(), Spanned::span);
        Ok(Self { name: place.name(), span, value, is_renamed: false })
    }
}

fn fields(input: ParseStream<'_>) -> Result<Vec<Field>> {
    let span = input.span();
    if !input.parse::<Ident>().is_ok_and(|word| word == "fields") || !input.peek(token::Paren) {
        return Err(Error::new(span, "expected `fields(..)`, as in `fields(customer, amount)`"));
    }
    let content;
    parenthesized!(content in input);
    Ok(Punctuated::<_, Token![,]>::parse_terminated(&content)?.into_iter().collect())
}

fn list<T>(
    option: &Ident,
    input: ParseStream<'_>,
    item: fn(ParseStream<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    if !input.peek(token::Paren) {
        return Err(Error::new(option.span(), format!("expected `{option}(a, b)`")));
    }
    let content;
    parenthesized!(content in input);
    Ok(content.parse_terminated(item, Token![,])?.into_iter().collect())
}
