//! The grammar, from the loosest rule to the tightest, and what each operator accepts.
//!
//! ```text
//! or         = and {OR and}
//! and        = equality {AND equality}
//! equality   = comparison {("=" | "<>") comparison | IS [NOT] NULL}
//! comparison = unary {("<" | "<=" | ">" | ">=") unary | [NOT] predicate}
//! predicate  = BETWEEN unary AND unary | IN "(" text {"," text} ")"
//!            | (CONTAINS | STARTSWITH | ENDSWITH) text
//! unary      = ("+" | "-" | NOT) unary | "(" or ")" | literal | name
//! ```

use super::token::{self, Lexeme, Token};
use super::value::Number;
use super::{Junction, MAX_NESTING, MAX_PROPERTIES, MAX_SCANS, Node, Place, Problem};
use crate::Set;

type Parsed<'a, T> = Result<T, Problem<'a>>;

/// The expression's tree, and the names of the properties that the tree refers to.
pub(super) fn parse(text: &str) -> Parsed<'_, (Node, Set<Box<[u8]>>)> {
    let mut parser = Parser { next: token::next(text)?, names: Set::default(), depth: 0, scans: 0 };
    let root = parser.or()?;
    // RocketMQ ignores whatever follows, so that `a LIKE 'x%'` silently matches nothing.
    if parser.next.token != Token::End && !parser.next.at.starts_with("--") {
        return Err(parser.expected("AND, OR, a comparison or the end"));
    }
    Ok((root.condition()?, parser.names))
}

struct Parser<'a> {
    next: Lexeme<'a>,
    names: Set<Box<[u8]>>,
    /// How many parentheses and prefixes are open.
    depth: usize,
    scans: usize,
}

/// A part of the expression.
struct Term<'a> {
    node: Node,
    at: &'a str,
    /// How many operators other than AND and OR, and parentheses, enclose its deepest part.
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Parsed<'a, Term<'a>> {
        self.chain(Junction::Or, |parser| parser.chain(Junction::And, Self::equality))
    }

    fn chain(
        &mut self,
        junction: Junction,
        link: fn(&mut Self) -> Parsed<'a, Term<'a>>,
    ) -> Parsed<'a, Term<'a>> {
        let first = link(self)?;
        if self.next.token != Token::Junction(junction) {
            return Ok(first);
        }
        let (at, mut nesting) = (first.at, first.nesting);
        let mut conditions = vec![first.condition()?];
        while self.accept(Token::Junction(junction))? {
            let term = link(self)?;
            nesting = nesting.max(term.nesting);
            conditions.push(term.condition()?);
        }
        Ok(Term { node: Node::Chain(junction, conditions), at, nesting })
    }

    fn equality(&mut self) -> Parsed<'a, Term<'a>> {
        let mut left = self.comparison()?;
        while let operator @ (Token::Equal | Token::NotEqual | Token::Is) = self.next.token {
            self.advance()?;
            let (at, mut nesting) = (left.at, left.nesting);
            let node = if operator == Token::Is {
                let negated = self.accept(Token::Not)?;
                self.expect(Token::Null, "NULL")?;
                Node::Equal([left.node, Node::Null].into()).negated_if(negated)
            } else {
                let right = self.comparison()?;
                nesting = nesting.max(right.nesting);
                self.equal(left, right)?.negated_if(operator == Token::NotEqual)
            };
            left = Term::around(nesting, node, at)?;
        }
        Ok(left)
    }

    fn equal(&mut self, left: Term<'a>, right: Term<'a>) -> Parsed<'a, Node> {
        let null = |at| Problem::new(at, "write IS NULL or IS NOT NULL to compare with NULL");
        match (&left.node, &right.node) {
            (Node::Null, _) => return Err(null(left.at)),
            (_, Node::Null) => return Err(null(right.at)),
            (Node::Boolean(_), Node::Number(_) | Node::Text(_)) => {
                return Err(Problem::new(right.at, "this cannot be compared with TRUE or FALSE"));
            }
            (Node::Property(_), Node::Property(_)) => self.count_scan(left.at)?,
            _ => {}
        }
        Ok(Node::Equal([left.node, right.node].into()))
    }

    fn comparison(&mut self) -> Parsed<'a, Term<'a>> {
        let mut left = self.unary()?;
        loop {
            let negated = self.accept(Token::Not)?;
            left = match self.next.token {
                Token::Order(order) if !negated => {
                    self.advance()?;
                    let right = self.unary()?;
                    let (at, nesting) = (left.at, left.nesting.max(right.nesting));
                    let node = Node::Order(order, [left.ordered()?, right.ordered()?].into());
                    Term::around(nesting, node, at)?
                }
                Token::Between => self.between(left, negated)?,
                Token::In => self.list(left, negated)?,
                Token::Search(place) => self.search(left, place, negated)?,
                _ if negated => {
                    return Err(self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH"));
                }
                _ => return Ok(left),
            };
        }
    }

    fn between(&mut self, value: Term<'a>, negated: bool) -> Parsed<'a, Term<'a>> {
        self.advance()?;
        let low = self.unary()?;
        self.expect(Token::Junction(Junction::And), "AND")?;
        let high = self.unary()?;
        if let (Node::Number(from), Node::Number(to), false) = (&low.node, &high.node, negated)
            && from.compare(*to).is_gt()
        {
            return Err(Problem::new(low.at, "the lower bound is above the upper bound"));
        }
        let (at, nesting) = (value.at, value.nesting.max(low.nesting).max(high.nesting));
        let node = Node::Between([value.ordered()?, low.ordered()?, high.ordered()?].into());
        Term::around(nesting, node.negated_if(negated), at)
    }

    fn list(&mut self, left: Term<'a>, negated: bool) -> Parsed<'a, Term<'a>> {
        let Node::Property(property) = left.node else {
            return Err(Problem::new(left.at, "only a property can stand before IN"));
        };
        self.advance()?;
        self.expect(Token::Open, "an opening parenthesis")?;
        let mut texts = vec![self.text()?];
        while self.accept(Token::Comma)? {
            texts.push(self.text()?);
        }
        self.expect(Token::Close, "a comma or a closing parenthesis")?;
        texts.sort_unstable();
        Term::around(left.nesting, Node::In(property, texts.into()).negated_if(negated), left.at)
    }

    fn search(&mut self, left: Term<'a>, place: Place, negated: bool) -> Parsed<'a, Term<'a>> {
        if place == Place::Anywhere {
            self.count_scan(left.at)?;
        }
        self.advance()?;
        let node = Node::Search { place, negated, within: left.node.into(), needle: self.text()? };
        Term::around(left.nesting, node, left.at)
    }

    fn unary(&mut self) -> Parsed<'a, Term<'a>> {
        let Lexeme { token, at, .. } = self.next;
        if !matches!(token, Token::Plus | Token::Minus | Token::Not | Token::Open) {
            return Ok(Term { node: self.operand()?, at, nesting: 0 });
        }
        self.depth = one_deeper(self.depth, at)?;
        self.advance()?;
        let inner = if token == Token::Open { self.or()? } else { self.unary()? };
        self.depth -= 1;
        let nesting = inner.nesting;
        let node = match token {
            Token::Minus => Node::Negate(inner.node.into()),
            Token::Not => Node::Not(inner.condition()?.into()),
            Token::Open => {
                self.expect(Token::Close, "AND, OR, a comparison or a closing parenthesis")?;
                inner.node
            }
            _ => inner.node,
        };
        Term::around(nesting, node, at)
    }

    fn operand(&mut self) -> Parsed<'a, Node> {
        let Lexeme { token, at, .. } = self.next;
        let number = |number: Option<Number>| {
            number.map(Node::Number).ok_or_else(|| Problem::new(at, "this number is out of range"))
        };
        let node = match token {
            Token::Text(_) => return self.text().map(Node::Text),
            Token::Null => Node::Null,
            Token::Boolean(value) => Node::Boolean(value),
            Token::Integer(digits) if digits.len() > 1 && digits.starts_with('0') => {
                return Err(Problem::new(at, "a whole number cannot start with 0"));
            }
            Token::Integer(digits) => number(Number::integer_literal(digits))?,
            Token::Decimal(text) => number(Number::decimal_literal(text))?,
            Token::Name(name) => match self.names.insert_full(name.as_bytes().into()) {
                (place @ ..MAX_PROPERTIES, _) => Node::Property(place),
                _ => {
                    let cause = format!("a filter names at most {MAX_PROPERTIES} properties");
                    return Err(Problem::new(at, cause));
                }
            },
            _ => return Err(self.expected("a property or a value")),
        };
        self.advance()?;
        Ok(node)
    }

    fn text(&mut self) -> Parsed<'a, Box<[u8]>> {
        let Token::Text(text) = self.next.token else {
            return Err(self.expected("text in single quotes"));
        };
        self.advance()?;
        Ok(text.replace("''", "'").into_bytes().into())
    }

    fn count_scan(&mut self, at: &'a str) -> Parsed<'a, ()> {
        self.scans += 1;
        if self.scans <= MAX_SCANS {
            return Ok(());
        }
        let cause =
            format!("at most {MAX_SCANS} conditions can be CONTAINS, or = or <> on two properties");
        Err(Problem::new(at, cause))
    }

    fn advance(&mut self) -> Parsed<'a, ()> {
        self.next = token::next(self.next.rest)?;
        Ok(())
    }

    /// Passes over `token` if it is next.
    fn accept(&mut self, token: Token) -> Parsed<'a, bool> {
        let found = self.next.token == token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect(&mut self, token: Token, what: &str) -> Parsed<'a, ()> {
        if self.accept(token)? { Ok(()) } else { Err(self.expected(what)) }
    }

    fn expected(&self, what: &str) -> Problem<'a> {
        Problem::new(self.next.at, format!("expected {what}"))
    }
}

impl<'a> Term<'a> {
    /// An operator around parts of which the deepest has this `nesting`.
    fn around(nesting: usize, node: Node, at: &'a str) -> Parsed<'a, Self> {
        Ok(Self { node, at, nesting: one_deeper(nesting, at)? })
    }

    /// As an operand of AND, OR or NOT, or as the whole filter.
    fn condition(self) -> Parsed<'a, Node> {
        match self.node {
            Node::Property(property) => Ok(Node::BareProperty(property)),
            Node::Number(_) | Node::Text(_) | Node::Negate(_) => {
                Err(Problem::new(self.at, "expected a condition, not a value"))
            }
            condition => Ok(condition),
        }
    }

    /// As an operand of `<`, its kin or BETWEEN.
    fn ordered(self) -> Parsed<'a, Node> {
        match self.node {
            Node::Property(_) | Node::Number(_) | Node::Negate(_) => Ok(self.node),
            _ => Err(Problem::new(self.at, "only numbers and properties have an order")),
        }
    }
}

impl Node {
    fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(self.into()) } else { self }
    }
}

fn one_deeper(nesting: usize, at: &str) -> Parsed<'_, usize> {
    if nesting < MAX_NESTING {
        return Ok(nesting + 1);
    }
    Err(Problem::new(at, format!("a filter nests at most {MAX_NESTING} levels deep")))
}
