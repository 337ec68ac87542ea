//! From text to declarations and statements. Nothing here knows what an instruction does.

use super::lex::{Lexer, is_word};
use super::number::{Class, Format, Type};
use super::{MAX_BYTES, MAX_DEPTH, Refusal, quote};
use std::collections::HashMap;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Space {
    Register,
    Parameter,
    Local,
    Shared,
    /// Constant memory too.
    Global,
}

#[derive(Clone, Copy)]
pub(super) enum Literal {
    Integer(u64),
    Float(Format, u64),
}

impl Literal {
    pub(super) fn as_type(self, wanted: Type) -> u64 {
        match (self, wanted.class) {
            (Self::Float(from, bits), Class::Float(to)) if from != to => to.nearest(from.read(bits)),
            (Self::Integer(value), Class::Float(to)) => to.nearest(value as i64 as f64),
            (Self::Integer(bits) | Self::Float(_, bits), _) => bits,
        }
    }
}

#[derive(Clone)]
pub(super) enum Operand<'a> {
    Name(&'a str, u64),
    Not(&'a str),
    Number(Literal),
    /// `[name + offset]`, whose name may be empty.
    Address(&'a str, u64),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand<'a>>),
}

pub(super) struct Variable<'a> {
    pub(super) name: &'a str,
    pub(super) space: Space,
    pub(super) element: Type,
    pub(super) align: usize,
    /// 0 for an array of no stated length.
    pub(super) bytes: usize,
    /// For `%r<5>`, how many registers.
    pub(super) family: Option<u64>,
    pub(super) initial: Vec<Operand<'a>>,
}

pub(super) struct Instruction<'a> {
    pub(super) line: usize,
    pub(super) guard: Option<(&'a str, bool)>,
    pub(super) opcode: &'a str,
    pub(super) operands: Vec<Operand<'a>>,
}

pub(super) enum Statement<'a> {
    Declare(Variable<'a>),
    Label(&'a str),
    Targets(&'a str, Vec<&'a str>),
    Instruction(Instruction<'a>),
    Block(Vec<Statement<'a>>),
}

pub(super) struct Function<'a> {
    pub(super) name: &'a str,
    pub(super) is_kernel: bool,
    /// Its results, then its parameters.
    pub(super) formals: Vec<Variable<'a>>,
    pub(super) max_threads: u64,
    /// One that cannot be read fails only the kernels that use it.
    pub(super) body: Result<Vec<Statement<'a>>, Refusal>,
}

#[derive(Default)]
pub(super) struct Source<'a> {
    pub(super) variables: Vec<Variable<'a>>,
    /// Why a variable's declaration could not be read, by its name.
    pub(super) unreadable: HashMap<&'a str, Refusal>,
    pub(super) functions: Vec<Function<'a>>,
}

pub(super) fn module(text: &str) -> Result<Source<'_>, Refusal> {
    let mut lexer = Lexer::new(text);
    let mut source = Source::default();
    lexer.expect(".version")?;
    lexer.word()?;
    loop {
        match lexer.token {
            "" => return Ok(source),
            ".visible" | ".extern" | ".weak" | ".common" => _ = lexer.next(),
            ".target" => {
                lexer.next();
                separated(&mut lexer, Lexer::word)?;
            }
            ".address_size" => {
                lexer.next();
                lexer.expect("64")?;
            }
            ".file" => lexer.skip_line(),
            ".section" => lexer.skip_through("}")?,
            ".pragma" | ".alias" => lexer.skip_through(";")?,
            ".entry" | ".func" => {
                let start = lexer.clone();
                let function = function(&mut lexer).or_else(|why| {
                    lexer = start;
                    let is_kernel = lexer.token == ".entry";
                    let name = skip_definition(&mut lexer).ok_or(&why)?;
                    Ok::<_, Refusal>(Some(Function {
                        name,
                        is_kernel,
                        formals: Vec::new(),
                        max_threads: 0,
                        body: Err(why),
                    }))
                });
                source.functions.extend(function?);
            }
            ".global" | ".const" | ".shared" => {
                let start = lexer.clone();
                match declaration(&mut lexer) {
                    Ok(variables) => source.variables.extend(variables),
                    Err(why) => {
                        lexer = start;
                        source.unreadable.insert(skip_definition(&mut lexer).ok_or(&why)?, why);
                    }
                }
            }
            ";" => _ = lexer.next(),
            _ => source.variables.extend(declaration(&mut lexer)?),
        }
    }
}

/// Passes a function or a variable without reading it, and gives its name. Gives none if it has no end.
fn skip_definition<'a>(lexer: &mut Lexer<'a>) -> Option<&'a str> {
    let mut name = None;
    let mut depth = 0usize;
    loop {
        let token = lexer.next();
        match token {
            "" => return None,
            "(" | "{" => depth += 1,
            ")" | "}" => depth = depth.checked_sub(1)?,
            _ if depth == 0 && token.starts_with(|first: char| first.is_ascii_alphabetic() || "_$".contains(first)) => {
                name.get_or_insert(token);
            }
            _ => {}
        }
        if depth == 0 && matches!(token, ";" | "}") {
            return name;
        }
    }
}

fn separated<'a, T>(
    lexer: &mut Lexer<'a>,
    item: impl Fn(&mut Lexer<'a>) -> Result<T, Refusal>,
) -> Result<Vec<T>, Refusal> {
    let mut items = vec![item(lexer)?];
    while lexer.eat(",") {
        items.push(item(lexer)?);
    }
    Ok(items)
}

/// Items up to `end`, of which there may be none.
fn list<'a, T>(
    lexer: &mut Lexer<'a>,
    end: &str,
    item: impl Fn(&mut Lexer<'a>) -> Result<T, Refusal>,
) -> Result<Vec<T>, Refusal> {
    let items = if lexer.token == end { Vec::new() } else { separated(lexer, item)? };
    lexer.expect(end).map(|()| items)
}

/// Gives none for a prototype.
fn function<'a>(lexer: &mut Lexer<'a>) -> Result<Option<Function<'a>>, Refusal> {
    let formals = |lexer: &mut Lexer<'a>| {
        let formal = |lexer: &mut Lexer<'a>| kind(lexer).and_then(|kind| variable(lexer, &kind));
        if lexer.eat("(") { list(lexer, ")", formal) } else { Ok(Vec::new()) }
    };
    let is_kernel = lexer.next() == ".entry";
    let mut all = formals(lexer)?;
    let name = lexer.word()?;
    let mut max_threads = 1024;
    all.extend(formals(lexer)?);
    loop {
        match lexer.next() {
            ";" => return Ok(None),
            "{" => {
                return Ok(Some(Function { name, is_kernel, formals: all, max_threads, body: Ok(block(lexer, 0)?) }));
            }
            ".maxntid" | ".reqntid" => {
                max_threads = separated(lexer, integer)?.into_iter().fold(1, u64::saturating_mul)
            }
            ".minnctapersm" | ".maxnctapersm" | ".maxnreg" | ".maxclusterrank" => _ = integer(lexer)?,
            ".noreturn" => {}
            ".pragma" => lexer.skip_through(";")?,
            ".explicitcluster" | ".reqnctapercluster" => {
                return Err(format!("line {}: the simulator does not support clusters", lexer.line));
            }
            other => return Err(format!("line {}: the simulator does not support {} here", lexer.line, quote(other))),
        }
    }
}

/// What a declaration says before its names.
fn kind<'a>(lexer: &mut Lexer<'a>) -> Result<Variable<'a>, Refusal> {
    let space = match lexer.token {
        ".reg" => Space::Register,
        ".param" => Space::Parameter,
        ".local" => Space::Local,
        ".shared" => Space::Shared,
        ".global" | ".const" => Space::Global,
        _ => return lexer.unexpected("a declaration that the simulator supports"),
    };
    lexer.next();
    // To a kernel, a managed variable is an ordinary one.
    if lexer.eat(".attribute") {
        lexer.skip_through(")")?;
    }
    let align = if lexer.eat(".align") { integer(lexer)? } else { 1 };
    let width = [(".v2", 2), (".v4", 4)].iter().find(|(name, _)| lexer.eat(name)).map_or(1, |vector| vector.1);
    let element = lexer.token.strip_prefix('.').and_then(Type::named);
    let Some(element) = element.filter(|_| align.is_power_of_two() && align <= 4096) else {
        return lexer.unexpected("a type that the simulator supports, after an alignment of up to 4096");
    };
    lexer.next();
    // What a pointer parameter says of its target changes nothing here.
    if lexer.eat(".ptr") {
        while lexer.token.starts_with(['.', '1', '2', '3', '4', '6', '8']) {
            lexer.next();
        }
    }
    let bytes = element.bytes() * width;
    Ok(Variable {
        name: "",
        space,
        element,
        align: bytes.max(align as usize),
        bytes,
        family: None,
        initial: Vec::new(),
    })
}

fn variable<'a>(lexer: &mut Lexer<'a>, kind: &Variable<'a>) -> Result<Variable<'a>, Refusal> {
    let mut variable = Variable { name: lexer.word()?, initial: Vec::new(), ..*kind };
    if lexer.eat("<") {
        variable.family = Some(integer(lexer)?);
        lexer.expect(">")?;
    }
    while lexer.eat("[") {
        let length = if lexer.token == "]" { 0 } else { integer(lexer)? };
        variable.bytes = variable.bytes.saturating_mul(length as usize);
        lexer.expect("]")?;
    }
    if lexer.eat("=") {
        variable.initial = if lexer.eat("{") { list(lexer, "}", scalar)? } else { vec![scalar(lexer)?] };
        variable.bytes = variable.bytes.max(variable.initial.len() * variable.element.bytes());
    }
    if variable.bytes > MAX_BYTES {
        return Err(format!("line {}: {} is larger than {MAX_BYTES} bytes", lexer.line, quote(variable.name)));
    }
    Ok(variable)
}

fn declaration<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<Variable<'a>>, Refusal> {
    let kind = kind(lexer)?;
    list(lexer, ";", |lexer| variable(lexer, &kind))
}

fn block<'a>(lexer: &mut Lexer<'a>, depth: usize) -> Result<Vec<Statement<'a>>, Refusal> {
    if depth > MAX_DEPTH {
        return Err(format!("line {}: blocks nest more than {MAX_DEPTH} deep", lexer.line));
    }
    let mut statements = Vec::new();
    while !lexer.eat("}") {
        match lexer.token {
            "{" => {
                lexer.next();
                statements.push(Statement::Block(block(lexer, depth + 1)?));
            }
            ";" | ".pragma" => lexer.skip_through(";")?,
            ".loc" => lexer.skip_line(),
            token if token.starts_with('.') => {
                statements.extend(declaration(lexer)?.into_iter().map(Statement::Declare))
            }
            _ => statements.push(statement(lexer)?),
        }
    }
    Ok(statements)
}

fn statement<'a>(lexer: &mut Lexer<'a>) -> Result<Statement<'a>, Refusal> {
    let line = lexer.line;
    let mut guard = None;
    if lexer.eat("@") {
        let wanted = !lexer.eat("!");
        guard = Some((lexer.word()?, wanted));
    }
    let word = lexer.word()?;
    // Their operands have a form of their own, which would otherwise be the error.
    if let Some((name, _)) = word.split_once('.')
        && ["tex", "tld4", "txq", "suld", "sust", "sured", "suq"].contains(&name)
    {
        return Err(format!("line {line}: the simulator does not support textures or surfaces, as in {}", quote(word)));
    }
    if word.starts_with("cp.") && word.contains(".tensor") {
        return Err(format!("line {line}: the simulator does not support tensor copies (TMA), as in {}", quote(word)));
    }
    if guard.is_some() || !lexer.eat(":") {
        let operands = list(lexer, ";", operand)
            .map_err(|why| format!("{why}, so the simulator does not support this {}", quote(word)))?;
        Ok(Statement::Instruction(Instruction { line, guard, opcode: word, operands }))
    } else if matches!(lexer.token, ".callprototype" | ".calltargets") {
        Err(format!("line {line}: the simulator does not support a `call` through a pointer"))
    } else if lexer.eat(".branchtargets") {
        Ok(Statement::Targets(word, list(lexer, ";", Lexer::word)?))
    } else {
        Ok(Statement::Label(word))
    }
}

fn operand<'a>(lexer: &mut Lexer<'a>) -> Result<Operand<'a>, Refusal> {
    if lexer.eat("{") {
        return list(lexer, "}", scalar).map(Operand::List);
    }
    if lexer.eat("(") {
        return list(lexer, ")", scalar).map(Operand::List);
    }
    if lexer.eat("[") {
        return match scalar(lexer)? {
            Operand::Name(name, offset) => lexer.expect("]").map(|()| Operand::Address(name, offset)),
            Operand::Number(Literal::Integer(address)) => lexer.expect("]").map(|()| Operand::Address("", address)),
            _ => lexer.unexpected("an address"),
        };
    }
    let first = scalar(lexer)?;
    Ok(if lexer.eat("|") { Operand::List(vec![first, scalar(lexer)?]) } else { first })
}

fn scalar<'a>(lexer: &mut Lexer<'a>) -> Result<Operand<'a>, Refusal> {
    if lexer.eat("!") {
        return lexer.word().map(Operand::Not);
    }
    if !is_word(lexer.token) || lexer.token.starts_with(|first: char| first.is_ascii_digit()) {
        return literal(lexer).map(Operand::Number);
    }
    let mut name = lexer.next();
    if name == "generic" && lexer.eat("(") {
        name = lexer.word()?;
        lexer.expect(")")?;
    }
    Ok(Operand::Name(name, if lexer.eat("+") || lexer.token == "-" { integer(lexer)? } else { 0 }))
}

fn integer(lexer: &mut Lexer) -> Result<u64, Refusal> {
    match literal(lexer)? {
        Literal::Integer(value) => Ok(value),
        Literal::Float(..) => lexer.unexpected("a whole number before this"),
    }
}

fn literal(lexer: &mut Lexer) -> Result<Literal, Refusal> {
    let negative = lexer.eat("-");
    let digits = |text: &str, radix| u64::from_str_radix(text.strip_suffix('U').unwrap_or(text), radix).ok();
    let text = lexer.token;
    let found = match text.split_at_checked(2).unwrap_or_default() {
        ("0f" | "0F", bits) => digits(bits, 16).map(|bits| Literal::Float(Format::F32, bits)),
        ("0d" | "0D", bits) => digits(bits, 16).map(|bits| Literal::Float(Format::F64, bits)),
        ("0x" | "0X", value) => digits(value, 16).map(Literal::Integer),
        ("0b" | "0B", value) => digits(value, 2).map(Literal::Integer),
        _ if text.contains(['.', 'e', 'E']) => {
            text.parse().ok().map(|value: f64| Literal::Float(Format::F64, value.to_bits()))
        }
        _ => digits(text, if text.starts_with('0') { 8 } else { 10 }).map(Literal::Integer),
    };
    let Some(found) = found else { return lexer.unexpected("a number") };
    lexer.next();
    Ok(match found {
        Literal::Integer(value) if negative => Literal::Integer(value.wrapping_neg()),
        Literal::Float(format, bits) if negative => Literal::Float(format, bits ^ format.sign()),
        positive => positive,
    })
}
