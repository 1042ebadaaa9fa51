//! The message for a build whose keys have changed.

use super::review::Review;
use super::shape::Shape;
use crate::engine::key::form::Form;

/// Describes both shapes, and the attribute that keeps the old records in use. The caller puts the
/// effect's name before the text.
pub(super) fn describe(review: &Review<'_>, old: &Shape) -> String {
    let message =
        if old.is_imported() { describe_import(review, old) } else { describe_change(review, old) };
    message.replace(char::is_control, "\u{fffd}")
}

fn describe_import(review: &Review<'_>, old: &Shape) -> String {
    let join = |forms: &[Form]| forms.iter().map(Form::to_string).collect::<Vec<_>>().join("; ");
    let (key, forms) = (review.key(0), review.forms(0));
    format!(
        "may repeat effects, because records were imported with other keys than its own. They have \
         `{}({})` with `{}`, and this build has `{}({})` with `{}`. Import them again with the \
         function's fields, and then retire their shape: idem effects --retire {}",
        old.name,
        old.fields.join(", "),
        join(&old.forms),
        key.name,
        key.names().collect::<Vec<_>>().join(", "),
        join(forms),
        old.id,
    )
}

fn describe_change(review: &Review<'_>, old: &Shape) -> String {
    let key = review.key(0);
    let fields: Vec<_> = key.names().collect();
    let replaced = review.replacement(0, old);
    let (was, is) = replaced.map_or_else(Default::default, |(was, is)| {
        (format!(" with `{was}`"), format!(" with `{is}`"))
    });

    let gone: Vec<_> = old.fields.iter().filter(|name| !fields.contains(&name.as_str())).collect();
    let added: Vec<_> = fields.iter().filter(|name| !old.has_field(name)).collect();
    let is_replaced = |name: &str| {
        replaced.is_some_and(|(form, _)| form.path.split(['.', '[', '(', '{']).next() == Some(name))
    };
    let spell = |name: &String| match gone.iter().position(|gone| *gone == name) {
        Some(at) if gone.len() == added.len() => format!("{name} = {}", added[at]),
        Some(_) => format!("{name} = .."),
        None if is_replaced(name) => format!("{name} = .."),
        None => name.clone(),
    };
    let old_key = old.fields.iter().map(spell).collect::<Vec<_>>().join(", ");
    let mut options = Vec::new();
    if old.name != key.name {
        options.push(format!("name = {:?}", old.name));
    }
    if !gone.is_empty() || !added.is_empty() || replaced.is_some() {
        options.push(format!("key = fields({old_key})"));
    }
    let options = options.join(", ");
    let fix = if gone.len() == added.len() && replaced.is_none() {
        format!(
            "If this is a rename, keep the old keys with `{options}`. Or move to new ones with `was({options})`"
        )
    } else {
        format!("Build the old key from the current arguments, with `was({options})`")
    };
    format!(
        "may repeat effects, because its keys have changed. The store has records of `{}({})`{was}, \
         and this build has `{}({})`{is}. {fix}. If no call can repeat those records, retire their \
         shape: idem effects --retire {}",
        old.name,
        old.fields.join(", "),
        key.name,
        fields.join(", "),
        old.id,
    )
}
