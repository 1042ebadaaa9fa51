//! The message for a build whose keys have changed.

use super::review::Review;
use super::shape::Shape;

/// Describes both shapes, and the attribute that keeps the old records in use. The caller puts the
/// effect's name before the text.
pub(super) fn describe(review: &Review<'_>, old: &Shape) -> String {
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
    let message = format!(
        "may repeat effects, because its keys have changed. The store has records of `{}({})`{was}, \
         and this build has `{}({})`{is}. {fix}. If no call can repeat those records, retire their \
         shape: idem effects --retire {}",
        old.name,
        old.fields.join(", "),
        key.name,
        fields.join(", "),
        old.id,
    );
    message.replace(char::is_control, "\u{fffd}")
}
