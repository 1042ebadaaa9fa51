//! An argument, or a member of one: `event`, `event.deliveries`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, Ident, Member, PatIdent, Result, Token};

use crate::syntax::ungrouped;

#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) root: Ident,
    pub(crate) members: Vec<Member>,
}

impl Place {
    /// The place that `expr` names, unless it computes something.
    pub(crate) fn of(expr: &Expr) -> Option<Self> {
        match ungrouped(expr) {
            Expr::Path(path) => {
                Some(Self { root: path.path.get_ident()?.clone(), members: Vec::new() })
            }
            Expr::Field(field) => {
                let mut place = Self::of(&field.base)?;
                place.members.push(field.member.clone());
                Some(place)
            }
            _ => None,
        }
    }

    /// Every place that `expr` reads, each as far down as it is spelled out.
    pub(crate) fn read_by(expr: &Expr) -> Vec<Self> {
        let mut reads = Reads::default();
        reads.visit_expr_mut(&mut expr.clone());
        // A name that a pattern binds may hide an argument, which then has no such member.
        reads.places.retain(|place| place.members.is_empty() || !reads.bound.contains(&place.root));
        reads.places
    }

    pub(crate) fn is_part_of(&self, argument: &Ident) -> bool {
        self.root.unraw() == argument.unraw()
    }

    /// The last segment.
    pub(crate) fn name(&self) -> String {
        self.members.last().map_or_else(|| self.root.unraw().to_string(), member_name)
    }

    pub(crate) fn path(&self) -> String {
        let root = self.root.unraw().to_string();
        self.members.iter().fold(root, |path, member| format!("{path}.{}", member_name(member)))
    }
}

fn member_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    }
}

impl Parse for Place {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let expr = input.parse()?;
        let message = "expected an argument, or a member of one, as in `event.deliveries`";
        Self::of(&expr).ok_or_else(|| Error::new_spanned(expr, message))
    }
}

impl ToTokens for Place {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { root, members } = self;
        tokens.extend(quote!(#root #(.#members)*));
    }
}

#[derive(Default)]
struct Reads {
    places: Vec<Place>,
    bound: Vec<Ident>,
}

impl VisitMut for Reads {
    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        self.bound.push(pattern.ident.clone());
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match (Place::of(expr), expr) {
            (Some(place), _) => self.places.push(place),
            // A closure is not searched, because its parameters may hide the function's arguments.
            (_, Expr::Closure(_)) => {}
            (_, Expr::Macro(call)) => {
                let arguments =
                    call.mac.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
                for mut argument in arguments.unwrap_or_default() {
                    self.visit_expr_mut(&mut argument);
                }
            }
            (_, expr) => visit_mut::visit_expr_mut(self, expr),
        }
    }
}
