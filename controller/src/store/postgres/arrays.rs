//! Turns many executions of a statement into one. Each parameter becomes an array, and `unnest` makes rows of them.

use std::collections::BTreeMap;

use super::{Conn, Pace, Statement};
use crate::error::{Error, Result};
use crate::store::buffer::Write;
use crate::store::row::{Row, Value, required};

/// Sends all writes in one statement. They do not see each other's rows, and have no order.
pub(in crate::store) async fn write_all(conn: &mut Conn, writes: Vec<Write>) -> Result<()> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for Write { query, needs_row } in writes {
        groups.entry((query.sql, needs_row)).or_default().push(query.values);
    }
    let (mut statement, mut parts, mut counts, mut needed) = (Statement::default(), Vec::new(), String::new(), 0);
    for (index, ((sql, needs_row), executions)) in groups.into_iter().enumerate() {
        if needs_row {
            counts += &format!(" + (SELECT COUNT(*) FROM write{index})");
            needed += executions.len();
        }
        let (rows, sql) = unnest(&mut statement, &sql, executions);
        parts.push(format!("write{index} AS ({} RETURNING 1)", sql.replace("/*rows*/", &format!("FROM {rows}"))));
    }
    statement.sql = format!("WITH {} SELECT 0::BIGINT{counts} AS changed", parts.join(", ")).into();
    let changed: usize = required(statement.fetch(conn, Pace::Slow).await?.pop())?.number("changed")?;
    if changed == needed { Ok(()) } else { Err(Error::Raced) }
}

/// A statement that runs the query for each list of values. [`split`] takes its result apart.
pub(super) fn read_each(sql: &str, executions: Vec<Vec<Value>>) -> Statement {
    let mut statement = Statement::default();
    let (rows, sql) = unnest(&mut statement, sql, executions);
    // With `OFFSET`, the planner cannot turn the lookups into a join that reads whole tables.
    statement.sql = format!("SELECT given.ordinal, found.* FROM {rows}, LATERAL ({sql} OFFSET 0) found").into();
    statement
}

pub(super) fn split(rows: Vec<Row>, executions: usize) -> Result<Vec<Vec<Row>>> {
    let mut results = vec![Vec::new(); executions];
    for row in rows {
        required(results.get_mut(row.number::<usize>("ordinal")?.wrapping_sub(1)))?.push(row);
    }
    Ok(results)
}

/// Binds the arrays. Returns a table of their rows, and `sql` with that table's columns in place of its parameters.
fn unnest(statement: &mut Statement, sql: &str, executions: Vec<Vec<Value>>) -> (String, String) {
    let count = executions.first().map_or(0, Vec::len);
    let mut executions: Vec<_> = executions.into_iter().map(Vec::into_iter).collect();
    let mut arrays = Vec::new();
    for _ in 0..count {
        let (mut numbers, mut texts, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
        for value in executions.iter_mut().filter_map(Iterator::next) {
            match value {
                Value::Number(number) => numbers.push(number),
                Value::Text(text) => texts.push(text),
                Value::Bytes(bytes) => blobs.push(bytes),
            }
        }
        let number = match (numbers.len(), texts.len(), blobs.len()) {
            (_, 0, 0) => statement.bind(numbers),
            (0, _, 0) => statement.bind(texts),
            (0, 0, _) => statement.bind(blobs),
            _ => unreachable!("each statement is bound in one place, so a parameter has one type"),
        };
        arrays.push(format!("${number}"));
    }
    let columns: String = (1..=count).map(|number| format!("c{number}, ")).collect();
    (format!("unnest({}) WITH ORDINALITY given({columns}ordinal)", arrays.join(", ")), sql.replace('$', "given.c"))
}
