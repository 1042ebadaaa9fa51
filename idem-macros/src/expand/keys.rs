//! Writes the keys of a function: today's, and one for each `was`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Ident, LitStr, Type};

use super::Expansion;
use super::compare::{PLAIN, is_named};
use crate::function::Argument;
use crate::options::{Field, Was};
use crate::place::Place;
use crate::syntax::bare;

/// The function's current key, or an earlier one from `was`.
pub(super) struct Key<'a> {
    /// The `name` option for this key. With `None`, the effect has the function's name.
    pub(super) name: Option<&'a LitStr>,
    pub(super) fields: &'a [Field],
    pub(super) was: Option<&'a Was>,
}

impl<'a> Expansion<'a> {
    /// Returns the current key, and then one for each `was`.
    pub(super) fn keys(&self) -> Vec<Key<'a>> {
        let (name, fields) = (self.options.name.as_ref(), &*self.options.key);
        let earlier = self.options.was.iter().map(|was| Key {
            name: was.name.as_ref().or(name),
            fields: was.key.as_deref().unwrap_or(fields),
            was: Some(was),
        });
        [Key { name, fields, was: None }].into_iter().chain(earlier).collect()
    }

    fn name(&self, key: &Key<'_>) -> String {
        key.name.map_or_else(|| self.function.item.sig.ident.unraw().to_string(), LitStr::value)
    }

    /// Writes the `static` that describes the effect, and adds it to the build's list of effects.
    pub(super) fn declaration(&self) -> TokenStream {
        let private = &self.private;
        let keys = self.keys().into_iter().map(|key| {
            let fields = key.fields.iter().map(|field| {
                let (name, hint, is_redacted) = (&field.name, self.hint(field), self.is_redacted(field));
                let argument = self.whole_argument(field).map(Argument::name);
                let argument = argument.map_or(quote!(#private::None), |name| quote!(#private::Some(#name)));
                quote!(#private::DeclaredField { name: #name, argument: #argument, hint: #private::Hint::#hint, is_redacted: #is_redacted })
            });
            let name = self.name(&key);
            quote!(#private::DeclaredKey { name: #name, fields: &[#(#fields),*] })
        });
        let undoes = self
            .options
            .undoes
            .as_ref()
            .map_or(quote!(#private::None), |name| quote!(#private::Some(#name)));
        let arguments = self.function.arguments.iter().map(Argument::name);
        quote! {
            fn __idem_item() -> &'static str { #private::type_name_of_val(&__idem_item) }
            static __IDEM_DECLARATION: #private::Declaration = #private::Declaration {
                module: ::core::module_path!(),
                inner_item: __idem_item,
                arguments: &[#(#arguments),*],
                keys: &[#(#keys),*],
                undoes: #undoes,
                opposite: #private::OnceLock::new(),
            };
            #private::submit!(#private::Declared(&__IDEM_DECLARATION));
        }
    }

    fn hint(&self, field: &Field) -> TokenStream {
        let is_option = |ty| matches!(bare(ty), Type::Path(path) if path.path.segments.last().is_some_and(|it| it.ident == "Option"));
        match self.whole_argument(field).and_then(|argument| argument.ty.as_ref()) {
            Some(ty) if is_named(ty, &["str", "String", "char"]) => quote!(Text),
            Some(ty) if is_named(ty, &PLAIN) && !is_named(ty, &["bool"]) => quote!(Number),
            Some(ty) if is_option(ty) => quote!(Optional),
            _ => quote!(Unknown),
        }
    }

    fn whole_argument(&self, field: &Field) -> Option<&Argument> {
        self.function.argument(&field.place().filter(|place| place.members.is_empty())?.root)
    }

    /// Whether `redact` names the field. A field of an earlier key is also redacted if it reads the
    /// same argument as a redacted field of the current key.
    pub(super) fn is_redacted(&self, field: &Field) -> bool {
        let is_named =
            |field: &&Field| self.options.redact.iter().any(|name| name.unraw() == field.name);
        let paths = |field: &Field| {
            Place::read_by(&field.value).iter().map(Place::path).collect::<Vec<_>>()
        };
        let mut secrets = self.options.key.iter().filter(is_named).flat_map(paths);
        let is_todays = self.options.key.iter().any(|todays| std::ptr::eq(todays, field));
        is_named(&field) || !is_todays && secrets.any(|secret| paths(field).contains(&secret))
    }

    /// The `&mut Fields` of a key, with every value in it.
    pub(super) fn fields(&self, key: &Key<'_>) -> TokenStream {
        // The fields are sorted by name here, so that the key need not sort them on every call.
        let mut fields: Vec<_> = key.fields.iter().collect();
        fields.sort_by_key(|field| &field.name);
        let fields = fields.into_iter().map(|field| {
            let method = if self.is_redacted(field) { "redacted" } else { "field" };
            let (method, name) = (Ident::new(method, Span::call_site()), &field.name);
            // The catalogue goes by the size of a type, which a reference would hide.
            let is_reference =
                |it: &Argument| matches!(it.ty.as_ref().map(bare), Some(Type::Reference(_)));
            let value = self.borrowed(field, self.whole_argument(field).is_some_and(is_reference));
            quote!(.#method(#name, #value))
        });
        let (private, name) = (&self.private, self.name(key));
        quote!((&mut #private::Target::fields(&__idem_target, #name)) #(#fields)*)
    }

    /// For an earlier key, writes the list of the fields that only the current key has, and their
    /// comparison.
    pub(super) fn new_fields(&self, key: &Key<'_>) -> Option<TokenStream> {
        let (private, has_when) = (&self.private, key.was?.when.is_some());
        let text = |field: &Field| field.value.to_token_stream().to_string();
        // An old field stands for a current one if it has the same name and is computed from the
        // whole value, as after a change of type.
        let stands_for = |field: &Field, old: &Field| {
            let is_read = |place: Place| {
                Place::read_by(&old.value).iter().any(|it| it.path() == place.path())
            };
            old.name == field.name && field.place().is_some_and(is_read)
        };
        let is_old = |field: &&Field| {
            key.fields.iter().any(|old| text(old) == text(field) || stands_for(field, old))
        };
        let (mut checks, mut listed) = (TokenStream::new(), Vec::new());
        for field in self.options.key.iter().filter(|field| !is_old(field)) {
            let (name, entry) = (&field.name, format!("key field {}", field.name));
            let value = self.borrowed(field, false);
            checks.extend(quote!(__idem_plan.check(#entry, #private::Some(#value), &[]);));

            let compared_as = if self.options.check.is_some() {
                checks.extend(quote!(__idem_plan.check(#name, #private::Some(#value), &[]);));
                Some(name.clone())
            } else {
                field.place().filter(|place| !self.is_exempt(place)).as_ref().map(Place::path)
            };
            let compared_as = compared_as.iter();
            listed.push(quote!(#private::NewField { name: #name, compared_as: &[#entry, #(#compared_as)*] }));
        }
        Some(quote!(#checks __idem_plan.precedes(&[#(#listed),*], #has_when);))
    }

    /// Whether any part of `place` is left out of the comparison.
    fn is_exempt(&self, place: &Place) -> bool {
        let overlaps = |skipped: &Place| {
            skipped.is_part_of(&place.root)
                && skipped.members.iter().zip(&place.members).all(|(a, b)| a == b)
        };
        self.options.skip.iter().any(overlaps)
            || self
                .function
                .argument(&place.root)
                .is_some_and(|it| it.ident == "self" || self.is_skipped(it))
    }
}
