//! Small questions about tokens.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::buffer::Cursor;
use syn::ext::IdentExt;
use syn::{Expr, Type};

/// Looks through the invisible groups that `macro_rules!` puts around an expression.
pub(crate) fn ungrouped(expr: &Expr) -> &Expr {
    if let Expr::Group(group) = expr { ungrouped(&group.expr) } else { expr }
}

/// Looks through invisible groups and parentheses.
pub(crate) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        _ => ty,
    }
}

pub(crate) fn tokens_between(mut start: Cursor<'_>, end: Cursor<'_>) -> TokenStream {
    let tokens = std::iter::from_fn(|| {
        let token;
        (token, start) = start.token_tree().filter(|_| start < end)?;
        Some(token)
    });
    tokens.collect()
}

/// Whether `name` stands by itself in `tokens`: not as in `other.name`, `path::name`, `name::path`,
/// `name(..)` or `Struct { name: .. }`.
pub(crate) fn mentions(tokens: &impl ToTokens, name: &Ident) -> bool {
    let tokens: Vec<_> = tokens.to_token_stream().into_iter().collect();
    let punct = |at: usize| match tokens.get(at) {
        Some(TokenTree::Punct(punct)) => punct.as_char(),
        _ => ' ',
    };
    tokens.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Ident(ident) if ident == name => {
            let before = [2, 1].map(|back| punct(at.wrapping_sub(back)));
            let is_member = before[1] == '.' && before[0] != '.';
            let is_called = matches!(tokens.get(at + 1), Some(TokenTree::Group(next)) if next.delimiter() == Delimiter::Parenthesis);
            !is_member && !is_called && before != [':', ':'] && punct(at + 1) != ':'
        }
        TokenTree::Group(group) => mentions(&group.stream(), name),
        _ => false,
    })
}

/// Moves every token to `place`, and leaves what its names refer to as it is.
pub(crate) fn located_at(tokens: TokenStream, place: Span) -> TokenStream {
    let relocate = |mut token: TokenTree| {
        let span = token.span().located_at(place);
        if let TokenTree::Group(group) = &token {
            token = Group::new(group.delimiter(), located_at(group.stream(), place)).into();
        }
        token.set_span(span);
        token
    };
    tokens.into_iter().map(relocate).collect()
}

/// Replaces each `self`, but not the `self` of `self::path`, with `receiver`.
pub(crate) fn with_receiver(tokens: TokenStream, receiver: &Ident) -> TokenStream {
    let mut tokens = tokens.into_iter().peekable();
    let mut out = TokenStream::new();
    while let Some(token) = tokens.next() {
        let starts_a_path =
            matches!(tokens.peek(), Some(TokenTree::Punct(next)) if next.as_char() == ':');
        out.extend([match token {
            TokenTree::Ident(ident) if ident == "self" && !starts_a_path => {
                let mut receiver = receiver.clone();
                receiver.set_span(receiver.span().located_at(ident.span()));
                TokenTree::Ident(receiver)
            }
            TokenTree::Group(group) => {
                let mut replaced =
                    Group::new(group.delimiter(), with_receiver(group.stream(), receiver));
                replaced.set_span(group.span());
                TokenTree::Group(replaced)
            }
            other => other,
        }]);
    }
    out
}

/// The end of a message about a mistyped name: the nearest of `known`, or else all of them.
pub(crate) fn suggestion(typed: &str, known: &[String], plural: &str) -> String {
    let nearest = known.iter().min_by_key(|name| strsim::osa_distance(typed, name));
    match nearest {
        Some(name) if strsim::osa_distance(typed, name) <= typed.len().div_ceil(3) => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!("the {plural} are `{}`", known.join("`, `")),
        None => format!("there are no {plural}"),
    }
}

/// Whether `tokens` may read the variable `name`, in a closure or as `{name}` in a format string too.
pub(crate) fn may_read(tokens: &impl ToTokens, name: &Ident) -> bool {
    let (text, name_alone) = (tokens.to_token_stream().to_string(), name.unraw());
    mentions(tokens, name)
        || ['}', ':'].iter().any(|end| text.contains(&format!("{{{name_alone}{end}")))
}
