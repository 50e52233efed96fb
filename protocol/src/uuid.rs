//! Compares machine UUIDs, which can be written in two byte orders.

/// The UUID in lowercase, in both byte orders. Firmware before SMBIOS 2.6, as on Azure's generation 1 VMs,
/// reverses the bytes of the first three fields. Returns `None` if `text` is not a UUID.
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

/// Whether two ids are equal, or are the same UUID in different case or byte order.
pub fn same(one: &str, other: &str) -> bool {
    one == other || spellings(one).is_some_and(|spellings| spellings.contains(&other.to_ascii_lowercase()))
}
