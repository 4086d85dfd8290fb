//! Groups that are built at run time: from declarations, or by renaming a group.
//!
//! Settings refer to their flags for the life of the process, so these are never freed. Equal
//! ones are shared, so a program that loads the same declarations again and again does not grow.

use std::collections::{BTreeMap, BTreeSet};

use super::containers::{parse_list, parse_optional, print_list, print_optional};
use super::handle::ErasedFlag;
use super::scalars::{parse_choice, parse_integer};
use super::{AnyFlag, ByteSize, FlagInfo, FlagValue, Group, GroupSpec, GroupView};
use super::{Kind, Mask, Value, ValueError};
use crate::sync::{Mutex, lock};

impl Kind {
    /// Reads `text` as the Rust type of this kind would.
    pub(crate) fn parse(&self, text: &str) -> Result<Value, ValueError> {
        fn parse_as<T: FlagValue>(text: &str) -> Result<Value, ValueError> {
            T::parse(text).map(|value| value.to_value())
        }
        match self {
            Self::Bool => parse_as::<bool>(text),
            Self::Integer { min, max } => parse_integer(text, |number| {
                (*min..=*max)
                    .contains(&number)
                    .then_some(Value::Integer(number))
            }),
            Self::Float => parse_as::<f64>(text),
            Self::Text => parse_as::<String>(text),
            Self::Bytes => parse_as::<ByteSize>(text),
            Self::Mask => parse_as::<Mask>(text),
            Self::Choice(names) => {
                let choices: Vec<_> = names.iter().map(|&name| (name, name)).collect();
                parse_choice(text, &choices).map(|name| Value::Text(name.to_owned()))
            }
            Self::List(item) => parse_list(text, item, |text| item.parse(text)).map(Value::List),
            Self::Optional(inner) => {
                Ok(parse_optional(text, |text| inner.parse(text))?.unwrap_or(Value::Null))
            }
        }
    }

    /// The text that [`Self::parse`] reads back as `value`.
    pub(crate) fn print(&self, value: &Value) -> String {
        match (self, value) {
            (Self::Bytes, &Value::Integer(bytes)) => ByteSize(bytes as u64).to_string(),
            (Self::List(item), Value::List(items)) => {
                print_list(items.iter().map(|it| item.print(it)))
            }
            (Self::Optional(inner), _) => {
                print_optional((*value != Value::Null).then(|| inner.print(value)))
            }
            _ => value.to_string(),
        }
    }
}

/// A copy of `value` that lasts for the life of the process.
fn intern<T: Ord + Sync + ?Sized>(set: &Mutex<BTreeSet<&'static T>>, value: Box<T>) -> &'static T {
    let mut set = lock(set);
    set.get(&*value).copied().unwrap_or_else(|| {
        let value = &*Box::leak(value);
        set.insert(value);
        value
    })
}

pub(crate) fn intern_text(text: &str) -> &'static str {
    static TEXTS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    intern(&TEXTS, text.into())
}

pub(crate) fn intern_names(names: Vec<&'static str>) -> &'static [&'static str] {
    static LISTS: Mutex<BTreeSet<&[&str]>> = Mutex::new(BTreeSet::new());
    intern(&LISTS, names.into())
}

/// A group that can still be validated and dropped.
#[derive(Debug)]
pub(crate) struct GroupData {
    pub(crate) spec: GroupSpec,
    pub(crate) flags: Vec<FlagInfo>,
}

impl GroupData {
    /// `group` under other names, without the variables and arguments that it came with.
    pub(crate) fn renamed(group: &'static Group, table: &str, conf_variable: Option<&str>) -> Self {
        let (original, table) = (group.spec.original.unwrap_or(group), intern_text(table));
        let spec = GroupSpec {
            conf_variable: conf_variable.map(intern_text),
            rules: original.spec.rules,
            explain_key: original.spec.explain_key,
            original: Some(original),
            ..GroupSpec::new(table, original.spec.doc)
        };
        let flags = original.flags().map(|flag| flag.renamed(table)).collect();
        Self { spec, flags }
    }

    pub(crate) fn view(&self) -> GroupView<'_> {
        (&self.spec, self.flags.iter().collect())
    }

    pub(crate) fn intern(self) -> &'static Group {
        static GROUPS: Mutex<BTreeMap<String, &Group>> = Mutex::new(BTreeMap::new());
        let original = self.spec.original;
        let identity = format!("{:?} {self:?}", original.map(std::ptr::from_ref));
        lock(&GROUPS).entry(identity).or_insert_with(|| {
            let members = self.flags.into_iter().enumerate().map(|(index, info)| {
                let storage = original.map(|group| group.members[index].0);
                ErasedFlag(Box::leak(Box::new(DynamicFlag { info, storage })))
            });
            Box::leak(Box::new(Group::new(
                self.spec,
                Vec::from_iter(members).leak(),
            )))
        })
    }
}

impl Group {
    /// This group under a runtime's own table and conf variable, to register in place of it.
    ///
    /// It keeps its keys, bounds and rules, and code reads it through the same statics. The
    /// variables that it came with, legacy ones included, are not read.
    pub fn renamed(&'static self, table: &str, conf_variable: Option<&str>) -> &'static Self {
        GroupData::renamed(self, table, conf_variable).intern()
    }
}

#[derive(Debug)]
struct DynamicFlag {
    info: FlagInfo,
    /// The static that a renamed flag is installed in. A declared flag has none.
    storage: Option<&'static dyn AnyFlag>,
}

impl AnyFlag for DynamicFlag {
    fn info(&self) -> &FlagInfo {
        &self.info
    }

    fn installed(&self) -> Option<Value> {
        self.storage?.installed()
    }

    fn install(&self, value: &Value) {
        self.storage.inspect(|flag| flag.install(value));
    }

    fn end_override(&self) {}
}
