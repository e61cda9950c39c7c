//! Text that cannot act on a terminal.

/// Backslashes stay as they are, so that JSON can be piped on.
pub(crate) fn append_harmless(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        let mut text = chunk.valid();
        while let Some((at, character)) = text.char_indices().find(|&(_, it)| steers_display(it)) {
            out.extend_from_slice(&text.as_bytes()[..at]);
            out.extend(character.escape_default().map(|ascii| ascii as u8));
            text = &text[at + character.len_utf8()..];
        }
        out.extend_from_slice(text.as_bytes());
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// Controls, line separators, and what changes the direction of the text that follows.
pub(crate) fn steers_display(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(bytes: impl AsRef<[u8]>) -> String {
        let mut out = Vec::new();
        append_harmless(bytes.as_ref(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_in_any_script_is_unchanged() {
        for text in [r#"{"note":"a \"b\""}"#, "订单 नमस्ते 👩‍👩‍👧 שלום"]
        {
            assert_eq!(shown(text), text);
        }
    }

    #[test]
    fn controls_and_binary_are_spelled_out() {
        assert_eq!(shown("a\r\n\x1b[2J\u{9b}\u{202e}\0"), r"a\r\n\u{1b}[2J\u{9b}\u{202e}\u{0}");
        assert_eq!(shown(b"\xff\x9bok\xe4"), r"\xff\x9bok\xe4");
    }
}
