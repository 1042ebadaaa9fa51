//! Writes the part that runs before the store is asked: the key, the origin and the options.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{FnArg, GenericParam, Ident};

use super::{Expansion, at};
use crate::options::{Field, Ttl};
use crate::syntax::mentions;

impl Expansion<'_> {
    /// A block, so that none of its borrows or temporaries lives across an await.
    ///
    /// Its receivers are borrowed already. Otherwise a blanket trait in scope, with a `wait(&self, ..)`
    /// or a `redacted(&self)`, would be found first.
    pub(super) fn plan(&self) -> TokenStream {
        let private = &self.private;
        let (key, origin, checks, settings) =
            (self.key(), self.origin(), self.checks(), self.settings());
        quote!({
            let mut __idem_owned = #private::Plan::new(#key);
            let __idem_plan = &mut __idem_owned;
            #origin
            #checks
            #settings
            __idem_owned
        })
    }

    fn key(&self) -> TokenStream {
        let name = self.options.name.as_ref().map(syn::LitStr::value);
        let name = name.unwrap_or_else(|| self.function.item.sig.ident.unraw().to_string());
        // In the key's own order, which spares it a sort on every call.
        let mut fields: Vec<_> = self.options.key.iter().collect();
        fields.sort_by_key(|field| &field.name);
        let fields = fields.into_iter().map(|field| {
            let is_redacted = self.options.redact.iter().any(|name| name.unraw() == field.name);
            let method =
                Ident::new(if is_redacted { "redacted" } else { "field" }, Span::call_site());
            let (name, value) = (&field.name, self.borrowed(field));
            quote!(.#method(#name, #value))
        });
        let private = &self.private;
        quote!((&mut #private::Fields::new(#name, #private::Order::Sorted)) #(#fields)* .build())
    }

    pub(super) fn borrowed(&self, field: &Field) -> TokenStream {
        let value = self.in_scope(&field.value);
        quote_spanned!(at(field.value.span())=> &(#value))
    }

    fn origin(&self) -> Option<TokenStream> {
        let (private, signature) = (&self.private, &self.function.item.sig);
        let is_mentioned = |name| {
            signature
                .inputs
                .iter()
                .any(|input| matches!(input, FnArg::Typed(input) if mentions(&input.ty, name)))
        };
        let parameters = signature.generics.params.iter().filter_map(|parameter| match parameter {
            GenericParam::Type(syn::TypeParam { ident, .. }) if !is_mentioned(ident) => {
                Some(quote!(&#private::type_name::<#ident>()))
            }
            GenericParam::Const(syn::ConstParam { ident, .. }) if !is_mentioned(ident) => {
                Some(quote!(&#ident))
            }
            _ => None,
        });
        self.options.name.is_none().then(|| {
            quote!({
                static __IDEM_ORIGIN: #private::Origin = #private::Origin::new(::core::module_path!());
                __idem_plan.origin(&__IDEM_ORIGIN, #private::type_name_of_val(&|| ()), &[#(#parameters),*]);
            })
        })
    }

    fn settings(&self) -> TokenStream {
        let Self { private, options, .. } = self;
        let duration = |millis: &u64| quote!(#private::Duration::from_millis(#millis));
        let store = options.store.iter().map(|store| {
            let store = self.in_scope(store);
            quote_spanned!(at(store.span())=> &(#store))
        });
        let ttl = options.ttl.iter().map(|ttl| match ttl {
            Ttl::Forever => quote!(#private::None),
            Ttl::Millis(millis) => {
                let ttl = duration(millis);
                quote!(#private::Some(#ttl))
            }
        });
        let (wait, window) =
            (options.wait.iter().map(duration), options.rerun_within.iter().map(duration));
        let recovers = options.recover.as_ref().map(|_| quote!(__idem_plan.recovers();));
        quote! {
            #(__idem_plan.store(#store);)*
            #(__idem_plan.ttl(#ttl);)*
            #(__idem_plan.wait(#wait);)*
            #(__idem_plan.rerun_within(#window);)*
            #recovers
        }
    }
}
