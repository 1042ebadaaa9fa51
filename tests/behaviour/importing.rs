//! Records that are imported before their effect's first call.

use idem_core::admin::Imported;
use idem_core::{ErrorKind, Idem, idempotent};
use support::{Fail, File, Ledger, assert_says, refusal};

#[idempotent(key = fields(order, tenant, note), skip(ledger), store = idem, ttl = "forever")]
fn deliver(
    idem: &Idem,
    ledger: &Ledger,
    order: u64,
    tenant: &str,
    note: Option<&str>,
) -> Result<usize, Fail> {
    Ok(ledger.act(order.to_string()))
}

fn import(idem: &Idem, fields: &str) {
    let line = format!(r#"{{"effect":"deliver","fields":{fields},"result":40}}"#);
    idem.import([line], false, |_, result| assert_eq!(result.unwrap(), Imported::Recorded))
        .unwrap();
}

#[test]
fn keys_that_no_call_could_make_are_refused_until_they_are_imported_again() {
    for wrong in [
        r#"{"order":"2","tenant":"a"}"#,
        r#"{"order":2,"tenant":"a","nota":"x"}"#,
        r#"{"order":2}"#,
    ] {
        let (file, ledger) = (File::new(), Ledger::default());
        let idem = file.open();
        import(&idem, wrong);
        let error = refusal(deliver(&idem, &ledger, 2, "a", None));
        let id = idem.effects().unwrap()[0].id().to_owned();
        assert_eq!(error.kind(), ErrorKind::Changed, "{wrong}");
        assert_says(&error, &format!("idem effects --retire {id}"));
        assert_says(&idem.check_effects().unwrap_err(), "records were imported with other keys");

        import(&idem, r#"{"order":2,"tenant":"a"}"#);
        idem.retire(&id).unwrap().unwrap();
        assert_eq!([2, 3].map(|order| deliver(&idem, &ledger, order, "a", None).unwrap()), [40, 1]);
    }
}

#[test]
fn the_first_call_takes_over_the_shapes_that_fit_it() {
    let (file, ledger) = (File::new(), Ledger::default());
    let idem = file.open();
    for fields in [
        r#"{"order":1,"tenant":"a"}"#,
        r#"{"order":2,"tenant":"a"}"#,
        r#"{"order":1,"tenant":"a","note":"x"}"#,
    ] {
        import(&idem, fields);
    }
    let functions =
        || idem.effects().unwrap().iter().map(|it| it.function().to_owned()).collect::<Vec<_>>();
    assert_eq!(functions(), ["idem import"; 2]);
    assert_eq!(
        [Some("x"), None].map(|note| deliver(&idem, &ledger, 1, "a", note).unwrap()),
        [40, 40]
    );
    assert_eq!(functions(), ["behaviour::importing::deliver"]);
}

#[test]
fn a_line_whose_shape_the_catalogue_has_no_room_for_is_refused() {
    let idem = support::memory();
    let line = |effect| format!(r#"{{"effect":"e{effect}","fields":{{"id":1}},"result":0}}"#);
    let refused = |is_dry_run| {
        let mut refused = Vec::new();
        let report =
            |number, result: Result<_, _>| refused.extend(result.err().map(|why| (number, why)));
        idem.import((0..=256).chain([0]).map(line), is_dry_run, report).unwrap();
        let refused = refused.iter().inspect(|(_, why)| assert_says(why, "idem effects --retire"));
        refused.map(|(number, _)| *number).collect::<Vec<_>>()
    };
    assert_eq!([true, false].map(refused), [[257], [257]]);
    idem.retire(idem.effects().unwrap()[0].id()).unwrap().unwrap();
    idem.import([line(256)], false, |_, result| assert_eq!(result.unwrap(), Imported::Recorded))
        .unwrap();
}

#[test]
fn an_optional_field_is_checked_when_a_call_first_has_it() {
    let (file, ledger) = (File::new(), Ledger::default());
    let idem = file.open();
    import(&idem, r#"{"order":1,"tenant":"a","note":7}"#);
    assert_eq!(deliver(&idem, &ledger, 2, "a", None).unwrap(), 1);
    assert_eq!(refusal(deliver(&idem, &ledger, 1, "a", Some("7"))).kind(), ErrorKind::Changed);
}

#[test]
fn an_untagged_enum_may_be_imported_in_both_its_forms() {
    #[derive(serde::Serialize)]
    #[serde(untagged)]
    enum Id {
        Number(u8),
        Text(&'static str),
    }
    #[idempotent(key = fields(id), store = idem, ttl = "forever")]
    fn by_id(idem: &Idem, id: Id) -> Result<usize, Fail> {
        Ok(0)
    }
    let file = File::new();
    let idem = file.open();
    let lines = ["1", r#""a""#]
        .map(|id| format!(r#"{{"effect":"by_id","fields":{{"id":{id}}},"result":40}}"#));
    idem.import(lines, false, |_, result| assert_eq!(result.unwrap(), Imported::Recorded)).unwrap();
    assert_eq!([Id::Number(1), Id::Text("a")].map(|id| by_id(&idem, id).unwrap()), [40, 40]);
}
