//! Writes the guarded function. An async one becomes, in outline:
//!
//! ```text
//! async fn charge(customer: &str, amount: u64) -> Result<Receipt, ChargeError> {
//!     static DECLARATION: Declaration = ..;
//!     let target = Target::new(&DECLARATION, ..);
//!     let plan = Plan::declared(&target, target.fields("charge").field("customer", &customer));
//!     plan.check("amount", &amount);
//!     let run = Run::new(plan, ..)?;
//!     if let Break(result) = run.reserve().await { return result; }
//!     run.body(.., async move { ..the body.. }).await
//! }
//! ```
//!
//! Generated tokens carry the macro's own span, so that lints pass over them. Where a missing bound
//! should be blamed on one of the user's tokens, they borrow only its location.

mod compare;
mod keys;
mod plan;
mod verdict;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, GenericArgument, Ident, Path, PathArguments, Stmt, Type};

use crate::function::{Argument, Borrow, Flavour, Function};
use crate::options::{OnError, Options};
use crate::syntax::{bare, located_at, with_receiver};

pub(crate) fn expand(options: &Options, mut function: Function) -> TokenStream {
    function.wrap_work(|function, work| Expansion::new(options, function).guard(&work));
    if function.flavour == Flavour::Async {
        function.strip_mut();
    }
    function.item.into_token_stream()
}

/// The macro's own span, placed at one of the user's tokens.
fn at(span: Span) -> Span {
    Span::call_site().located_at(span)
}

/// Has each `effect_starts!()` among the body's own statements set the call's flag, and says if there is one.
fn connect_mark(work: &mut Block) -> bool {
    let marks = work.stmts.iter_mut().filter_map(|statement| match statement {
        // A mark that `cfg` may remove would leave the flag unset, and every error would free the key.
        Stmt::Macro(call)
            if call.attrs.is_empty() && call.mac.path.segments.last()?.ident == "effect_starts" =>
        {
            Some(call)
        }
        _ => None,
    });
    marks.map(|call| call.mac.tokens = quote!(__idem_mark)).count() > 0
}

struct Expansion<'a> {
    options: &'a Options,
    function: &'a Function,
    output: &'a Type,
    /// `idem_core::__private`.
    private: TokenStream,
}

impl<'a> Expansion<'a> {
    fn new(options: &'a Options, function: &'a Function) -> Self {
        let krate =
            options.krate.as_ref().map_or_else(|| quote!(::idem_core), ToTokens::to_token_stream);
        let output = function.output.as_ref().expect("validation requires one");
        Self { options, function, output, private: quote!(#krate::__private) }
    }

    fn guard(&self, work: &Block) -> TokenStream {
        let Self { private, output, .. } = self;
        let (plan, types) = (self.plan(), self.types());
        let engine = if self.options.tx.is_some() { quote!(TxCall) } else { quote!(Run) };
        let steps = match &self.options.tx {
            None => self.steps(work),
            Some(transaction) => self.steps_in(transaction, work),
        };
        // Closures, because function pointers that are kept across an await are not inlined.
        let guarded = quote!({
            use #private::lookup::*;
            let __idem_types = #private::types::<#output, _, _>();
            let __idem_take = |result| (#private::types::<#output, _, _>().take)(result);
            let __idem_give = |result| (#private::types::<#output, _, _>().give)(result);
            let mut __idem_call = match #private::#engine::new(#plan, #types) {
                #private::Ok(call) => call,
                #private::Err(error) => return __idem_give(#private::Err(error)),
            };
            #steps
        });
        self.behind_feature(guarded, work)
    }

    /// Turns a missing feature of idem-core into one error that names it.
    fn behind_feature(&self, guarded: TokenStream, work: &Block) -> TokenStream {
        let Some(detach) = self.options.given("detach") else { return guarded };
        let error = syn::Error::new(detach.span(), "`detach` needs idem-core's `tokio` feature");
        let (private, error) = (&self.private, error.into_compile_error());
        quote!(#private::__idem_needs_tokio!(#guarded { #error #work }))
    }

    /// The codec and the error conversion, each blamed on its own half of the `Result`.
    fn types(&self) -> TokenStream {
        let own = || quote_spanned!(at(self.result_part(0))=> __idem_types.codec());
        let mut codec =
            self.options.with.as_ref().map_or_else(own, |module| self.codec_with(module));
        codec.extend(quote!(.verified_by((&&__idem_types).__idem_equality())));
        if let Some(on_replay) = &self.options.on_replay {
            codec.extend(quote!(.on_replay(#on_replay)));
        }
        codec.extend(self.options.outcome.iter().map(|outcome| quote!(.outcome(#outcome))));
        let from = || quote_spanned!(at(self.result_part(1))=> __idem_types.lift());
        let lift = self
            .options
            .map_err
            .as_ref()
            .map_or_else(from, |it| quote!(__idem_types.lift_with(#it)));
        quote!(#codec, #lift)
    }

    fn codec_with(&self, module: &Path) -> TokenStream {
        let (private, output) = (&self.private, self.output);
        let value = quote!(<#output as #private::Fallible>::Value);
        quote!({
            struct __IdemWith;
            impl #private::With<#value> for __IdemWith {
                fn serialize<S: #private::Serializer>(value: &#value, serializer: S) -> #private::Result<S::Ok, S::Error> {
                    #module::serialize(value, serializer)
                }
                fn deserialize<'de, D: #private::Deserializer<'de>>(deserializer: D) -> #private::Result<#value, D::Error> {
                    #module::deserialize(deserializer)
                }
            }
            __idem_types.codec_with::<__IdemWith>()
        })
    }

    /// Where the `T` or the `E` is written, or else the alias that hides it.
    fn result_part(&self, index: usize) -> Span {
        let Type::Path(path) = bare(self.output) else { return self.output.span() };
        let Some(last) = path.path.segments.last() else { return self.output.span() };
        let PathArguments::AngleBracketed(generics) = &last.arguments else {
            return last.ident.span();
        };
        let mut types =
            generics.args.iter().filter(|argument| matches!(argument, GenericArgument::Type(_)));
        types.nth(index).map_or(last.ident.span(), Spanned::span)
    }

    fn steps(&self, work: &Block) -> TokenStream {
        let private = &self.private;
        let judge = match &self.options.on_error {
            None => quote_spanned!(at(self.result_part(1))=> __idem_types.failure()),
            Some(OnError::Release) => quote!(__idem_types.doubt_if(|_| false)),
            Some(OnError::Doubt) => quote!(__idem_types.doubt_if(|_| true)),
            Some(OnError::DoubtIf(path)) => quote!(__idem_types.doubt_if(#path)),
        };
        let mut work = work.clone();
        let (mark, judge) = if connect_mark(&mut work) {
            let mark = quote!(let __idem_mark = &#private::AtomicBool::new(false););
            (
                Some(mark),
                quote!(__idem_types.doubt_if(|error| __idem_mark.load(#private::Relaxed) && (#judge)(error))),
            )
        } else {
            (None, judge)
        };
        let describe = self.options.given("resume").map(|_| {
            let describe = quote_spanned!(at(self.result_part(1))=> __idem_types.describe());
            quote!(#private::Run::describe_errors(&mut __idem_call, #private::Some(#describe));)
        });
        let carry = match self.function.flavour {
            Flavour::Sync => quote!(#private::Keep),
            Flavour::Async | Flavour::Boxed => quote!((&&__idem_types).__idem_carrier()),
        };
        let reserve = self.finish_on_break(&quote!(#private::Run::reserve(&mut __idem_call)));
        let attempt = self.options.attempt.iter();
        let recover = self.options.recover.as_ref().map(|ask| {
            let ask = self.in_scope(ask);
            let answer = quote!(__idem_types.no_answer());
            let ask =
                quote!(async { if let #private::Some(answer) = #answer { return answer; } #ask });
            self.finish_on_break(
                &quote!(#private::Run::recover(&mut __idem_call, #carry, #private::pin!(#ask))),
            )
        });
        let body = self.body(&work);
        let run = self.wait_for(
            &quote!(#private::Run::body(&mut __idem_call, #carry, #judge, #private::pin!(#body))),
        );
        let steps = quote! {
            #describe
            #mark
            #reserve
            #(let #attempt = #private::Run::attempt(&__idem_call);)*
            #recover
            let __idem_result = #run;
            __idem_give(__idem_result)
        };
        let Some(detach) = self.options.given("detach") else { return steps };
        let detach = Ident::new("detach", at(detach.span()));
        quote! {
            let __idem_detacher = #private::Run::detacher(&__idem_call)?;
            __idem_detacher.#detach(async move { #steps }).await
        }
    }

    fn steps_in(&self, transaction: &Ident, work: &Block) -> TokenStream {
        let Self { private, output, .. } = self;
        let argument = self.function.argument(transaction).expect("validation found it");
        let (name, statements) = (&argument.ident, &work.stmts);
        let reborrow = if argument.borrow == Borrow::Exclusive { quote!(&mut) } else { quote!(&) };
        if self.function.flavour == Flavour::Sync {
            return quote!(__idem_give(#private::TxCall::run_blocking(&mut __idem_call, #name, |__idem_lent| {
                let #name = #reborrow **__idem_lent;
                let _ = &#name;
                __idem_take(#private::call(|| -> #output { #(#statements)* }))
            })));
        }

        let body = self.body(work);
        // Both steps are located at the argument, so that a type with no adapter gives one error.
        let begin = quote!(#private::TxCall::begin(&mut __idem_call, __idem_transaction).await);
        let end = quote!(#private::TxCall::end(&mut __idem_call, __idem_carrier, __idem_savepoint, __idem_result).await);
        let [begin, end] = [begin, end].map(|step| located_at(step, name.span()));
        quote! {
            let __idem_transaction = #name;
            let mut __idem_savepoint = match #begin {
                #private::Continue(savepoint) => savepoint,
                #private::Break(result) => return __idem_give(result),
            };
            let __idem_carrier = (&&__idem_types).__idem_carrier();
            let __idem_result = {
                let #name = #reborrow *__idem_savepoint.transaction;
                let __idem_result = #private::TxCall::body(&mut __idem_call, #private::pin!(#body)).await;
                #private::carry(__idem_carrier, __idem_result)?
            };
            __idem_give(#end)
        }
    }

    /// The user's body, as a future.
    fn body(&self, work: &Block) -> TokenStream {
        let Self { private, output, .. } = self;
        let statements = &work.stmts;
        if self.function.flavour == Flavour::Sync {
            // Not `move`, so that the arguments are dropped when, and as, they would have been.
            return quote!(async { __idem_take(#private::call(|| -> #output { #(#statements)* })) });
        }
        // An async block must own the arguments to be `Send` whenever the function was. Binding them
        // again keeps the order that they are dropped in.
        let rebound = self.function.arguments.iter().filter_map(|argument| self.rebind(argument));
        // The first `return` tells `?` and coercions what the block's type is.
        let body = quote!(async move {
            if let #private::Some(result) = #private::None::<#output> { return result; }
            #(#rebound)*
            { #(#statements)* }
        });
        quote!(async move { __idem_take(#body.await) })
    }

    fn rebind(&self, argument: &Argument) -> Option<TokenStream> {
        let (cfgs, name) = (&argument.cfgs, self.in_scope(&argument.ident));
        if argument.is_unused() {
            // The name gets the macro's span, because lints object to using a `_name`. Only a
            // detached call captures such an argument, since it may be a guard that must outlive
            // the caller.
            let name = Ident::new(&argument.name(), Span::call_site());
            return self.options.given("detach").map(|_| quote!(#(#cfgs)* let _ = &#name;));
        }
        let mutability = argument.is_mut_binding.then(|| quote!(mut));
        let binding = (self.function.flavour == Flavour::Async && argument.ident != "self")
            .then(|| quote!(#(#cfgs)* let #mutability #name = #name;));
        Some(quote!(#binding #(#cfgs)* let _ = &#name;))
    }

    fn wait_for(&self, future: &TokenStream) -> TokenStream {
        let private = &self.private;
        match self.function.flavour {
            Flavour::Sync => quote!(#private::block_on(#future)),
            Flavour::Async | Flavour::Boxed => quote!(#future.await),
        }
    }

    fn finish_on_break(&self, step: &TokenStream) -> TokenStream {
        let (private, step) = (&self.private, self.wait_for(step));
        quote!(if let #private::Break(result) = #step { return __idem_give(result); })
    }

    /// An expression from the attribute, as it must be spelled where the work is done.
    fn in_scope(&self, expr: &impl ToTokens) -> TokenStream {
        match self.function.receiver() {
            Some(receiver) => with_receiver(expr.to_token_stream(), &receiver),
            None => expr.to_token_stream(),
        }
    }
}
