//! Lists, pipelines and commands.

use super::reader::{Parsed, Parser, ends_word};
use super::syntax::{Assignment, Command, Form, Join, List, Part, Pipeline, Word};

const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const OPENERS: [&str; 8] = ["{", "if", "while", "until", "for", "select", "case", "[["];

/// A list of one command.
fn alone(command: Command, then: Join) -> List {
    vec![Pipeline { stages: vec![command], negated: false, then }]
}

impl Parser<'_> {
    pub(super) fn script(&mut self) -> Parsed<List> {
        let list = self.list()?;
        if self.peek().is_some() { Err(self.expected("a command")) } else { Ok(list) }
    }

    /// Reads up to the token that closes the list, and leaves that token.
    pub(super) fn list(&mut self) -> Parsed<List> {
        let mut list = List::new();
        loop {
            self.skip_lines()?;
            let continues = list.last().is_some_and(|last| matches!(last.then, Join::And | Join::Or));
            if !continues && self.sees_closer() {
                return Ok(list);
            }
            let mut pipeline = self.pipeline()?;
            self.skip_blanks();
            if self.eat("&&") {
                pipeline.then = Join::And;
            } else if self.eat("||") {
                pipeline.then = Join::Or;
            } else if self.eat("&") {
                pipeline.then = Join::Background;
            } else if !(self.sees_closer() || self.eat(";") || self.sees("\n")) {
                return Err(self.expected("the end of the command"));
            }
            list.push(pipeline);
        }
    }

    fn sees_closer(&mut self) -> bool {
        match self.peek() {
            None | Some(b')') => true,
            Some(b';') => self.sees(";;") || self.sees(";&"),
            Some(b't' | b'e' | b'f' | b'd' | b'}') => self.sees_keyword(&CLOSERS),
            Some(_) => false,
        }
    }

    /// A list that may not be empty.
    fn body(&mut self) -> Parsed<List> {
        let list = self.list()?;
        if list.is_empty() { Err(self.expected("a command")) } else { Ok(list) }
    }

    fn body_until(&mut self, closer: &str) -> Parsed<List> {
        let list = self.body()?;
        self.expect(closer).map(|()| list)
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        self.budget.count_node()?;
        let mut pipeline = Pipeline { stages: Vec::with_capacity(1), negated: false, then: Join::Next };
        let mut prefixed = false;
        loop {
            if self.eat_keyword("!") {
                pipeline.negated ^= true;
            } else if self.eat_keyword("time") {
                for option in ["-p", "--"] {
                    self.skip_blanks();
                    self.eat_keyword(option);
                }
            } else {
                break;
            }
            prefixed = true;
            self.skip_blanks();
        }
        if prefixed && matches!(self.peek(), None | Some(b';' | b'\n')) {
            return Ok(pipeline);
        }
        loop {
            pipeline.stages.push(self.command()?);
            self.skip_blanks();
            if self.sees("||") || !(self.eat("|&") || self.eat("|")) {
                return Ok(pipeline);
            }
            self.skip_lines()?;
        }
    }

    fn sees_compound(&mut self) -> bool {
        self.sees("(") || self.sees_keyword(&OPENERS)
    }

    fn command(&mut self) -> Parsed<Command> {
        self.budget.count_node()?;
        if self.sees_closer() {
            return Err(self.expected("a command"));
        }
        let mut command = Command {
            form: Form::Simple,
            assignments: Vec::new(),
            words: Vec::new(),
            bodies: Vec::new(),
            redirects: Vec::new(),
            span: self.span_from(self.at),
        };
        if self.sees_compound() || self.sees_keyword(&["function", "coproc"]) {
            self.nested(|parser| parser.compound(&mut command))?;
            command.span.range.end = self.at;
            while self.redirect_into(&mut command)? {}
        } else {
            self.simple(&mut command)?;
        }
        Ok(command)
    }

    fn redirect_into(&mut self, command: &mut Command) -> Parsed<bool> {
        self.skip_blanks();
        let Some(redirect) = self.redirect()? else { return Ok(false) };
        command.redirects.push(redirect);
        command.span.range.end = self.at;
        Ok(true)
    }

    fn simple(&mut self, command: &mut Command) -> Parsed<()> {
        loop {
            if self.redirect_into(command)? {
                continue;
            } else if !self.sees_word() {
                break;
            } else if command.words.is_empty() {
                self.assignment_or_name(command)?;
            } else {
                command.words.push(self.word()?);
            }
            command.span.range.end = self.at;
        }
        if command.span.range.is_empty() {
            return Err(self.expected("a command"));
        }
        if command.words.len() == 1 && command.assignments.is_empty() && self.eat("(") {
            self.skip_blanks();
            self.expect(")")?;
            let name = command.words.remove(0);
            self.nested(|parser| parser.function(&name, command))?;
            command.span.range.end = self.at;
        }
        Ok(())
    }

    /// Before a command's name, `a[1 + 1]` is one word, whether or not `=` follows.
    fn assignment_or_name(&mut self, command: &mut Command) -> Parsed<()> {
        let start = self.at;
        let name = self.eat_name();
        let mut parts = Vec::new();
        if !name.is_empty() && self.sees("[") {
            self.subscript(&mut parts)?;
        }
        if !name.is_empty() && (self.eat("=") || self.eat("+=")) {
            let start = self.at;
            if self.sees("(") {
                self.array(&mut parts)?;
            }
            command.assignments.push(Assignment { name, value: self.rest_of_word(start, parts)? });
        } else {
            if !name.is_empty() {
                parts.insert(0, Part::Text { text: name, quoted: false });
            }
            command.words.push(self.rest_of_word(start, parts)?);
        }
        Ok(())
    }

    fn compound(&mut self, command: &mut Command) -> Parsed<()> {
        if let Some(expression) = self.arithmetic_word()? {
            command.form = Form::Test;
            command.words.push(expression);
        } else if self.eat("(") {
            command.form = Form::Subshell;
            command.bodies.push(self.body_until(")")?);
        } else if self.eat_keyword("{") {
            command.form = Form::Group;
            command.bodies.push(self.body_until("}")?);
        } else if self.eat_keyword("if") {
            self.branches(command)?;
        } else if self.eat_keyword("while") || self.eat_keyword("until") {
            command.form = Form::Loop;
            command.bodies.push(self.body_until("do")?);
            command.bodies.push(self.body_until("done")?);
        } else if self.eat_keyword("for") || self.eat_keyword("select") {
            self.for_loop(command)?;
        } else if self.eat_keyword("case") {
            self.case(command)?;
        } else if self.eat_keyword("[[") {
            self.condition(command)?;
        } else if self.eat_keyword("coproc") {
            self.coprocess(command)?;
        } else {
            self.expect("function")?;
            let name = self.required_word("a function's name")?;
            self.skip_blanks();
            let start = self.at;
            if self.eat("(") {
                self.skip_blanks();
                if !self.eat(")") {
                    self.rewind(start)?;
                }
            }
            self.function(&name, command)?;
        }
        Ok(())
    }

    fn function(&mut self, name: &Word, command: &mut Command) -> Parsed<()> {
        self.skip_lines()?;
        if !self.sees_compound() {
            return Err(self.expected("a function's body"));
        }
        command.form = Form::Function(name.text());
        command.bodies.push(alone(self.command()?, Join::Next));
        Ok(())
    }

    fn coprocess(&mut self, command: &mut Command) -> Parsed<()> {
        self.skip_blanks();
        let start = self.at;
        if !self.sees_compound() && self.sees_word() {
            let name = self.word()?;
            self.skip_blanks();
            if self.sees_compound() {
                command.words.push(name);
            } else {
                self.rewind(start)?;
            }
        }
        command.form = Form::Subshell;
        command.bodies.push(alone(self.command()?, Join::Background));
        Ok(())
    }

    fn branches(&mut self, command: &mut Command) -> Parsed<()> {
        command.form = Form::Branch;
        loop {
            command.bodies.push(self.body_until("then")?);
            command.bodies.push(self.body()?);
            if !self.eat_keyword("elif") {
                break;
            }
        }
        if self.eat_keyword("else") {
            command.bodies.push(self.body()?);
        }
        self.expect("fi")
    }

    fn for_loop(&mut self, command: &mut Command) -> Parsed<()> {
        command.form = Form::Loop;
        self.skip_blanks();
        if let Some(header) = self.arithmetic_word()? {
            command.words.push(header);
        } else {
            let variable = self.required_word("a variable's name")?;
            let parts =
                vec![Part::Expansion { lists: Vec::new(), quoted: true, span: variable.span.clone() }];
            let name = variable.text();
            command.assignments.push(Assignment { name, value: Word { parts, span: variable.span } });
            self.skip_lines()?;
            if self.eat_keyword("in") {
                self.skip_blanks();
                while self.sees_word() {
                    command.words.push(self.word()?);
                    self.skip_blanks();
                }
            }
        }
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        let closer = if self.eat_keyword("{") { "}" } else { self.expect("do").map(|()| "done")? };
        command.bodies.push(self.body_until(closer)?);
        Ok(())
    }

    fn case(&mut self, command: &mut Command) -> Parsed<()> {
        command.form = Form::Branch;
        command.words.push(self.required_word("a word")?);
        self.skip_lines()?;
        self.expect("in")?;
        loop {
            self.skip_lines()?;
            if self.eat_keyword("esac") {
                return Ok(());
            }
            self.eat("(");
            loop {
                command.words.push(self.required_word("a pattern or `esac`")?);
                self.skip_blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.expect(")")?;
            command.bodies.push(self.list()?);
            if !(self.eat(";;&") || self.eat(";;") || self.eat(";&")) {
                return self.expect("esac");
            }
        }
    }

    /// The inside of `[[ ]]`, where `<`, `&&` and parentheses start no command.
    fn condition(&mut self, command: &mut Command) -> Parsed<()> {
        command.form = Form::Test;
        loop {
            self.skip_lines()?;
            if self.eat_keyword("]]") {
                return Ok(());
            } else if self.eat_keyword("=~") {
                self.skip_blanks();
                command.words.push(self.regex()?);
            } else if self.sees_word() {
                command.words.push(self.word()?);
            } else if !["&&", "||", "(", ")", "<", ">"].iter().any(|operator| self.eat(operator)) {
                return Err(self.expected("`]]`"));
            }
        }
    }

    pub(super) fn sees_word(&mut self) -> bool {
        self.peek().is_some_and(|byte| !ends_word(byte)) || self.sees("<(") || self.sees(">(")
    }

    pub(super) fn required_word(&mut self, what: &str) -> Parsed<Word> {
        self.skip_blanks();
        if self.sees_word() { self.word() } else { Err(self.expected(what)) }
    }
}
