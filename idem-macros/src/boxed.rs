//! Finds the user's body inside a function that returns a future, such as an `async fn` that
//! another macro has boxed.

use syn::visit_mut::VisitMut;
use syn::{
    AssocType, Block, Expr, GenericArgument, Ident, ImplItemFn, Pat, PatType, PathArguments,
    ReturnType, Stmt, Type,
};

use crate::syntax::bare;

/// The block that holds the user's body, and the type that it returns.
pub(crate) struct Boxed<'a> {
    pub(crate) block: &'a mut Block,
    pub(crate) output: Type,
    /// Each `__arg1`, with the pattern that it stands for.
    pub(crate) patterns: Vec<(Ident, Pat)>,
}

pub(crate) fn is_async_trait(item: &ImplItemFn) -> bool {
    item.sig.generics.lifetimes().any(|param| param.lifetime.ident == "async_trait")
}

pub(crate) fn boxed_work(item: &mut ImplItemFn) -> Option<Boxed<'_>> {
    if is_async_trait(item) {
        return search_block(&mut item.block);
    }
    let ReturnType::Type(_, future) = &item.sig.output else { return None };
    let output = future_output(future).filter(|_| item.sig.asyncness.is_none())?;
    // A statement before the future would run on every call, unguarded.
    let [Stmt::Expr(only, None)] = &mut item.block.stmts[..] else { return None };
    Some(Boxed { block: async_block(only)?, output, patterns: Vec::new() })
}

/// The `T` of `BoxFuture<'_, T>`, or of any type that spells out `Output = T`.
fn future_output(future: &Type) -> Option<Type> {
    struct Output(Option<Type>);
    impl VisitMut for Output {
        fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
            if binding.ident == "Output" && self.0.is_none() {
                self.0 = Some(binding.ty.clone());
            }
        }
    }
    if let Type::Path(path) = bare(future)
        && let Some(last) = path.path.segments.last()
        && last.ident.to_string().ends_with("BoxFuture")
        && let PathArguments::AngleBracketed(generics) = &last.arguments
        && let Some(GenericArgument::Type(output)) = generics.args.last()
    {
        return Some(output.clone());
    }
    let mut output = Output(None);
    output.visit_type_mut(&mut future.clone());
    output.0
}

/// The block of `async move { .. }`, alone or in `Box::pin(..)` or `.boxed()`.
fn async_block(expr: &mut Expr) -> Option<&mut Block> {
    match expr {
        Expr::Async(inner) => Some(&mut inner.block),
        Expr::Group(group) => async_block(&mut group.expr),
        Expr::Call(call) if call.args.len() == 1 => async_block(&mut call.args[0]),
        Expr::MethodCall(call) if call.args.is_empty() => async_block(&mut call.receiver),
        _ => None,
    }
}

/// Searches what `#[async_trait]` leaves of a method:
///
/// ```text
/// fn pay(&self, __arg1: Json<Order>) -> Pin<Box<dyn Future<..>>> {
///     Box::pin(async move {
///         let __self = self;
///         let Json(order) = { let __arg1 = __arg1; __arg1 };
///         let __ret: Result<T, E> = { ..the work.. };
///         __ret
///     })
/// }
/// ```
///
/// Another attribute, such as `#[instrument]`, may have nested it in further blocks.
fn search_block(block: &mut Block) -> Option<Boxed<'_>> {
    let mut patterns = Vec::new();
    for statement in &mut block.stmts {
        let (pattern, expr) = match statement {
            Stmt::Local(syn::Local { pat, init: Some(init), .. }) => (Some(&*pat), &mut *init.expr),
            Stmt::Expr(expr, _) => (None, expr),
            _ => continue,
        };
        if let Some(Pat::Type(PatType { pat, ty, .. })) = pattern
            && matches!(&**pat, Pat::Ident(binding) if binding.ident == "__ret")
        {
            let Expr::Block(work) = expr else { return None };
            return Some(Boxed { block: &mut work.block, output: (**ty).clone(), patterns });
        }
        if let (Some(pattern), Expr::Block(moved)) = (pattern, &*expr)
            && let Some(Stmt::Expr(Expr::Path(last), None)) = moved.block.stmts.last()
            && let Some(placeholder) = last.path.get_ident()
        {
            patterns.push((placeholder.clone(), pattern.clone()));
        } else if let Some(found) = search_expr(expr) {
            return Some(found);
        }
    }
    None
}

fn search_expr(expr: &mut Expr) -> Option<Boxed<'_>> {
    match expr {
        Expr::Async(inner) => search_block(&mut inner.block),
        Expr::Block(inner) => search_block(&mut inner.block),
        Expr::Call(call) => call.args.iter_mut().find_map(search_expr),
        _ => None,
    }
}
