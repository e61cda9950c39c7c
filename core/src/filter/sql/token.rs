//! The words, literals and signs of an expression.

use nom::branch::alt;
use nom::bytes::complete::{is_a, is_not, tag, take_until, take_while};
use nom::character::complete::{char, digit1, one_of, satisfy};
use nom::combinator::{eof, fail, opt, recognize, value};
use nom::multi::many0_count;
use nom::sequence::{delimited, terminated};
use nom::{IResult, Parser};

use super::{Junction, Order, Place, Problem};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// What stands between the quotes, with quotes still doubled.
    Text(&'a str),
    /// Digits alone.
    Integer(&'a str),
    Decimal(&'a str),
    Boolean(bool),
    Null,
    Junction(Junction),
    Not,
    Is,
    In,
    Between,
    Search(Place),
    Order(Order),
    Equal,
    NotEqual,
    Plus,
    Minus,
    Open,
    Close,
    Comma,
    End,
}

const KEYWORDS: [(&str, Token); 12] = [
    ("AND", Token::Junction(Junction::And)),
    ("OR", Token::Junction(Junction::Or)),
    ("NOT", Token::Not),
    ("IS", Token::Is),
    ("IN", Token::In),
    ("BETWEEN", Token::Between),
    ("NULL", Token::Null),
    ("TRUE", Token::Boolean(true)),
    ("FALSE", Token::Boolean(false)),
    ("STARTSWITH", Token::Search(Place::Start)),
    ("CONTAINS", Token::Search(Place::Anywhere)),
    ("ENDSWITH", Token::Search(Place::End)),
];

/// A token and its place in the expression.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lexeme<'a> {
    pub(super) token: Token<'a>,
    /// The expression from the token on.
    pub(super) at: &'a str,
    /// The expression after the token.
    pub(super) rest: &'a str,
}

/// The first token after any spaces and comments.
pub(super) fn next(input: &str) -> Result<Lexeme<'_>, Problem<'_>> {
    let at = blanks(input).map_or(input, |(at, _)| at);
    let token = alt((word, text, number, sign, value(Token::End, eof))).parse(at);
    token.map(|(rest, token)| Lexeme { token, at, rest }).map_err(|_| Problem::new(at, advice(at)))
}

/// What the author of something that is no token probably meant.
fn advice(at: &str) -> &'static str {
    match at.as_bytes() {
        [b'\'', ..] => "this text has no closing quote",
        [b'/', b'*', ..] => "this comment has no closing */",
        [b'!', b'=', ..] => "write <> for \"not equal\"",
        [b'&' | b'|' | b'!', ..] => "write AND, OR and NOT as words",
        [b'"', ..] => "text goes in single quotes",
        _ => {
            "outside quotes, only operators, numbers and names of A-Z, a-z, 0-9, _ and $ can stand"
        }
    }
}

fn blanks(input: &str) -> IResult<&str, usize> {
    let block_comment = delimited(tag("/*"), take_until("*/"), tag("*/"));
    many0_count(alt((is_a(" \t\n\r\x0c"), block_comment, line_comment))).parse(input)
}

/// With no line end after it, `--` is two minus signs, unless the parser finds it after a whole
/// expression.
fn line_comment(input: &str) -> IResult<&str, &str> {
    let (comment, _) = tag("--")(input)?;
    match memchr::memchr2(b'\n', b'\r', comment.as_bytes()) {
        Some(len) => Ok((&comment[len..], &comment[..len])),
        None => fail().parse(input),
    }
}

fn word(input: &str) -> IResult<&str, Token<'_>> {
    let starts = |c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '$');
    let (rest, word) =
        recognize((satisfy(starts), take_while(|c| starts(c) || c.is_ascii_digit())))
            .parse(input)?;
    let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word));
    Ok((rest, keyword.map_or(Token::Name(word), |(_, token)| *token)))
}

fn text(input: &str) -> IResult<&str, Token<'_>> {
    let inside = recognize(many0_count(alt((is_not("'"), tag("''")))));
    delimited(char('\''), inside, char('\'')).map(Token::Text).parse(input)
}

fn number(input: &str) -> IResult<&str, Token<'_>> {
    let exponent = || (one_of("eE"), opt(one_of("+-")), digit1);
    let decimal = alt((
        // Not `digit0`: in nom 8.0, `recognize` loses what that matches at the end of the input.
        recognize((digit1, char('.'), opt(digit1), opt(exponent()))),
        recognize((char('.'), digit1, opt(exponent()))),
        recognize((digit1, exponent())),
    ));
    let integer = terminated(digit1, opt(one_of("lL")));
    alt((decimal.map(Token::Decimal), integer.map(Token::Integer))).parse(input)
}

fn sign(input: &str) -> IResult<&str, Token<'_>> {
    alt((
        value(Token::NotEqual, tag("<>")),
        value(Token::Order(Order::AtMost), tag("<=")),
        value(Token::Order(Order::AtLeast), tag(">=")),
        value(Token::Order(Order::Less), char('<')),
        value(Token::Order(Order::Greater), char('>')),
        value(Token::Equal, char('=')),
        value(Token::Plus, char('+')),
        value(Token::Minus, char('-')),
        value(Token::Open, char('(')),
        value(Token::Close, char(')')),
        value(Token::Comma, char(',')),
    ))
    .parse(input)
}
