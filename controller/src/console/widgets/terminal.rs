//! Shows a step's output as text, with its ANSI colors and without its other control sequences.

use anstream::adapter::WinconBytes;
use anstyle::{Ansi256Color, Color, Effects, Style};
use anstyle_lossy::palette::VGA;
use lastrites_model::printable;
use maud::{Markup, html};

pub(crate) fn render(output: &[u8]) -> Markup {
    // A carriage return starts a new line, so that it cannot hide what was written before.
    let text = String::from_utf8_lossy(output).replace("\r\n", "\n").replace('\r', "\n");
    // CAN ends a control sequence, so one that is never terminated hides only the rest of its line.
    let text = text.replace('\n', "\x18\n");
    html! {
        pre .terminal {
            samp {
                @for (style, text) in WinconBytes::new().extract_next(text.as_bytes()) {
                    @if style.is_plain() { (visible(&text)) } @else { span class=(classes(style)) { (visible(&text)) } }
                }
            }
        }
    }
}

/// Escapes the characters that would reorder a line.
pub(crate) fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' | ' '..='~' => shown.push(c),
            _ => shown += &printable(c.encode_utf8(&mut [0; 4])),
        }
    }
    shown
}

/// The Content-Security-Policy allows no inline style, so each color becomes the nearest of 16.
fn classes(style: Style) -> String {
    let index = |color: Color| Ansi256Color::from_ansi(anstyle_lossy::color_to_ansi(color, VGA)).index();
    // On a background, the text has one color that is always readable.
    let color = match (style.get_bg_color().map(index), style.get_fg_color().map(index)) {
        (Some(background @ 1..), _) => Some(format!("filled color-{background}")),
        (_, foreground) => foreground.map(|foreground| format!("color-{foreground}")),
    };
    let effects = [(Effects::BOLD, "bold"), (Effects::ITALIC, "italic"), (Effects::UNDERLINE, "underline")];
    let effects = effects.into_iter().filter(|(effect, _)| style.get_effects().contains(*effect));
    color.into_iter().chain(effects.map(|(_, class)| class.to_owned())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inner(output: &[u8]) -> String {
        render(output).into_string().replace(r#"<pre class="terminal"><samp>"#, "").replace("</samp></pre>", "")
    }

    #[test]
    fn colors_become_classes_and_markup_stays_text() {
        assert_eq!(inner(b"\x1b[1;31m<b>\x1b[0m ok"), r#"<span class="color-1 bold">&lt;b&gt;</span> ok"#);
        assert_eq!(inner(b"\x1b[38;2;0;170;0mx"), r#"<span class="color-2">x</span>"#);
    }

    #[test]
    fn output_cannot_hide_reorder_or_link_text() {
        assert_eq!(inner(b"failed\rok\r\n\x1b[2J\x1b[8mshown"), "failed\nok\n<span class=\"\">shown</span>");
        assert_eq!(inner(b"\x1b[31ma\x1b]0;title\nerror"), "<span class=\"color-1\">a\nerror</span>");
        assert_eq!(inner("\u{202e}é".as_bytes()), r"\u{202e}é");
        assert_eq!(inner(b"\x1b]8;;https://example.com\x07text\x1b]8;;\x07\xff"), "text\u{fffd}");
    }
}
