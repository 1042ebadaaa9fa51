//! Reads a call's arguments through its tool's input schema.
//!
//! Two calls are one effect only where the schema shows that they mean the same. Where a schema is too
//! intricate to show that, the arguments count as they were written.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;

use jsonschema::Validator;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::raw;

/// How many references are followed in a row. There is a limit because they can form a cycle.
const MOST_REFERENCES: usize = 16;

/// How many of the ways in which a call fails the schema are named, and in how many characters each.
const MOST_FAULTS: (usize, usize) = (5, 300);

/// Keywords that can give an object members which its `properties` do not list.
const OPEN_ENDED: [&str; 10] = [
    "$ref",
    "additionalProperties",
    "allOf",
    "anyOf",
    "dependencies",
    "dependentSchemas",
    "if",
    "oneOf",
    "patternProperties",
    "unevaluatedProperties",
];

pub(super) struct Schema {
    written: Value,
    /// The schema as written, with OpenAPI's `nullable` turned into a `null` type.
    root: Value,
    /// `None` for a schema that is not valid, or that refers to another document.
    validator: Option<Validator>,
}

/// A call's arguments, once they have been read.
pub(super) struct Arguments {
    /// What the tool is given. An argument that needed no repair is just as the model wrote it.
    pub(super) repaired: Box<RawValue>,
    /// The repaired arguments, without the optional members that are null or have their default.
    /// The key is made from these.
    pub(super) meaning: Map<String, Value>,
    /// The paths of the nulls that `meaning` leaves out, although the schema gives them no default. In
    /// an update, each may mean "clear this".
    pub(super) nulls: BTreeSet<String>,
}

impl Schema {
    pub(super) fn new(written: Value) -> Self {
        let mut root = written.clone();
        spell_out_nullable(&mut root);
        Self { validator: jsonschema::options().offline().build(&root).ok(), root, written }
    }

    pub(super) fn is(&self, schema: &Value) -> bool {
        self.written == *schema
    }

    /// The names of the arguments that the schema lists.
    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.resolve(&self.root)["properties"].as_object().into_iter().flat_map(Map::keys)
    }

    /// Whether the schema marks the argument, or anything inside it, as a secret.
    pub(super) fn is_secret(&self, name: &str) -> bool {
        let (mut nodes, mut followed) =
            (vec![&self.resolve(&self.root)["properties"][name]], BTreeSet::new());
        while let Some(node) = nodes.pop() {
            if node["writeOnly"] == true || node["format"] == "password" {
                return true;
            }
            nodes.extend(self.target(node).filter(|_| followed.insert(node["$ref"].as_str())));
            nodes.extend(node.as_object().into_iter().flat_map(Map::values));
            nodes.extend(node.as_array().into_iter().flatten());
        }
        false
    }

    /// Repairs and validates a call's arguments. An `Err` says how they fail the schema.
    pub(super) fn read(&self, written: &BTreeMap<String, &RawValue>) -> Result<Arguments, String> {
        let parse = |(name, json): (&String, &&RawValue)| {
            Ok((name.clone(), serde_json::from_str(json.get())?))
        };
        let original: serde_json::Result<Map<_, _>> = written.iter().map(parse).collect();
        let original = original.map_err(|error| error.to_string())?;
        let mut value = Value::Object(original.clone());
        self.repair(&self.root, &mut value);
        self.validate(&value)?;

        let is_spoiled =
            |(name, it): &(&String, &Value)| has_lost_digits(it) && original[*name] != **it;
        if let Some((name, _)) = value.as_object().into_iter().flatten().find(is_spoiled) {
            return Err(format!(
                "`{name}` holds a very large number, so all of it must be just as the schema asks"
            ));
        }
        let members = value.as_object().into_iter().flatten().map(|(name, value)| {
            (name, if original[name] == *value { written[name].to_owned() } else { raw(value) })
        });
        let repaired = raw(&members.collect::<BTreeMap<_, _>>());
        let mut nulls = BTreeSet::new();
        self.drop_defaults(&self.root, &mut value, "", &mut nulls);
        let mut meaning = if let Value::Object(members) = value { members } else { Map::new() };
        for (name, value) in meaning.iter_mut().filter(|(_, value)| has_lost_digits(value)) {
            *value = exact_text(written[name]).into();
        }
        Ok(Arguments { repaired, meaning, nulls })
    }

    fn validate(&self, value: &Value) -> Result<(), String> {
        let errors = self.validator.iter().flat_map(|validator| validator.iter_errors(value));
        let faults = errors.take(MOST_FAULTS.0).map(|error| match error.instance_path().as_str() {
            "" => format!("{:.*}", MOST_FAULTS.1, error.to_string()),
            path => format!("`{}`: {:.*}", &path[1..], MOST_FAULTS.1, error.to_string()),
        });
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }

    /// Reads text as the value that the schema wants, and removes what the tool cannot be given.
    fn repair(&self, schema: &Value, value: &mut Value) {
        if let Value::String(text) = value
            && !self.allows(schema, "string")
            && let Ok(parsed) = serde_json::from_str::<Value>(text)
            && !parsed.is_string()
            && !has_lost_digits(&parsed)
        {
            *value = parsed;
        }
        let node = self.resolve(schema);
        match value {
            Value::Number(number) if !self.allows(schema, "number") => {
                let whole = number.as_f64().filter(|it| number.is_f64() && it.abs() < 9e15);
                *value = whole
                    .and_then(|it| it.to_string().parse().ok())
                    .unwrap_or_else(|| value.take());
            }
            Value::Array(items) => {
                for item in items {
                    self.repair(item_of(node), item);
                }
            }
            Value::Object(members) => {
                // An empty `properties` means "no arguments" only at the root. A nested object with
                // an empty `properties` may have any members.
                let is_a_tool = ptr::eq(node, self.resolve(&self.root));
                let is_closed =
                    node["properties"].as_object().is_some_and(|it| is_a_tool || !it.is_empty())
                        && OPEN_ENDED.iter().all(|it| node.get(it).is_none());
                members.retain(|name, member| {
                    let Some(property) = node["properties"].get(name) else {
                        self.repair(further_member_of(node), member);
                        return !is_closed;
                    };
                    self.repair(property, member);
                    !member.is_null() || is_required(node, name) || self.allows(property, "null")
                });
            }
            _ => {}
        }
    }

    fn drop_defaults(
        &self,
        schema: &Value,
        value: &mut Value,
        path: &str,
        nulls: &mut BTreeSet<String>,
    ) {
        let node = self.resolve(schema);
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.drop_defaults(item_of(node), item, &format!("{path}/{index}"), nulls);
                }
            }
            Value::Object(members) => members.retain(|name, member| {
                let (property, path) = (node["properties"].get(name), format!("{path}/{name}"));
                self.drop_defaults(
                    property.unwrap_or(further_member_of(node)),
                    member,
                    &path,
                    nulls,
                );
                let Some(property) = property.filter(|_| !is_required(node, name)) else {
                    return true;
                };
                let Some(default) =
                    property.get("default").or(self.resolve(property).get("default"))
                else {
                    return !(member.is_null() && nulls.insert(path));
                };
                !self.is_default(property, member, default)
            }),
            _ => {}
        }
    }

    /// Whether `member` equals `default`. The defaults inside `member` have been dropped already.
    fn is_default(&self, schema: &Value, member: &Value, default: &Value) -> bool {
        if member.is_f64() || default.is_f64() {
            return member.as_f64() == default.as_f64();
        }
        // A default may spell out the defaults of its own members. A schema that refers to itself could
        // do so without end, so only one level is compared.
        let (Some(members), Some(defaults)) = (member.as_object(), default.as_object()) else {
            return member == default;
        };
        let properties = &self.resolve(schema)["properties"];
        members.keys().chain(defaults.keys()).all(|name| {
            let implied = properties[name].get("default");
            members.get(name).or(implied) == defaults.get(name).or(implied)
        })
    }

    fn target(&self, node: &Value) -> Option<&Value> {
        self.root.pointer(node["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// Whether a value of the type `kind` may fit. An integer is not counted as a `number`.
    fn allows(&self, schema: &Value, kind: &str) -> bool {
        let by_type = |node: &Value| match &node["type"] {
            Value::Null => true,
            Value::Array(kinds) => kinds.iter().any(|it| it == kind),
            only => only == kind,
        };
        let node = self.follow(schema, |_| None);
        by_type(node)
            && branches(node)
                .is_none_or(|all| all.iter().any(|it| by_type(self.follow(it, |_| None))))
    }

    /// The one schema that a value other than null must fit, where there is only one.
    fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        self.follow(schema, |node| {
            let mut others = branches(node)?.iter().filter(|branch| branch["type"] != "null");
            others.next().filter(|_| others.next().is_none())
        })
    }

    /// Follows `$ref`, a lone `allOf` and `step`, until it reaches a schema with constraints of its
    /// own.
    fn follow<'a>(&'a self, schema: &'a Value, step: fn(&Value) -> Option<&Value>) -> &'a Value {
        let next = |node: &&'a Value| {
            let only = || node["allOf"].as_array().filter(|all| all.len() == 1)?.first();
            let is_final = node.get("properties").or(node.get("type")).is_some()
                || OPEN_ENDED.iter().filter(|it| node.get(it).is_some()).count() > 1;
            if is_final { None } else { self.target(node).or_else(only).or_else(|| step(node)) }
        };
        std::iter::successors(Some(schema), next).take(MOST_REFERENCES).last().unwrap_or(schema)
    }
}

fn branches(node: &Value) -> Option<&Vec<Value>> {
    node["anyOf"].as_array().or(node["oneOf"].as_array())
}

/// The schema of every item of an array. A tuple has none.
fn item_of(node: &Value) -> &Value {
    if node.get("prefixItems").is_some() { &Value::Null } else { &node["items"] }
}

/// The schema of every member that `properties` does not list, if there is only one.
fn further_member_of(node: &Value) -> &Value {
    if node.get("patternProperties").is_some() {
        &Value::Null
    } else {
        &node["additionalProperties"]
    }
}

fn spell_out_nullable(node: &mut Value) {
    if node["nullable"] == true && node["type"].is_string() {
        node["type"] = vec![node["type"].take(), "null".into()].into();
    }
    match node {
        Value::Object(members) => members.values_mut().for_each(spell_out_nullable),
        Value::Array(items) => items.iter_mut().for_each(spell_out_nullable),
        _ => {}
    }
}

/// JSON with its members in order, no white space, and every digit of its numbers.
fn exact_text(json: &RawValue) -> String {
    let exact = |json: &&RawValue| exact_text(json);
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, _>>(json.get()) {
        let members = members.iter().map(|(name, json)| format!("{}:{}", raw(name), exact(json)));
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    } else if let Ok(items) = serde_json::from_str::<Vec<_>>(json.get()) {
        format!("[{}]", items.iter().map(exact).collect::<Vec<_>>().join(","))
    } else {
        json.get().into()
    }
}

fn is_required(node: &Value, name: &str) -> bool {
    node["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name))
}

/// Whether `value` holds an integer that was too long for 64 bits, and so was read as a float.
fn has_lost_digits(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|it| it.abs() > 9e18)
        }
        Value::Array(items) => items.iter().any(has_lost_digits),
        Value::Object(members) => members.values().any(has_lost_digits),
        _ => false,
    }
}
