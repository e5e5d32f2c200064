use super::*;

fn names(text: &str) -> String {
    let commands = simple_commands(text).unwrap_or_else(|| panic!("{text}: {:?}", parse_alone(text).err()));
    commands.iter().map(|words| &words[0][..]).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_command_is_found_and_no_data_is_taken_for_one() {
    for (text, expected) in [
        ("a; b && c || d | e |& f & g\nh # i", "a b c d e f g h"),
        ("( ( a ) ); ((b)); ((c) ); ((d); (e))", "a c d e"),
        ("a $((1 + $(b))) $((c) ) $[$(d)] $(( '$(e)' ))", "a b c d e"),
        ("a \"$(b <<'E'\n1) \" ( `x`\nE\n)\"", "a b"),
        ("a $(b <<E\n$(c)\nE)", "a b c"),
        ("a <<E <<-'F' | d\n`b` \\$(x) '$(c)'\nE\n\t$(x)\n\tF\ne", "a b c d e"),
        ("a <<E\nx\\\nE\nx\nE\\\n\nb", "a b"),
        ("a <<E $(b\nc)\nx\nE", "a b c"),
        ("a $(case x in x) b;; (y|z) c;& *) d;;& esac)", "a b c d"),
        ("if a; then b; elif c; then d; else e; fi > $(f)", "f a b c d e"),
        ("for x in $(a); do b; done; for ((i=$(c);;)) { d; }; until e; do f; done", "a b c d e f"),
        ("for x do a; done; select y in z; do b; done", "a b"),
        ("[[ x < y && ( $(a) =~ ^(x|y z)$ ) ]] && b", "a b"),
        ("x=(1 $(a) # )\n [2]=`b`) y[$(c) + 1]+=2; declare -A z=([k]=$(d))", "a b c declare d"),
        ("f() { a; }; function g { b; }; function h() ( c ); function i (d)", "a b c d"),
        ("a <(b) >(c) < <(d) x<(e)", "a b c e d"),
        ("$'\\x61\\0x'; \\b; 'c'\"\"; d\\\ne", "a b c de"),
        ("a `b \\`c\\`` \"`d \\\"x y\\\"`\"", "a b c d"),
        ("coproc a x; coproc N { b; }; time -p ! c; !(d)", "a b c d"),
        ("a &\\\n& b $\\\n(c)", "a b c"),
        ("a ${x:-$(b)} ${y:-'$(x)'} \"${z:-'$(c)'}\" ${#w} ${v//\\}/\"}\"}", "a b c"),
        ("a x#y '#' $# {} } done @(x|$(b))", "a b"),
        ("2>x {fd}<y V=1 a 3>&- &>>z", "a"),
        ("{ a; } 2>&1; { (b) }; if (c) then d; fi", "a b c d"),
        ("a $ \"$\" 'x\\' \\", "a"),
        ("a \"año\" ñ\\ñ$ñ", "a"),
    ] {
        assert_eq!(names(text), expected, "{text}");
    }
}

#[test]
fn a_syntax_error_names_its_line_and_cause() {
    for (text, expected) in [
        ("a\nb 'x", "line 2: the single quote is never closed"),
        ("if a; then b", "line 1: expected `fi`, found the end of the text"),
        ("a &&", "line 1: expected a command, found the end of the text"),
        ("a; ; b", "line 1: expected a command, found `;`"),
        ("a )", "line 1: expected a command, found `)`"),
        ("a >\nb", "line 1: expected a word after `>`, found the end of the line"),
        ("a\0", "line 1: a command cannot hold a NUL byte"),
    ] {
        assert_eq!(parse_alone(text).unwrap_err().to_string(), expected);
    }
}

#[test]
fn joined_words_read_back_the_same() {
    for first in ["a=b", "time", "if", "ls"] {
        let original = [first, "", "it's", "$x *", "{a,b}", "~", "a\nb", "#"].map(String::from);
        assert_eq!(words(&join(&original)).unwrap(), original);
    }
    for text in ["a; b", "a $b", "a > b", "A=1 b", "a &", "(a)"] {
        assert_eq!(words(text), None, "{text}");
    }
}

#[test]
fn paths_are_mapped_and_data_is_not() {
    for (text, expected) in [
        ("cd /w && cat \"/w/a b\" /w2 /x/w > /w/out", "cd /c && cat \"/c/a b\" /w2 /x/w > /c/out"),
        ("P=/w/a:/w/b cc -I/w/inc --out=/w/o /w/*.c", "P=/c/a:/c/b cc -I/c/inc --out=/c/o /c/*.c"),
        ("echo /w $(ls /w) > /w/f; cat <<E\n/w\nE", "echo /w $(ls /c) > /c/f; cat <<E\n/w\nE"),
        ("timeout 5 grep -r /w /w; sed s,/w,x, /w/f", "timeout 5 grep -r /w /c; sed s,/w,x, /c/f"),
        ("bash -c 'echo /w > /w/f'", "bash -c 'echo /w > /c/f'"),
        ("test -e /w/a && [ ! -d /w/b ] && [[ -f /w/c ]]", "test -e /c/a && [ ! -d /c/b ] && [[ -f /c/c ]]"),
        ("for f in /w/*; do /w/run $f; done", "for f in /c/*; do /c/run $f; done"),
    ] {
        assert_eq!(map_paths(text, "/w", "/c"), expected);
    }
    assert_eq!(map_paths("ls /a\\ b/*.c \"/a b/$x\"", "/a b", "/c d"), "ls '/c d/'*.c '/c d/'\"$x\"");
}
