//! Finds the first mistake that the options and the function make together.

use proc_macro2::Span;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, GenericArgument, Ident, PathArguments, Result, Type};

use crate::function::{Argument, Borrow, Flavour, Function};
use crate::options::{Field, Options};
use crate::syntax::{bare, suggestion};

pub(crate) fn validate(options: &Options, function: &Function) -> Result<()> {
    signature(function)?;
    key(options, function)?;
    comparison(options, function)?;
    attempt(options, function)?;
    detach(options, function)?;
    transaction(options, function)?;
    reruns(options)
}

fn reruns(options: &Options) -> Result<()> {
    if options.recover.is_some() || options.rerun_within.is_some() {
        return Ok(());
    }
    ["resume", "max_attempts"].into_iter().try_for_each(|option| {
        let message = format!(
            "`{option}` needs `recover` or `rerun_within`, without which a doubt never runs again"
        );
        conflict(options, option, &message)
    })
}

fn signature(function: &Function) -> Result<()> {
    let signature = &function.item.sig;
    if let Some(constness) = &signature.constness {
        return Err(Error::new_spanned(
            constness,
            "a `const fn` cannot reach a store; remove `const`",
        ));
    }
    let not_a_result = |tokens: &dyn ToTokens, fix: &str| {
        Err(Error::new_spanned(
            tokens,
            format!("an idempotent function must return a `Result`; {fix}"),
        ))
    };
    let Some(output) = &function.output else {
        return not_a_result(
            &signature.ident,
            "add `-> Result<(), E>`, where `E: From<idem_core::Error>`",
        );
    };
    let segment = match bare(output) {
        Type::Path(path) => path.path.segments.last(),
        Type::ImplTrait(_) => return not_a_result(output, "for a future, write an `async fn`"),
        _ => None,
    };
    let Some(PathArguments::AngleBracketed(generics)) = segment.map(|segment| &segment.arguments)
    else {
        return Ok(());
    };
    if segment.is_some_and(|segment| segment.ident == "Pin" || segment.ident == "BoxFuture") {
        return not_a_result(output, "for a future, write an `async fn`");
    }
    let mut types = generics.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty.clone()),
        _ => None,
    });
    let mut unstorable = Unstorable { is_value: true, found: None };
    for mut ty in &mut types {
        unstorable.visit_type_mut(&mut ty);
        unstorable.is_value = false;
    }
    unstorable.found.map_or(Ok(()), Err)
}

/// Looks for a part of the result that cannot be named, or read back from a store.
struct Unstorable {
    is_value: bool,
    found: Option<Error>,
}

impl VisitMut for Unstorable {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        let message = match ty {
            Type::Reference(_) if self.is_value => {
                "a borrowed value cannot be replayed from a store; return an owned one, such as a `String`"
            }
            Type::ImplTrait(_) => "an `impl Trait` cannot be rebuilt for a retry; name the type",
            _ => return visit_mut::visit_type_mut(self, ty),
        };
        self.found.get_or_insert(Error::new_spanned(ty, message));
    }
}

fn key(options: &Options, function: &Function) -> Result<()> {
    if options.key.is_empty() {
        let span = options.given("key").map_or_else(Span::call_site, Ident::span);
        return Err(Error::new(
            span,
            "name what identifies the effect, as in `key = fields(customer, amount)`; with no \
             fields, every call would be the same effect",
        ));
    }
    let keys = || options.was.iter().filter_map(|was| was.key.as_ref()).chain([&options.key]);
    keys().try_for_each(|key| fields(key, function))?;
    let mut names = options.was.iter().filter_map(|was| was.name.as_ref()).chain(&options.name);
    if let Some(name) = names.find(|name| name.value().trim().is_empty()) {
        return Err(Error::new(
            name.span(),
            "the name is empty; write one, as in \"billing.charge\"",
        ));
    }
    let known: Vec<_> = keys().flatten().map(|field| field.name.clone()).collect();
    match options.redact.iter().find(|name| !known.contains(&name.unraw().to_string())) {
        Some(name) => {
            let hint = suggestion(&name.to_string(), &known, "key's fields");
            Err(Error::new(name.span(), format!("`{name}` is not a field of the key; {hint}")))
        }
        None => Ok(()),
    }
}

fn fields(fields: &[Field], function: &Function) -> Result<()> {
    for (index, field) in fields.iter().enumerate() {
        // In `name = path`, the path may start from a constant, so it need not be an argument.
        if let Some(place) = field.place().filter(|_| !field.is_renamed) {
            argument(&place.root, function)?;
        }
        if fields[..index].iter().any(|earlier| earlier.name == field.name) {
            let (name, value) = (&field.name, field.value.to_token_stream());
            let message = format!(
                "two fields are named `{name}`; rename one, as in `other_{name} = {value}`"
            );
            return Err(Error::new(field.span, message));
        }
    }
    Ok(())
}

fn argument<'a>(name: &Ident, function: &'a Function) -> Result<&'a Argument> {
    function.argument(name).ok_or_else(|| {
        let known: Vec<_> = function.arguments.iter().map(Argument::name).collect();
        let hint = suggestion(&name.to_string(), &known, "arguments");
        Error::new(name.span(), format!("`{name}` is not an argument of this function; {hint}"))
    })
}

fn comparison(options: &Options, function: &Function) -> Result<()> {
    for place in &options.skip {
        argument(&place.root, function)?;
    }
    let Some(check) = &options.check else { return Ok(()) };
    fields(check, function)?;
    if options.given("resume").is_some() {
        return Ok(());
    }
    conflict(
        options,
        "skip",
        "`check` lists all that is compared, so `skip` does nothing; remove it",
    )
}

fn attempt(options: &Options, function: &Function) -> Result<()> {
    match options.attempt.as_ref().filter(|name| function.argument(name).is_some()) {
        Some(name) => {
            Err(Error::new(name.span(), "this would hide an argument; choose another name"))
        }
        None => Ok(()),
    }
}

fn detach(options: &Options, function: &Function) -> Result<()> {
    if options.given("detach").is_none() {
        return Ok(());
    }
    if function.flavour == Flavour::Sync {
        return conflict(
            options,
            "detach",
            "a sync call cannot be dropped half way; remove `detach`",
        );
    }
    match function.arguments.iter().find(|argument| argument.borrow != Borrow::Owned) {
        Some(argument) => Err(Error::new(
            argument.ident.span(),
            "a detached call outlives its caller, so it cannot borrow; take this by value or in an `Arc`",
        )),
        None => Ok(()),
    }
}

fn transaction(options: &Options, function: &Function) -> Result<()> {
    let Some(name) = &options.tx else { return Ok(()) };
    let argument = argument(name, function)?;
    if argument.ty.is_none() || argument.borrow == Borrow::Owned {
        let message = "the caller commits the transaction, so take it by reference";
        return Err(Error::new(argument.ident.span(), message));
    }
    for option in ["on_error", "attempt", "rerun_within", "recover", "resume", "max_attempts"] {
        let message = format!(
            "under `tx` every failure rolls back and nothing is in doubt; remove `{option}`"
        );
        conflict(options, option, &message)?;
    }
    Ok(())
}

fn conflict(options: &Options, option: &str, message: &str) -> Result<()> {
    options.given(option).map_or(Ok(()), |name| Err(Error::new(name.span(), message)))
}
