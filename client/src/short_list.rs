//! Keeps a message readable when it lists the nodes of a large fleet.

/// A message names at most this many items, and only counts the rest.
pub const LIST_LIMIT: usize = 10;

/// Joins the first few names with commas, and counts the rest.
pub fn short_list(mut names: impl Iterator<Item = String>) -> String {
    let named = names.by_ref().take(LIST_LIMIT).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_truncated_and_the_rest_is_counted() {
        assert_eq!(short_list((1..=10).map(|n| n.to_string())), "1, 2, 3, 4, 5, 6, 7, 8, 9, 10");
        assert!(short_list((1..=5000).map(|n| n.to_string())).ends_with("9, 10 and 4990 more"));
    }
}
