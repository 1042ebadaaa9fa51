//! The `#[idempotent]` attribute. Depend on `idem-core`, which re-exports and documents it.
//!
//! `options` parses the attribute and `function` the item. `validate` checks one against the
//! other, and `expand` writes a few calls into `idem-core`, where all the logic is.

mod boxed;
mod duration;
mod expand;
mod function;
mod options;
mod place;
mod syntax;
mod validate;

use proc_macro::TokenStream;

#[allow(missing_docs, reason = "rustdoc would append them to those of the re-export")]
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut item = proc_macro2::TokenStream::from(item);
    match try_expand(options.into(), &item) {
        Ok(expanded) => item = expanded,
        // The item stays, so that its callers and the editor see one error and not many.
        Err(error) => item.extend(error.into_compile_error()),
    }
    item.into()
}

fn try_expand(
    options: proc_macro2::TokenStream,
    item: &proc_macro2::TokenStream,
) -> syn::Result<proc_macro2::TokenStream> {
    let options = syn::parse2(options)?;
    let function = function::Function::parse(item)?;
    validate::validate(&options, &function)?;
    Ok(expand::expand(&options, function))
}
