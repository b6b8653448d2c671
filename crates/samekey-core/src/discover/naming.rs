//! What the names of columns and tables say about each other.

use itertools::Itertools;

use crate::names::words;

/// Words that end the name of a column that identifies something.
const ID_ENDINGS: &str = "id key pk fk sk uuid guid ref no nr num number code cd ident identifier";

/// A column's name, taken apart.
#[derive(Debug, Clone, Default)]
pub(super) struct Name {
    pub words: Vec<String>,
    /// The words before any id ending: `order` for `order_id`, and none for `id`.
    pub stem: Vec<String>,
    pub is_id: bool,
}

fn is_listed(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

impl Name {
    /// The names of one table's columns, without a short prefix that all share, as in `l_orderkey`.
    pub fn of_table<'a>(columns: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let mut all = columns.map(words).collect_vec();
        let is_prefixed = |words: &Vec<String>| {
            words.len() > 1 && words[0].len() <= 3 && words[1].parse::<u32>().is_err() && words[0] == all[0][0]
        };
        if all.len() > 1 && all.iter().all(|words| !words.is_empty()) && all.iter().all(is_prefixed) {
            all.iter_mut().for_each(|words| drop(words.remove(0)));
        }
        all.into_iter().map(Self::new).collect()
    }

    fn new(mut words: Vec<String>) -> Self {
        const NOT_IDS: &str =
            "paid unpaid prepaid valid invalid void grid liquid solid fluid hybrid android acid turkey monkey hockey";
        let split =
            words.last().filter(|last| !is_listed(last, NOT_IDS) && !is_listed(last, ID_ENDINGS)).and_then(|last| {
                ["key", "id", "num", "number", "code"].iter().find_map(|end| {
                    Some([last.strip_suffix(end).filter(|stem| stem.len() >= 3)?.to_owned(), (*end).to_owned()])
                })
            });
        if let Some(pieces) = split {
            words.pop();
            words.extend(pieces);
        }
        let stem = words.iter().enumerate().filter(|(at, word)| {
            !(is_listed(word, ID_ENDINGS) && at + 1 == words.len() || *at == 0 && is_listed(word, "id fk pk cod"))
        });
        let stem = stem.map(|(_, word)| singular(word)).collect_vec();
        Self { is_id: stem.len() < words.len(), stem, words }
    }

    pub fn has(&self, list: &str) -> bool {
        self.words.iter().any(|word| is_listed(word, list))
    }

    /// Whether any word is in `list`, or ends in one of its longer words, as `totalprice` does.
    pub fn has_ending(&self, list: &str) -> bool {
        self.has(list)
            || self.words.iter().any(|word| {
                list.split(' ')
                    .any(|listed| (listed.len() > 3 || is_listed(listed, "qty amt cnt")) && word.ends_with(listed))
            })
    }

    /// A name such as `c3` or `column_7`, which says nothing.
    pub fn is_blank(&self) -> bool {
        self.words
            .iter()
            .all(|word| word.len() == 1 || word.parse::<u32>().is_ok() || is_listed(word, "col column field var attr"))
    }

    /// How surely it names a row of `table`, from 0 to 1.
    pub fn names_table(&self, table: &str) -> f64 {
        const DECORATION: &str = "dim fact fct tbl tb t stg raw src export data table master list all new old latest \
            change changes cdc history updates versions feed delta snapshot dump extract daily";
        let table =
            words(table).into_iter().filter(|word| !is_listed(word, DECORATION) && word.parse::<u32>().is_err());
        let table = table.map(|word| singular(&word)).collect_vec();
        let (stem, whole) = (self.stem.concat(), table.concat());
        let is_short_for = |word: &String| {
            word.len() >= 3 && (whole.starts_with(word) || table.last().is_some_and(|last| last.starts_with(word)))
        };
        match () {
            () if stem.is_empty() || whole.is_empty() => 0.0,
            () if stem == whole => 1.0,
            () if (1..self.stem.len()).any(|skip| self.stem[skip..].concat() == whole) => 0.9,
            () if table.last() == self.stem.last() || (self.is_id && self.stem.contains(&whole)) => 0.8,
            () if self.stem.iter().any(is_short_for) => 0.6,
            () => 0.0,
        }
    }

    /// How surely it means the same as a parent's column, from 0 to 1.
    pub fn echoes(&self, parent: &Self) -> f64 {
        let is_generic =
            parent.stem.is_empty() || (parent.words.len() == 1 && parent.has("name title type date time value label"));
        match () {
            () if is_generic || parent.is_blank() => 0.0,
            () if self.words == parent.words => 0.85,
            () if self.words.ends_with(&parent.words) => 0.8,
            () => 0.0,
        }
    }

    /// Whether it names a role that a row of `table` would play. Some roles are played within the child's own table.
    pub fn is_role_in(&self, table: &str, is_own: bool) -> bool {
        const PEOPLE: &str = "employee emp staff user person people agent member worker";
        let is_people = words(table).iter().any(|word| is_listed(&singular(word), PEOPLE));
        (is_own && self.has("parent previous prev next successor predecessor"))
            || (is_people
                && self.has("manager mgr boss supervisor reports rep agent owner by assignee assigned salesperson"))
    }
}

fn singular(word: &str) -> String {
    match word.strip_suffix('s') {
        _ if word.len() > 4 && word.ends_with("ies") && !word.ends_with("ovies") => {
            format!("{}y", &word[..word.len() - 3])
        }
        _ if ["sses", "xes", "ches", "shes", "tuses"].iter().any(|end| word.ends_with(end)) => {
            word[..word.len() - 2].to_owned()
        }
        Some(stem) if stem.len() > 2 && !stem.ends_with(['s', 'u']) => stem.to_owned(),
        _ => word.to_owned(),
    }
}
