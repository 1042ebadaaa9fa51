//! Parses the item: its arguments, its result, and where its work is done.

use std::mem;

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Error, Expr, FnArg, Ident, ImplItemFn, Pat, PatIdent, PatType, ReceiverKind,
    Result, ReturnType, Stmt, Type, parse_quote,
};

use crate::boxed::{boxed_work, is_async_trait};
use crate::syntax::bare;

pub(crate) struct Function {
    pub(crate) item: ImplItemFn,
    pub(crate) flavour: Flavour,
    pub(crate) arguments: Vec<Argument>,
    /// The type that the body returns. For a boxed function, it is the future's output.
    pub(crate) output: Option<Type>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flavour {
    Sync,
    Async,
    /// A function that returns a future, such as an `async fn` that another macro has boxed.
    Boxed,
}

/// A name that a parameter binds. A pattern may bind several.
pub(crate) struct Argument {
    pub(crate) ident: Ident,
    /// The argument's type. It is `None` for `self`, and for a name inside a pattern.
    pub(crate) ty: Option<Type>,
    pub(crate) is_mut_binding: bool,
    pub(crate) borrow: Borrow,
    pub(crate) cfgs: Vec<Attribute>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Borrow {
    /// By value, or for `'static`.
    Owned,
    Shared,
    Exclusive,
}

impl Argument {
    pub(crate) fn is_unused(&self) -> bool {
        self.name().starts_with('_')
    }

    pub(crate) fn name(&self) -> String {
        self.ident.unraw().to_string()
    }
}

impl Function {
    pub(crate) fn parse(tokens: &TokenStream) -> Result<Self> {
        let item =
            syn::parse2(tokens.clone()).or_else(|error| with_unparsed_body(tokens).ok_or(error));
        let mut item: ImplItemFn = item.map_err(|error| {
            if syn::parse2::<syn::TraitItemFn>(tokens.clone()).is_ok() {
                let message =
                    "this method has no body to guard; put `#[idempotent]` on each implementation";
                Error::new_spanned(tokens, message)
            } else {
                Error::new(error.span(), "`#[idempotent]` goes on a function or a method")
            }
        })?;

        let mut patterns = Vec::new();
        let (flavour, output) = if let Some(boxed) = boxed_work(&mut item) {
            patterns = boxed.patterns;
            (Flavour::Boxed, Some(boxed.output))
        } else {
            let flavour = if item.sig.asyncness.is_some() { Flavour::Async } else { Flavour::Sync };
            match &item.sig.output {
                ReturnType::Type(_, output) => (flavour, Some((**output).clone())),
                ReturnType::Default => (flavour, None),
            }
        };

        let mut arguments = Vec::new();
        for input in &item.sig.inputs {
            match input {
                FnArg::Receiver(receiver) => arguments.push(Argument {
                    ident: Ident::new("self", receiver.self_token.span),
                    ty: None,
                    is_mut_binding: false,
                    borrow: match &receiver.kind {
                        ReceiverKind::Reference(.., Some(_)) => Borrow::Exclusive,
                        ReceiverKind::Reference(..) => Borrow::Shared,
                        ReceiverKind::Typed(_, ty) => borrow(ty),
                        _ => Borrow::Owned,
                    },
                    cfgs: Vec::new(),
                }),
                FnArg::Typed(typed) => arguments.extend(bound_by(typed, &patterns)),
            }
        }
        Ok(Self { item, flavour, arguments, output })
    }

    pub(crate) fn argument(&self, name: &Ident) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.ident.unraw() == name.unraw())
    }

    /// What `self` is called where the work is done.
    pub(crate) fn receiver(&self) -> Option<Ident> {
        let span = self.item.sig.receiver()?.self_token.span;
        Some(Ident::new(if is_async_trait(&self.item) { "__self" } else { "self" }, span))
    }

    /// Replaces the block that does the work with what `wrap` makes of it.
    pub(crate) fn wrap_work(&mut self, wrap: impl FnOnce(&Self, Block) -> TokenStream) {
        let work = mem::replace(self.work(), parse_quote!({}));
        let wrapped = Stmt::Expr(Expr::Verbatim(wrap(self, work)), None);
        self.work().stmts.push(wrapped);
    }

    fn work(&mut self) -> &mut Block {
        match self.flavour {
            Flavour::Boxed => boxed_work(&mut self.item).expect("it was found before").block,
            _ => &mut self.item.block,
        }
    }

    /// Takes `mut` off the parameters, because the expansion binds them again.
    pub(crate) fn strip_mut(&mut self) {
        for input in &mut self.item.sig.inputs {
            if let FnArg::Typed(typed) = input {
                each_binding(&mut typed.pat, &mut |binding| {
                    if binding.by_ref.is_none() && !binding.ident.to_string().starts_with('_') {
                        binding.mutability = None;
                    }
                });
            }
        }
    }
}

/// A function whose body has a syntax error. The body is passed on as it is, for the compiler to
/// report, and is guarded all the same.
fn with_unparsed_body(tokens: &TokenStream) -> Option<ImplItemFn> {
    let mut signature: Vec<_> = tokens.clone().into_iter().collect();
    let TokenTree::Group(body) = signature.pop()? else { return None };
    let mut item: ImplItemFn = syn::parse2(quote!(#(#signature)* {})).ok()?;
    item.block.stmts.push(Stmt::Expr(Expr::Verbatim(body.stream()), None));
    Some(item)
}

fn borrow(ty: &Type) -> Borrow {
    match bare(ty) {
        Type::Reference(reference) if reference.mutability.is_some() => Borrow::Exclusive,
        Type::Reference(reference)
            if reference.lifetime.as_ref().is_none_or(|life| life.ident != "static") =>
        {
            Borrow::Shared
        }
        _ => Borrow::Owned,
    }
}

fn bound_by(parameter: &PatType, moved: &[(Ident, Pat)]) -> Vec<Argument> {
    let name = if let Pat::Ident(binding) = &*parameter.pat { Some(&binding.ident) } else { None };
    let moved = moved.iter().find(|(placeholder, _)| name == Some(placeholder));
    let mut pattern = moved.map_or(&*parameter.pat, |(_, pattern)| pattern).clone();
    let ty = (name.is_some() && moved.is_none()).then_some(&*parameter.ty);

    let mut arguments = Vec::new();
    each_binding(&mut pattern, &mut |binding| {
        arguments.push(Argument {
            ident: binding.ident.clone(),
            ty: ty.cloned(),
            is_mut_binding: binding.mutability.is_some() && binding.by_ref.is_none(),
            borrow: ty.map_or(Borrow::Owned, borrow),
            cfgs: parameter
                .attrs
                .iter()
                .filter(|attr| attr.path().is_ident("cfg"))
                .cloned()
                .collect(),
        });
    });
    arguments
}

fn each_binding(pattern: &mut Pat, visit: &mut dyn FnMut(&mut PatIdent)) {
    struct Bindings<'a>(&'a mut dyn FnMut(&mut PatIdent));
    impl VisitMut for Bindings<'_> {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            self.0(binding);
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }
    Bindings(visit).visit_pat_mut(pattern);
}
