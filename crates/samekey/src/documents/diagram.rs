//! The tables as boxes, with parents to the left of their children and a line for each reference.

use itertools::Itertools;
use samekey_core::discover::Discovery;

use super::escaped;

const WIDTH: usize = 200;
const GAP: usize = 90;
const LINE: usize = 20;
const MARGIN: usize = 40;
const LONGEST_NAME: usize = 24;

struct Shape<'a> {
    left: usize,
    top: usize,
    /// The columns that are in its key or in a reference.
    columns: Vec<&'a String>,
}

impl Shape<'_> {
    fn height(&self) -> usize {
        LINE * (self.columns.len() + 1) + 10
    }

    fn middle_of(&self, column: &String) -> usize {
        self.top + LINE * (self.columns.iter().position(|known| *known == column).unwrap_or(0) + 1) + 15
    }
}

/// How many references lead from each table to the farthest parent, not counting those that close a cycle.
fn depths(edges: &[(usize, usize)], tables: usize) -> Vec<usize> {
    let mut depths = vec![None; tables];
    while let Some(first) = depths.iter().position(Option::is_none) {
        let parents = |table: usize| {
            edges.iter().filter(move |&&(child, parent)| child == table && parent != table).map(|edge| edge.1)
        };
        let waiting = (0..tables).filter(|&table| depths[table].is_none());
        let children = |table: usize| std::cmp::Reverse(edges.iter().filter(|edge| edge.1 == table).count());
        let next = waiting
            .min_by_key(|&table| (parents(table).filter(|&parent| depths[parent].is_none()).count(), children(table)))
            .unwrap_or(first);
        depths[next] =
            Some(parents(next).filter_map(|parent| depths[parent]).max().map_or(0, |depth: usize| depth + 1));
    }
    depths.into_iter().flatten().collect()
}

fn label(text: &str) -> String {
    let short: String = text.chars().take(LONGEST_NAME).collect();
    escaped(&if short.len() < text.len() { short + "\u{2026}" } else { short })
}

pub(super) fn diagram(found: &Discovery) -> String {
    let position = |name: &str| found.tables.iter().position(|table| table.name == name).unwrap_or(0);
    let edges =
        found.references.iter().map(|reference| (position(&reference.from), position(&reference.to))).collect_vec();
    let depths = depths(&edges, found.tables.len());
    let shape = |(table, depth): (&'_ samekey_core::discover::TableKeys, &usize)| {
        let at = position(&table.name);
        let own = found
            .references
            .iter()
            .filter(|reference| reference.from == table.name)
            .flat_map(|reference| &reference.columns);
        let pointed_at = found
            .references
            .iter()
            .filter(|reference| reference.to == table.name)
            .flat_map(|reference| &reference.to_columns);
        let columns = found.tables[at].key.iter().flatten().chain(pointed_at).chain(own).unique().collect();
        Shape { left: MARGIN + depth * (WIDTH + GAP), top: 0, columns }
    };
    let mut shapes = found.tables.iter().zip(&depths).map(shape).collect_vec();
    for depth in depths.iter().copied().sorted().dedup() {
        // Each table lies near its parents, which keeps lines from crossing. Those with no reference come last.
        let height_of_parents = |table: usize| {
            let tops = edges
                .iter()
                .filter(|&&(child, parent)| child == table && depths[parent] < depth)
                .map(|edge| shapes[edge.1].top)
                .collect_vec();
            (
                !edges.iter().any(|edge| edge.0 == table || edge.1 == table),
                tops.iter().sum::<usize>() / tops.len().max(1),
            )
        };
        let column = (0..shapes.len())
            .filter(|&at| depths[at] == depth)
            .map(|at| (height_of_parents(at), at))
            .sorted()
            .collect_vec();
        let mut free = LINE / 2;
        for ((_, wanted), at) in column {
            // Staggered, so that a line which passes a column runs beside its boxes more often than behind them.
            shapes[at].top = free.max(if depth % 2 == 1 { wanted + 6 * LINE } else { wanted.saturating_sub(5 * LINE) });
            free = shapes[at].top + shapes[at].height() + LINE;
        }
    }

    let lines = found.references.iter().zip(&edges).map(|(reference, &(child, parent))| {
        let (from, to) = (&shapes[child], &shapes[parent]);
        let (y1, y2) = (from.middle_of(&reference.columns[0]), to.middle_of(&reference.to_columns[0]));
        let (x1, bend1, x2, bend2) = match to.left < from.left {
            true => (from.left, from.left - GAP / 2, to.left + WIDTH, to.left + WIDTH + GAP / 2),
            false if to.left == from.left => (from.left, from.left - 35, to.left, to.left - 35),
            false => (from.left + WIDTH, from.left + WIDTH + GAP / 2, to.left, to.left - GAP / 2),
        };
        let class = if reference.orphans > 0 { "link orphans" } else { "link" };
        let title = escaped(&format!(
            "{}({}) to {}({})",
            reference.from,
            reference.columns.join(", "),
            reference.to,
            reference.to_columns.join(", ")
        ));
        format!(
            r#"<path class="{class}" d="M{x1} {y1}C{bend1} {y1} {bend2} {y2} {x2} {y2}"><title>{title}</title></path>"#
        )
    });
    let boxes = found.tables.iter().zip(&shapes).enumerate().map(|(at, (table, shape))| {
        let (Shape { left, top, columns }, height, x) = (shape, shape.height(), shape.left + 8);
        let column = |column: &&String| {
            let class = if table.key.iter().flatten().contains(column) { r#" class="key""# } else { "" };
            format!(r#"<text x="{x}" y="{}"{class}>{}</text>"#, shape.middle_of(column) + 4, label(column))
        };
        let (y, name, columns) = (top + 17, label(&table.name), columns.iter().map(column).join(""));
        format!(r##"<a href="#table-{at}"><rect x="{left}" y="{top}" width="{WIDTH}" height="{height}" rx="5"/><text class="name" x="{x}" y="{y}">{name}</text>{columns}</a>"##)
    });
    let width = shapes.iter().map(|shape| shape.left + WIDTH + MARGIN).max().unwrap_or(0);
    let height = shapes.iter().map(|shape| shape.top + shape.height() + LINE / 2).max().unwrap_or(0);
    let arrow = r#"<marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>"#;
    format!(
        r#"<svg role="img" aria-label="Tables and their references" viewBox="0 0 {width} {height}" style="max-width:{width}px;min-width:{}px">{arrow}{}</svg>"#,
        width * 3 / 5,
        lines.chain(boxes).join("\n")
    )
}
