//! Separates a Rust file's unit tests from its code.

use std::collections::BTreeSet;
use std::ops::Range;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

pub struct Split {
    pub code: String,
    /// The top-level items that exist only for tests.
    pub tests: String,
    /// The names in `#[cfg(test)] mod NAME;`, whose files are tests whatever they are called.
    pub test_modules: Vec<String>,
    /// The tests that stay in `code`: examples in comments, and test items inside other items.
    pub inseparable: BTreeSet<String>,
}

/// `None` if the source is not Rust.
pub fn split(source: &str) -> Option<Split> {
    let split = source.parse().ok().map(|tokens| split_tokens(source, tokens));
    // The lexer keeps every source that it has seen, for its spans.
    proc_macro2::extra::invalidate_current_thread_spans();
    split
}

fn split_tokens(source: &str, tokens: TokenStream) -> Split {
    let mut split = Split {
        code: String::new(),
        tests: String::new(),
        test_modules: Vec::new(),
        inseparable: examples(source),
    };
    let (mut copied, mut waiting) = (0, vec![(tokens, true)]);
    while let Some((tokens, is_top)) = waiting.pop() {
        let tokens = Vec::from_iter(tokens);
        for item in items(&tokens) {
            let item = &tokens[item];
            let range = item[0].span().byte_range().start..item[item.len() - 1].span().byte_range().end;
            if !is_for_tests(item) {
                waiting
                    .extend(item.iter().filter_map(|token| Some((group(token, Delimiter::Brace)?, false))));
            } else if is_top {
                split.code += &source[copied..range.start];
                split.tests.extend([&source[range.clone()], "\n"]);
                copied = range.end;
                if let [.., TokenTree::Ident(keyword), TokenTree::Ident(name), TokenTree::Punct(_)] = item
                    && keyword == "mod"
                {
                    split.test_modules.push(name.to_string());
                }
            } else {
                split.inseparable.insert(source[range].to_owned());
            }
        }
    }
    split.code += &source[copied..];
    split
}

fn is_punct(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == wanted)
}

fn group(token: &TokenTree, delimiter: Delimiter) -> Option<TokenStream> {
    match token {
        TokenTree::Group(group) if group.delimiter() == delimiter => Some(group.stream()),
        _ => None,
    }
}

/// An item ends with `;`, or with braces that no `;` follows. `#![...]` stands alone.
fn items(tokens: &[TokenTree]) -> Vec<Range<usize>> {
    let (mut items, mut start) = (Vec::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        let is_inner_attribute =
            at == start + 2 && is_punct(tokens.get(start), '#') && is_punct(tokens.get(start + 1), '!');
        let continues = [';', '.'].iter().any(|&next| is_punct(tokens.get(at + 1), next));
        if is_inner_attribute
            || is_punct(Some(token), ';')
            || group(token, Delimiter::Brace).is_some() && !continues
        {
            items.push(start..at + 1);
            start = at + 1;
        }
    }
    items
}

fn is_for_tests(item: &[TokenTree]) -> bool {
    let attributes = item
        .chunks_exact(2)
        .map_while(|pair| group(&pair[1], Delimiter::Bracket).filter(|_| is_punct(pair.first(), '#')));
    attributes.map(Vec::from_iter).any(|attribute| match &attribute[..] {
        [TokenTree::Ident(name), condition] if name == "cfg" => needs_test(condition),
        // `test`, `tokio::test(...)` and the like.
        [.., TokenTree::Ident(name)] | [.., TokenTree::Ident(name), TokenTree::Group(_)] => {
            name == "test" || name == "rstest"
        }
        _ => false,
    })
}

/// `(test)` or `(all(..., test, ...))`.
fn needs_test(condition: &TokenTree) -> bool {
    let words = |token| Vec::from_iter(group(token, Delimiter::Parenthesis).unwrap_or_default());
    let is_test = |token: &TokenTree| matches!(token, TokenTree::Ident(name) if name == "test");
    match &words(condition)[..] {
        [only] => is_test(only),
        [TokenTree::Ident(all), terms] if all == "all" => group(terms, Delimiter::Parenthesis)
            .is_some_and(|terms| terms.into_iter().any(|term| is_test(&term))),
        _ => false,
    }
}

/// The lines of the code blocks in documentation comments.
fn examples(source: &str) -> BTreeSet<String> {
    let comments =
        source.lines().filter_map(|line| line.trim().strip_prefix("///").or(line.trim().strip_prefix("//!")));
    let mut is_open = false;
    let is_example = |line: &&str| {
        is_open ^= line.trim().starts_with("```");
        is_open
    };
    comments.filter(is_example).map(str::to_owned).collect()
}
