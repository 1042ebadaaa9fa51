//! Writes the one compile error for the arguments that cannot be compared.
//!
//! Only the compiler knows which those are, and the text of its error must be a literal. So there is
//! a text for each possible answer, and method lookup picks one:
//!
//! ```text
//! #[diagnostic::on_unimplemented(message = "idem cannot compare `pool` ..")]
//! trait Message {}
//! impl Arguments<Unaccounted, Accounted> { fn check<T: Message>(self) {} }
//! impl Arguments<Accounted, Accounted> { fn check<T>(self) {} }
//!
//! Arguments(pool_verdict, order_verdict).check::<()>();
//! ```

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

use crate::function::Argument;
use crate::options::Options;

/// The number of texts doubles with each argument, so one error covers at most this many.
const MOST_ARGUMENTS: usize = 6;

/// The arguments that need a verdict, each with the variable that holds it.
#[derive(Default)]
pub(super) struct Verdicts<'a>(Vec<(&'a Argument, Ident)>);

impl<'a> Verdicts<'a> {
    pub(super) fn add(&mut self, argument: &'a Argument) -> Ident {
        let variable = format_ident!("__idem_verdict_{}", self.0.len());
        self.0.push((argument, variable.clone()));
        variable
    }

    /// Code that compiles only if every verdict is `Accounted`.
    pub(super) fn require(&self, options: &Options, private: &TokenStream) -> TokenStream {
        let require = |group: &[(&Argument, Ident)]| {
            let types: Vec<_> = (0..group.len()).map(|at| format_ident!("__Idem{at}")).collect();
            let answers = (0..1 << group.len()).map(|mask| answer(mask, group, options, private));
            let variables = group.iter().map(|(_, variable)| variable);
            quote!({
                struct __IdemArguments<#(#types),*>(#(#types),*);
                #(#answers)*
                __IdemArguments(#(#variables),*).__idem_check::<()>();
            })
        };
        self.0.chunks(MOST_ARGUMENTS).map(require).collect()
    }
}

/// The method for the case where the arguments whose bits are set in `mask` cannot be compared.
fn answer(
    mask: u32,
    group: &[(&Argument, Ident)],
    options: &Options,
    private: &TokenStream,
) -> TokenStream {
    let is_unaccounted = |at: &usize| mask >> at & 1 == 1;
    let verdicts = (0..group.len()).map(|at| {
        if is_unaccounted(&at) {
            quote!(#private::Unaccounted)
        } else {
            quote!(#private::Accounted)
        }
    });
    let method = |bound| quote!(impl __IdemArguments<#(#verdicts),*> { fn __idem_check<__Idem #bound>(self) {} });
    if mask == 0 {
        return method(quote!());
    }

    let names: Vec<_> =
        (0..group.len()).filter(is_unaccounted).map(|at| group[at].0.ident.to_string()).collect();
    let (them, subject) = if names.len() == 1 { ("it", "it") } else { ("them", "they") };
    let message = format!(
        "idem cannot compare `{}`. Could {subject} make this a different effect?",
        names.join("`, `")
    );
    let if_so = format!(
        "if so, put what identifies {them} in `key`, or pass {them} as `Serialize` data that is not \
         mutable. Otherwise one call could get another's result"
    );
    let attribute = options.with_skipped(&names).replace('{', "{{").replace('}', "}}");
    let if_not = format!("if not, as with a client or a pool, write {attribute}");
    let bound = format_ident!("__IdemAccounted{mask}");
    let method = method(quote!(: #bound));
    quote! {
        #[diagnostic::on_unimplemented(
            message = #message,
            label = "each argument must be in the key, comparable, or named in `skip`",
            note = #if_so,
            note = #if_not
        )]
        trait #bound {}
        // Without an implementation, the compiler would advise the user to write one.
        #[diagnostic::do_not_recommend]
        impl #bound for #private::Accounted {}
        #method
    }
}
