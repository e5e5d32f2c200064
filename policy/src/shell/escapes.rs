//! The backslash escapes of `$'...'`, which `printf` and `echo -e` share.

use std::iter::Peekable;
use std::str::Chars;

/// As in bash, a NUL ends the text.
pub(crate) fn unescape(raw: &str) -> String {
    let mut bytes = Vec::with_capacity(raw.len());
    let push = |bytes: &mut Vec<u8>, c: char| bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
    let mut chars = raw.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '\\' {
            push(&mut bytes, c);
        } else if let Some(octal) = number(&mut chars, 8, 3) {
            bytes.push(octal as u8);
        } else {
            let letter = chars.next().unwrap_or('\\');
            let digits = [('x', 2), ('u', 4), ('U', 8)].into_iter().find(|(known, _)| *known == letter);
            match (letter, digits.and_then(|(_, most)| number(&mut chars, 16, most))) {
                ('x', Some(byte)) => bytes.push(byte as u8),
                (_, Some(code)) => {
                    push(&mut bytes, char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
                }
                ('a', _) => bytes.push(7),
                ('b', _) => bytes.push(8),
                ('t', _) => bytes.push(9),
                ('n', _) => bytes.push(10),
                ('v', _) => bytes.push(11),
                ('f', _) => bytes.push(12),
                ('r', _) => bytes.push(13),
                ('e' | 'E', _) => bytes.push(27),
                ('c', _) => bytes.extend(chars.next().map(|control| control as u8 & 0x1f)),
                ('\\' | '\'' | '"' | '?', _) => push(&mut bytes, letter),
                _ => ['\\', letter].into_iter().for_each(|c| push(&mut bytes, c)),
            }
        }
    }
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn number(chars: &mut Peekable<Chars>, radix: u32, most: usize) -> Option<u32> {
    let digits = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(radix))?.to_digit(radix));
    digits.take(most).reduce(|value, digit| value * radix + digit)
}
