//! Aligned columns of text.

use super::printable;

#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
}

struct Column {
    /// The heading, then a cell for each row.
    cells: Vec<String>,
    left: bool,
}

impl Table {
    /// Adds a column of words. Like any column, it is left out if all its cells are empty.
    pub fn words(&mut self, heading: &str, cells: impl Iterator<Item = String>) -> &mut Self {
        self.add(heading, cells, true)
    }

    pub fn figures(&mut self, heading: &str, cells: impl Iterator<Item = String>) -> &mut Self {
        self.add(heading, cells, false)
    }

    fn add(&mut self, heading: &str, cells: impl Iterator<Item = String>, left: bool) -> &mut Self {
        let cells: Vec<_> =
            std::iter::once(heading.into()).chain(cells.map(|cell| printable(&cell))).collect();
        if cells[1..].iter().any(|cell| !cell.is_empty()) {
            self.columns.push(Column { cells, left });
        }
        self
    }

    /// The headings, and then the cells of each row.
    pub fn rows(&self) -> Vec<impl Iterator<Item = &str>> {
        let count = self.columns.first().map_or(0, |column| column.cells.len());
        let row =
            |row| self.columns.iter().map(move |it| it.cells.get(row).map_or("", String::as_str));
        (0..count).map(row).collect()
    }

    /// For each column, whether it is aligned to the left.
    pub fn alignment(&self) -> impl Iterator<Item = bool> {
        self.columns.iter().map(|column| column.left)
    }

    pub fn render(&self) -> String {
        let mut lines =
            vec![String::new(); self.columns.first().map_or(0, |column| column.cells.len())];
        for Column { cells, left } in &self.columns {
            let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                let padding = " ".repeat(width - cell.chars().count());
                line.extend(if *left { [cell, &*padding, "  "] } else { [&*padding, cell, "  "] });
            }
        }
        lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }
}
