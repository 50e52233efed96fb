//! Formats a list as a table, and a single item as labeled lines. Any cell may contain untrusted text.

use console::{Style, measure_text_width};
use lastrites_model::printable;

/// A longer value overflows its column, so that it does not widen every other row.
const MAX_COLUMN_WIDTH: usize = 60;

pub(crate) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(crate) fn styled(text: impl ToString, style: Style) -> Self {
        let text = printable(&text.to_string()).into_owned();
        Self { text: if text.is_empty() { "-".to_owned() } else { text }, style }
    }
}

pub(crate) fn cell(text: impl ToString) -> Cell {
    Cell::styled(text, Style::new())
}

/// Returns an empty string if there are no rows.
pub(crate) fn table<const N: usize>(headers: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> String {
    let headers = headers.map(|header| Cell::styled(header, Style::new().bold()));
    let rows: Vec<_> = std::iter::once(headers).chain(rows).collect();
    if rows.len() > 1 { align(&rows) } else { String::new() }
}

pub(crate) fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Cell)>) -> String {
    let row = |(label, value)| [Cell::styled(label, Style::new().bold()), value];
    align(&fields.into_iter().map(row).collect::<Vec<_>>())
}

fn align<const N: usize>(rows: &[[Cell; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| measure_text_width(&row[column].text));
        widths.filter(|width| *width <= MAX_COLUMN_WIDTH).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            text += &cell.style.apply_to(&cell.text).to_string();
            if column + 1 < N {
                text += &" ".repeat(2 + widths[column].saturating_sub(measure_text_width(&cell.text)));
            }
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_with_wide_empty_and_control_characters() {
        let text = table(["NAME", "STATE"], [[cell("日本語"), cell("")], [cell("a\nb"), cell("up")]]);
        assert_eq!(console::strip_ansi_codes(&text), "NAME    STATE\n日本語  -\na\\nb    up\n");
    }
}
