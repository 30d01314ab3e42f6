//! Conditions from Python's dictionaries, such as `{"tenant": "a", "year": {"$gte": 2020}}`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyMapping, PyString};
use warpnear::collection::{Attribute, Collection, Condition};
use warpnear_search::internal::AddressMap;

use crate::call::released;
use crate::records::{each, is_list, plain, type_name, value};

type Object<'py> = Bound<'py, PyAny>;

const OPERATORS: &str = "$eq, $ne, $gt, $gte, $lt, $lte, $in or $nin";

/// One condition, where None allows every row.
pub fn condition(collection: &Collection, object: &Object<'_>) -> PyResult<Condition> {
    match object.is_none() {
        true => Ok(Condition::always()),
        false => Parser { collection, parts: 0 }.all_of(object, 0),
    }
}

/// One for each item. An object that comes again is read once.
pub fn conditions(collection: &Collection, objects: &Bound<'_, PyList>) -> PyResult<Vec<Condition>> {
    let mut known = AddressMap::<(Object<'_>, Condition)>::default();
    each(objects, |object| match known.get(&object.as_ptr().addr()) {
        Some((_, condition)) => Ok(condition.clone()),
        None => condition(collection, &object)
            .inspect(|condition| _ = known.insert(object.as_ptr().addr(), (object, condition.clone()))),
    })
}

struct Parser<'a> {
    collection: &'a Collection,
    /// Objects may be shared, so few can stand for very many.
    parts: usize,
}

impl Parser<'_> {
    fn all_of(&mut self, object: &Object<'_>, depth: usize) -> PyResult<Condition> {
        if depth > Condition::MOST_DEPTH {
            return Err(PyValueError::new_err(Condition::too_deep()));
        }
        let Ok(mapping) = object.cast::<PyMapping>() else {
            let problem =
                format!("a condition is a {}; write one like {{\"year\": 2020}}", type_name(object));
            return Err(PyTypeError::new_err(problem));
        };
        let parts = entries(mapping, |name, operand| self.part(name, operand, depth))?;
        self.count(usize::from(parts.is_empty())).map(|()| Condition::all(parts))
    }

    fn part(&mut self, name: &str, operand: &Object<'_>, depth: usize) -> PyResult<Condition> {
        if let ("$and" | "$or", true) = (name, is_list(operand)) {
            let inner = operand
                .try_iter()?
                .map(|inner| self.all_of(&inner?, depth + 1))
                .collect::<PyResult<Vec<_>>>()?;
            self.count(usize::from(inner.is_empty()))?;
            return Ok(if name == "$and" { Condition::all(inner) } else { Condition::any(inner) });
        }
        if name.starts_with('$') && !released(operand.py(), || self.collection.has_attribute(name))? {
            return Err(PyValueError::new_err(format!(
                "unknown operator {name:?}; name an attribute here, or give $and or $or a list of conditions"
            )));
        }
        let Ok(operators) = operand.cast::<PyMapping>() else { return self.comparison(name, "$eq", operand) };
        match entries(operators, |operator, operand| self.comparison(name, operator, operand))? {
            parts if parts.is_empty() => {
                Err(PyValueError::new_err(format!("the condition on {name:?} is empty; use {OPERATORS}")))
            }
            parts => Ok(Condition::all(parts)),
        }
    }

    fn comparison(&mut self, name: &str, operator: &str, operand: &Object<'_>) -> PyResult<Condition> {
        self.count(1)?;
        let refuse = |object: &Object<'_>, remedy: &str| {
            PyTypeError::new_err(format!(
                "{operator} compares {name:?} with a {}; {remedy}",
                type_name(object)
            ))
        };
        let single = |object: &Object<'_>| {
            value(object)?
                .ok_or_else(|| refuse(object, "give text, a number or a boolean, or several to $in"))
        };
        let several = || match plain(operand)? {
            list if is_list(&list) => {
                list.try_iter()?.map(|item| single(&item?)).collect::<PyResult<Vec<Attribute>>>()
            }
            _ => Err(refuse(operand, "give it a list")),
        };
        Ok(match operator {
            "$eq" if operand.is_none() => !Condition::has(name),
            "$ne" if operand.is_none() => Condition::has(name),
            "$eq" => Condition::equals(name, single(operand)?),
            "$ne" => !Condition::equals(name, single(operand)?),
            "$gt" => Condition::greater(name, single(operand)?),
            "$gte" => Condition::at_least(name, single(operand)?),
            "$lt" => Condition::less(name, single(operand)?),
            "$lte" => Condition::at_most(name, single(operand)?),
            "$in" => Condition::one_of(name, several()?),
            "$nin" => !Condition::one_of(name, several()?),
            _ => {
                return Err(PyValueError::new_err(format!(
                    "unknown operator {operator:?} on {name:?}; use {OPERATORS}"
                )));
            }
        })
    }

    fn count(&mut self, parts: usize) -> PyResult<()> {
        self.parts += parts;
        if self.parts > Condition::MOST_PARTS {
            Err(PyValueError::new_err(Condition::too_large()))
        } else {
            Ok(())
        }
    }
}

fn entries(
    mapping: &Bound<'_, PyMapping>,
    mut read: impl FnMut(&str, &Object<'_>) -> PyResult<Condition>,
) -> PyResult<Vec<Condition>> {
    let entry = |name: PyResult<Object<'_>>| {
        let name = name?;
        let Ok(text) = name.cast::<PyString>() else {
            return Err(PyTypeError::new_err(format!(
                "a condition names a {}; use strings",
                type_name(&name)
            )));
        };
        read(text.to_str()?, &mapping.get_item(&name)?)
    };
    mapping.try_iter()?.map(entry).collect()
}
