//! Writes the comparison. Each argument is in the key, is compared, or is named in `skip`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{GenericParam, Ident, Type};

use super::Expansion;
use super::keys::Key;
use super::verdict::Verdicts;
use crate::function::Argument;
use crate::options::Field;
use crate::place::Place;
use crate::syntax::{bare, mentions};

/// The types that can always be compared, so the expansion need not probe them.
pub(super) const PLAIN: [&str; 18] = [
    "bool", "char", "str", "String", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize",
    "u8", "u16", "u32", "u64", "u128", "usize",
];

impl Expansion<'_> {
    pub(super) fn checks(&self, key: &Key<'_>) -> TokenStream {
        let private = &self.private;
        if let Some(fields) = &self.options.check {
            let check = |field: &Field| {
                let (name, value) = (&field.name, self.borrowed(field, false));
                quote!(__idem_plan.check(#name, #private::Some(#value), &[]);)
            };
            return fields.iter().map(check).collect();
        }

        let skipped = self.options.skip.iter().filter(|place| place.members.is_empty());
        let skipped = skipped.map(Place::path);
        let mut checks = quote!(__idem_plan.skipped(&[#(#skipped),*]););
        let mut verdicts = Verdicts::default();
        for argument in self.function.arguments.iter().filter(|argument| !self.is_skipped(argument))
        {
            checks.extend(self.type_check(argument));
            if !is_in_key(argument, key.fields) {
                checks.extend(self.check(argument, key.fields, &mut verdicts));
            }
        }
        // Only the current key reports arguments that cannot be compared. A `was` would repeat the
        // error.
        checks.extend(key.was.is_none().then(|| verdicts.require(self.options, private)));
        checks
    }

    fn check<'a>(
        &self,
        argument: &'a Argument,
        key: &[Field],
        verdicts: &mut Verdicts<'a>,
    ) -> TokenStream {
        let (private, cfgs, name) = (&self.private, &argument.cfgs, argument.name());
        let (value, exemptions) = (self.in_scope(&argument.ident), self.exemptions(argument, key));
        let check = |data| quote!(#(#cfgs)* __idem_plan.check(#name, #data, &[#(#exemptions),*]););
        if argument.ty.as_ref().is_some_and(|ty| is_named(ty, &PLAIN)) {
            return check(quote!(#private::Some(&#value)));
        }
        let (verdict, check) = (verdicts.add(argument), check(quote!(__idem_data)));
        // This default verdict is used if `cfg` removes the argument.
        let unconditional = (!cfgs.is_empty()).then(|| quote!(let #verdict = #private::Accounted;));
        quote! {
            #unconditional
            #(#cfgs)* let (#verdict, __idem_data) = (&&&&#private::Probe(&#value)).__idem_data();
            #check
        }
    }

    /// Compares the type of a generic argument too, because two types can serialize alike.
    fn type_check(&self, argument: &Argument) -> Option<TokenStream> {
        let ty = argument.ty.as_ref()?;
        let is_mentioned = |parameter: &GenericParam| matches!(parameter, GenericParam::Type(parameter) if mentions(ty, &parameter.ident));
        let is_generic = self.function.item.sig.generics.params.iter().any(is_mentioned)
            || mentions(ty, &Ident::new("impl", argument.ident.span()));
        let (private, cfgs, value) = (&self.private, &argument.cfgs, &argument.ident);
        let name = format!("type of {}", argument.name());
        let constants = self.function.item.sig.generics.const_params().map(|it| &it.ident);
        let constants = constants.filter(|constant| mentions(ty, constant)).map(|constant| {
            let name = format!("{constant} of {}", argument.name());
            quote!(#(#cfgs)* __idem_plan.check(#name, #private::Some(&#constant), &[]);)
        });
        let check = is_generic.then(|| quote!(#(#cfgs)* __idem_plan.check_type(#name, #private::type_name_of_val(&#value));));
        Some(quote!(#check #(#constants)*))
    }

    pub(super) fn is_skipped(&self, argument: &Argument) -> bool {
        let is_whole =
            |place: &Place| place.is_part_of(&argument.ident) && place.members.is_empty();
        argument.is_unused()
            || self.options.skip.iter().any(is_whole)
            || argument.ty.as_ref().is_some_and(|ty| is_named(ty, &["Idem"]))
                && self.options.store.as_ref().is_some_and(|store| mentions(store, &argument.ident))
            || self.options.tx.as_ref().is_some_and(|tx| *tx == argument.ident)
    }

    /// The members of `argument` that are in `skip`, and the parts that key fields are computed from.
    fn exemptions(&self, argument: &Argument, key: &[Field]) -> Vec<TokenStream> {
        let skipped = self.options.skip.iter().map(|place| (place.clone(), quote!(Skipped)));
        let computed = key.iter().filter(|field| field.place().is_none());
        let read = computed.flat_map(|field| {
            Place::read_by(&field.value).into_iter().map(|place| {
                let usage =
                    if place.name() == field.name { quote!(Normalized) } else { quote!(Read) };
                (place, usage)
            })
        });
        let private = &self.private;
        let exemption = |(place, usage): (Place, TokenStream)| {
            let (path, part) = (place.path(), self.in_scope(&place.to_token_stream()));
            quote!(#private::Exemption::new(#private::Use::#usage, #path, &raw const #part))
        };
        skipped
            .chain(read)
            .filter(|(place, _)| place.is_part_of(&argument.ident))
            .map(exemption)
            .collect()
    }
}

/// Whether the whole argument is in the key. `self` counts as soon as one of its fields is, because
/// its other fields are taken to be clients and settings.
fn is_in_key(argument: &Argument, key: &[Field]) -> bool {
    let name = &argument.ident;
    key.iter().any(|field| {
        field.place().is_some_and(|place| place.is_part_of(name) && place.members.is_empty())
            || name == "self"
                && Place::read_by(&field.value)
                    .iter()
                    .any(|place| place.is_part_of(name) && !place.members.is_empty())
    })
}

/// Whether `ty` is one of `names`, or a shared reference to one.
pub(super) fn is_named(ty: &Type, names: &[&str]) -> bool {
    match bare(ty) {
        Type::Reference(reference) => {
            reference.mutability.is_none() && is_named(&reference.elem, names)
        }
        Type::Path(path) => names.iter().any(|name| path.path.is_ident(name)),
        _ => false,
    }
}
