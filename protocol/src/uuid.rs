//! The ways in which one machine's UUID gets written.

/// In lower case, and then with its first three fields in the other byte order, as firmware before
/// SMBIOS 2.6 gives them. Azure's first generation has such firmware. None if it is no UUID.
pub fn spellings(text: &str) -> Option<[String; 2]> {
    let text = text.to_ascii_lowercase();
    let fields: Vec<_> = text.split('-').collect();
    let is_hex = text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit());
    if !is_hex || !fields.iter().map(|field| field.len()).eq([8, 4, 4, 4, 12]) {
        return None;
    }
    let swap = |field: &str| (0..field.len()).step_by(2).rev().map(|at| &field[at..at + 2]).collect::<String>();
    let swapped = format!("{}-{}-{}-{}-{}", swap(fields[0]), swap(fields[1]), swap(fields[2]), fields[3], fields[4]);
    Some([text, swapped])
}

/// Whether two ids are equal, or are spellings of one UUID.
pub fn same(one: &str, other: &str) -> bool {
    one == other || spellings(one).is_some_and(|spellings| spellings.contains(&other.to_ascii_lowercase()))
}
