//! Writes the part that runs before the store is asked: the key, the origin and the options.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, GenericParam};

use super::keys::Key;
use super::{Expansion, at};
use crate::function::Argument;
use crate::function::Flavour;
use crate::options::{Field, Ttl};
use crate::syntax::{may_read, mentions};

impl Expansion<'_> {
    /// Writes the plan as a block, so that none of its borrows or temporaries lives across an
    /// await.
    ///
    /// The block calls each method on a receiver that is borrowed already. Otherwise a blanket
    /// trait in scope, with a `wait(&self, ..)` or a `redacted(&self)`, would be found first.
    pub(super) fn plan(&self) -> TokenStream {
        let (private, declaration) = (&self.private, self.declaration());
        let store = self.options.store.as_ref().map_or(quote!(#private::None), |store| {
            let store = self.in_scope(store);
            let store = quote_spanned!(at(store.span())=> &(#store));
            quote!(#private::store(#store))
        });
        let mut plans = self.keys().into_iter().map(|key| {
            let plan = self.plan_under(&key);
            match key.was.map(|was| was.when.as_ref().map(|when| self.in_scope(when))) {
                None => plan,
                Some(None) => quote!(#private::Some(#plan)),
                Some(Some(when)) => {
                    quote!(if #when { #private::Some(#plan) } else { #private::None })
                }
            }
        });
        let todays = plans.next();
        let deadline = self.options.deadline.iter().map(|deadline| self.in_scope(deadline));
        let blocks = (self.function.flavour == Flavour::Sync)
            .then(|| quote!(#private::Plan::blocks(&mut __idem_whole);));
        quote!({
            #declaration
            let __idem_closure = #private::type_name_of_val(&|| ());
            let __idem_target = #private::Target::new(&__IDEM_DECLARATION, __idem_closure, #store);
            let mut __idem_whole = #todays;
            #(#private::Plan::was(&mut __idem_whole, #plans);)*
            #(#private::Plan::deadline(&mut __idem_whole, #deadline);)*
            #blocks
            #private::Plan::aim(&mut __idem_whole, __idem_target);
            __idem_whole
        })
    }

    fn plan_under(&self, key: &Key<'_>) -> TokenStream {
        let (private, fields, origin) = (&self.private, self.fields(key), self.origin(key));
        let (checks, new_fields, settings) =
            (self.checks(key), self.new_fields(key), self.settings());
        let resume =
            self.options.given("resume").filter(|_| key.was.is_none()).map(|_| self.resume());
        quote!({
            let mut __idem_owned = #private::Plan::declared(&__idem_target, #fields);
            let __idem_plan = &mut __idem_owned;
            #origin
            #checks
            #new_fields
            #resume
            #settings
            __idem_owned
        })
    }

    /// Keeps every argument but `self`, the skipped ones, and those that a redacted field reads.
    fn resume(&self) -> TokenStream {
        let redacted = self.options.key.iter().filter(|field| self.is_redacted(field));

        let is_kept = |argument: &&Argument| {
            argument.ident != "self"
                && !self.is_skipped(argument)
                && !redacted.clone().any(|field| may_read(&field.value, &argument.ident))
        };
        let kept = self.function.arguments.iter().filter(is_kept);
        let (names, values): (Vec<_>, Vec<_>) = kept.map(|it| (it.name(), &it.ident)).unzip();
        quote!(__idem_plan.resume(&[#(#names),*], &(#(&#values,)*));)
    }

    /// A reference to the field's value, or to what it points to.
    pub(super) fn borrowed(&self, field: &Field, dereference: bool) -> TokenStream {
        let (value, span) = (self.in_scope(&field.value), at(field.value.span()));
        if dereference { quote_spanned!(span=> &*#value) } else { quote_spanned!(span=> &(#value)) }
    }

    fn origin(&self, key: &Key<'_>) -> Option<TokenStream> {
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
        key.name.is_none().then(|| {
            quote!({
                static __IDEM_ORIGIN: #private::Origin = #private::Origin::new(::core::module_path!());
                __idem_plan.origin(&__IDEM_ORIGIN, __idem_closure, &[#(#parameters),*]);
            })
        })
    }

    fn settings(&self) -> TokenStream {
        let Self { private, options, .. } = self;
        let duration = |millis: &u64| quote!(#private::Duration::from_millis(#millis));
        let ttl = options.ttl.iter().map(|ttl| match ttl {
            Ttl::Forever => quote!(#private::None),
            Ttl::Millis(millis) => {
                let ttl = duration(millis);
                quote!(#private::Some(#ttl))
            }
        });
        let (wait, window) =
            (options.wait.iter().map(duration), options.rerun_within.iter().map(duration));
        let attempts = options.max_attempts.iter().map(|attempts| attempts.get());
        let recovers = options.recover.as_ref().map(|_| quote!(__idem_plan.recovers();));
        quote! {
            #(__idem_plan.ttl(#ttl);)*
            #(__idem_plan.wait(#wait);)*
            #(__idem_plan.rerun_within(#window);)*
            #(__idem_plan.max_attempts(#attempts);)*
            #recovers
        }
    }
}
