//! The `effects` command.

use idem_core::Idem;
use idem_core::admin::Shape;
use serde_json::json;

use crate::change::confirmed;
use crate::failure::{Code, Failure};
use crate::output::Output;

pub(crate) fn list(idem: &Idem, out: &mut Output) -> Result<(), Failure> {
    print(&idem.effects()?, out)
}

pub(crate) fn retire(idem: &Idem, id: &str, yes: bool, out: &mut Output) -> Result<(), Failure> {
    let missing =
        || Code::NotFound.because(format!("no shape has the id {id}. See `idem effects`"));
    let mut shapes = idem.effects()?.into_iter();
    let shape =
        shapes.find(|shape| shape.id().eq_ignore_ascii_case(id.trim())).ok_or_else(missing)?;
    let warning = format!(
        "a build with other keys than `{}({})` will be able to run those effects again",
        shape.effect(),
        shape.fields().join(", ")
    );
    if !yes && !confirmed(&warning, shape.effect())? {
        return Err(Code::Refused.because(format!("nothing was retired. With --yes, {warning}")));
    }
    print(&[idem.retire(id)?.ok_or_else(missing)?], out)
}

fn print(shapes: &[Shape], out: &mut Output) -> Result<(), Failure> {
    let mut rows = vec![["ID", "EFFECT", "FUNCTION", "WRITTEN AS"].map(String::from)];
    for shape in shapes {
        let (id, effect, function) = (shape.id(), shape.effect(), shape.function());
        let (fields, forms) = (shape.fields(), shape.forms());
        if out.json {
            out.json_line(&json!({ "id": id, "effect": effect, "function": function, "fields": fields, "forms": forms }))?;
        }
        rows.push([
            id.into(),
            format!("{effect}({})", fields.join(", ")),
            function.into(),
            forms.join("; "),
        ]);
    }
    Ok(if out.json { out.flush() } else { out.table(&mut [0; 4], &rows) }?)
}
