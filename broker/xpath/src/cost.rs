//! The most work that an expression can take on one document. A form whose cost is not known here is refused.
//!
//! Paths are followed over the outline as if every predicate held and both branches of every `if` ran. The body of a
//! loop is looked at once, for all its runs together.

use std::slice;

use xee_xpath_ast::ast::{
    ApplyExpr, ApplyOperator, AxisStep, BinaryExpr, BinaryOperator, ExprS, ExprSingle, ExprSingleS, FunctionCall, Item,
    ItemType, KindTest, Literal, Name, NameS, NameTest, NodeTest, PathExpr, Postfix, PrimaryExpr, PrimaryExprS,
    SequenceType, Span, StepExpr, StepExprS, XPath,
};
use xot::xmlname::NameStrInfo;

use crate::bag::{Bag, UNAFFORDABLE, capped};
use crate::error::ParseError;
use crate::functions::{self, Family};
use crate::limits::MAX_XPATH_DIGITS;
use crate::outline::{Kind, Outline};

const BYTES_PER_STEP: f64 = 16.0;
const CALL_STEPS: f64 = 10.0;
/// The steps for each iteration of a loop.
const TURN_STEPS: f64 = 4.0;
/// The steps for deciding whether a predicate keeps an item.
const PREDICATE_STEPS: f64 = 12.0;
/// The steps for hashing a node and sorting it into document order.
const SORT_STEPS: f64 = 6.0;
/// The estimate itself passes over the outline for each part of the expression.
const OUTLINE_NODES_PER_STEP: f64 = 8.0;
/// A boolean, a date or a number of fixed width, as text.
const SHORT_BYTES: f64 = 40.0;
/// The digits of the largest double.
const DOUBLE_DIGITS: f64 = 309.0;
/// One character can become several, or a longer one.
const RECODING_GROWTH: f64 = 4.0;

type Estimated = Result<Bag, ParseError>;

/// An upper bound on the steps that the expression takes on a document with this outline.
pub(crate) fn estimate(xpath: &XPath, outline: &Outline) -> Result<u64, ParseError> {
    let mut estimator = Estimator { outline, variables: Vec::new(), steps: 0.0 };
    let focus = Binding { bag: Bag::of_document(outline, 1.0), fan_out: 1.0 };
    estimator.sequence(&xpath.0.value.0, Scope { runs: 1.0, fan_out: 1.0, focus: &focus })?;
    Ok(estimator.steps as u64)
}

/// A variable's values, or the context items.
struct Binding {
    bag: Bag,
    /// The fan-out of the scope in which the variable was bound.
    fan_out: f64,
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    /// How often this part of the expression runs in all.
    runs: f64,
    /// The product of the lengths of the loops around it, each at its longest.
    fan_out: f64,
    focus: &'a Binding,
}

impl Scope<'_> {
    /// The scope of the body of a loop over `items`, and the loop's variable.
    fn looping(self, items: &Bag) -> (Self, Binding) {
        // Not capped, because `read` divides by it. If that quotient is NaN, `min` picks `runs` instead.
        let fan_out = self.fan_out * items.per_run.max(1.0);
        (Self { runs: items.count(), fan_out, ..self }, Binding { bag: items.clone().with_per_run(1.0), fan_out })
    }

    /// Each bound value is read again for every turn of the loops entered since.
    fn read(self, binding: &Binding) -> Bag {
        binding.bag.repeated((self.fan_out / binding.fan_out).min(self.runs))
    }
}

struct Estimator<'a> {
    outline: &'a Outline,
    variables: Vec<(&'a Name, Binding)>,
    steps: f64,
}

fn refused(span: Span, what: &str) -> ParseError {
    ParseError::new(span.start, format!("{what} not allowed in a filter"))
}

impl<'a> Estimator<'a> {
    fn sequence(&mut self, parts: &'a [ExprSingleS], scope: Scope) -> Estimated {
        let mut all = Bag::default();
        for part in parts {
            all = all.plus(self.single(part, scope)?);
            if parts.len() > 1 {
                self.steps += scope.runs + all.count();
            }
        }
        Ok(all)
    }

    fn single(&mut self, expression: &'a ExprSingleS, scope: Scope) -> Estimated {
        match &expression.value {
            ExprSingle::Path(path) => self.path(path, scope),
            ExprSingle::Apply(apply) => self.apply(apply, expression.span, scope),
            ExprSingle::Binary(binary) => self.binary(binary, expression.span, scope),
            ExprSingle::If(choice) => {
                self.sequence(&choice.condition.value.0, scope)?;
                Ok(self.single(&choice.then, scope)?.plus(self.single(&choice.else_, scope)?))
            }
            ExprSingle::Let(binding) => {
                let bag = self.single(&binding.var_expr, scope)?;
                self.bound(&binding.var_name, Binding { bag, fan_out: scope.fan_out }, &binding.return_expr, scope)
            }
            ExprSingle::For(each) => self.for_each(&each.var_name, &each.var_expr, &each.return_expr, scope),
            ExprSingle::Quantified(each) => {
                self.for_each(&each.var_name, &each.var_expr, &each.satisfies_expr, scope)?;
                Ok(Bag::of_one_value(scope.runs, SHORT_BYTES))
            }
        }
    }

    fn bound(&mut self, name: &'a NameS, binding: Binding, body: &'a ExprSingleS, scope: Scope) -> Estimated {
        self.variables.push((&name.value, binding));
        let result = self.single(body, scope);
        self.variables.pop();
        result
    }

    fn for_each(&mut self, name: &'a NameS, items: &'a ExprSingleS, body: &'a ExprSingleS, scope: Scope) -> Estimated {
        let items = self.single(items, scope)?;
        let (inner, item) = scope.looping(&items);
        let results = self.bound(name, item, body, inner)?;
        Ok(self.gathered(&items, results))
    }

    /// Runs `body` with each of `items` as the context item.
    fn focused(&mut self, items: &Bag, scope: Scope, body: impl FnOnce(&mut Self, Scope) -> Estimated) -> Estimated {
        let (inner, focus) = scope.looping(items);
        let results = body(self, Scope { focus: &focus, ..inner })?;
        Ok(self.gathered(items, results))
    }

    fn gathered(&mut self, items: &Bag, results: Bag) -> Bag {
        self.steps += TURN_STEPS * items.count() + results.count();
        let per_run = items.per_run * results.per_run;
        results.with_per_run(per_run)
    }

    fn sorted(&mut self, nodes: Bag, scope: Scope) -> Bag {
        self.steps += scope.runs + nodes.count();
        let nodes = nodes.deduplicated(self.outline, scope.runs);
        self.steps += nodes.count() * SORT_STEPS;
        nodes
    }

    fn path(&mut self, path: &'a PathExpr, scope: Scope) -> Estimated {
        let Some((first, rest)) = path.steps.split_first() else { return Ok(Bag::default()) };
        let mut items = self.step(first, scope)?;
        for step in rest {
            let reached = self.focused(&items, scope, |this, inner| this.step(step, inner))?;
            items = self.sorted(reached, scope);
        }
        Ok(items)
    }

    fn step(&mut self, step: &'a StepExprS, scope: Scope) -> Estimated {
        self.steps += scope.runs + self.outline.nodes.len() as f64 / OUTLINE_NODES_PER_STEP;
        match &step.value {
            StepExpr::PrimaryExpr(primary) => self.primary(primary, scope),
            StepExpr::PostfixExpr { primary, postfixes } => {
                let items = self.primary(primary, scope)?;
                for postfix in postfixes {
                    let Postfix::Predicate(predicate) = postfix else {
                        return Err(refused(step.span, "dynamic calls and lookups are"));
                    };
                    self.predicate(&items, predicate, scope)?;
                }
                Ok(items)
            }
            StepExpr::AxisStep(axis_step) => {
                let items = self.axis(axis_step, step.span, scope)?;
                axis_step.predicates.iter().try_for_each(|predicate| self.predicate(&items, predicate, scope))?;
                Ok(items)
            }
        }
    }

    fn predicate(&mut self, items: &Bag, predicate: &'a ExprS, scope: Scope) -> Result<(), ParseError> {
        self.focused(items, scope, |this, inner| this.sequence(&predicate.value.0, inner))?;
        self.steps += scope.runs + items.count() * PREDICATE_STEPS;
        Ok(())
    }

    fn axis(&mut self, step: &AxisStep, span: Span, scope: Scope) -> Estimated {
        let (namespace, local_name) = match &step.node_test {
            NodeTest::NameTest(NameTest::Name(name)) => (name.value.namespace(), Some(name.value.local_name())),
            NodeTest::NameTest(NameTest::LocalName(name)) => ("", Some(name.as_str())),
            NodeTest::NameTest(NameTest::Namespace(namespace)) => (namespace.as_str(), None),
            NodeTest::NameTest(NameTest::Star)
            | NodeTest::KindTest(KindTest::Any | KindTest::Text | KindTest::Comment | KindTest::PI(None))
            | NodeTest::KindTest(KindTest::Element(None) | KindTest::Attribute(None)) => ("", None),
            NodeTest::KindTest(_) => return Err(refused(span, "this kind test is")),
        };
        let is_named = local_name.map(|name| self.outline.is_named(name));
        let (items, looked_at) = scope.read(scope.focus).step(self.outline, &step.axis, |node| match step.node_test {
            NodeTest::NameTest(_) => node.kind != Kind::Other && is_named.as_ref().is_none_or(|test| test(node)),
            NodeTest::KindTest(KindTest::Text | KindTest::Comment) => node.kind == Kind::Other,
            NodeTest::KindTest(_) => true,
        });
        let name_bytes = namespace.len() + local_name.map_or(0, str::len);
        self.steps += scope.runs + looked_at * (1.0 + name_bytes as f64 / BYTES_PER_STEP);
        Ok(items)
    }

    fn primary(&mut self, primary: &'a PrimaryExprS, scope: Scope) -> Estimated {
        let span = primary.span;
        match &primary.value {
            PrimaryExpr::Literal(Literal::String(text)) => Ok(Bag::of_one_value(scope.runs, text.len() as f64)),
            PrimaryExpr::Literal(Literal::Integer(value)) => {
                Ok(Bag::of_one_value(scope.runs, value.to_string().len() as f64))
            }
            PrimaryExpr::Literal(_) => Ok(Bag::of_one_value(scope.runs, SHORT_BYTES)),
            PrimaryExpr::ContextItem => Ok(scope.read(scope.focus)),
            PrimaryExpr::Expr(inner) => self.sequence(inner.value.as_ref().map_or(&[], |inner| &inner.0), scope),
            PrimaryExpr::VarRef(name) => match self.variables.iter().rfind(|(bound, _)| *bound == name) {
                Some((_, binding)) => Ok(scope.read(binding)),
                None => Err(ParseError::new(span.start, "this variable is not defined")),
            },
            PrimaryExpr::FunctionCall(call) => self.call(call, scope),
            PrimaryExpr::NamedFunctionRef(_) | PrimaryExpr::InlineFunction(_) => {
                Err(refused(span, "functions as values are"))
            }
            PrimaryExpr::MapConstructor(_) | PrimaryExpr::ArrayConstructor(_) | PrimaryExpr::UnaryLookup(_) => {
                Err(refused(span, "maps and arrays are"))
            }
        }
    }

    fn apply(&mut self, apply: &'a ApplyExpr, span: Span, scope: Scope) -> Estimated {
        let operand = self.path(&apply.path_expr, scope)?;
        match &apply.operator {
            ApplyOperator::SimpleMap(bodies) => bodies
                .iter()
                .try_fold(operand, |items, body| self.focused(&items, scope, |this, inner| this.path(body, inner))),
            ApplyOperator::Unary(signs) => {
                Ok(signs.iter().fold(operand, |operand, _| self.result(Family::Computes, &[operand], scope)))
            }
            ApplyOperator::Cast(target) | ApplyOperator::Castable(target) => {
                let family = functions::cast_to(&target.name.value);
                Ok(self.result(family.ok_or_else(|| refused(target.name.span, "this type is"))?, &[operand], scope))
            }
            ApplyOperator::InstanceOf(SequenceType::Item(Item {
                item_type: ItemType::AtomicOrUnionType(_) | ItemType::KindTest(KindTest::Any),
                ..
            })) => Ok(self.result(Family::Counts, &[operand], scope)),
            ApplyOperator::Treat(_) | ApplyOperator::InstanceOf(_) => Err(refused(span, "this test of a type is")),
        }
    }

    fn binary(&mut self, binary: &'a BinaryExpr, span: Span, scope: Scope) -> Estimated {
        use BinaryOperator::*;
        let (left, right) = (self.path(&binary.left, scope)?, self.path(&binary.right, scope)?);
        let family = match binary.operator {
            Range => return Err(refused(span, "ranges are")),
            Union | Intersect | Except => return Ok(self.sorted(left.plus(right), scope)),
            Comma => return Ok(left.plus(right)),
            Mul => {
                let digits = left.longest_digits() + right.longest_digits();
                self.result(Family::Reads, &[left, right], scope);
                return Ok(self.number(digits, scope));
            }
            GenEq | GenNe | GenLt | GenLe | GenGt | GenGe => {
                // Every item on one side is compared with every item on the other.
                self.steps += (left.count() * right.per_run).min(right.count() * left.per_run);
                self.steps += (left.bytes() * right.per_run + right.bytes() * left.per_run) / BYTES_PER_STEP;
                Family::Reads
            }
            ValueEq | ValueNe | ValueLt | ValueLe | ValueGt | ValueGe => Family::Reads,
            Or | And | Is | Precedes | Follows => Family::Counts,
            Add | Sub | Div | IntDiv | Mod => Family::Computes,
            Concat => Family::Copies,
        };
        Ok(self.result(family, &[left, right], scope))
    }

    fn call(&mut self, call: &'a FunctionCall, scope: Scope) -> Estimated {
        let (name, count) = (&call.name.value, call.arguments.len());
        let family = functions::function(name, count)
            .ok_or_else(|| refused(call.name.span, &format!("the function {}#{count} is", name.local_name())))?;
        let arguments = call.arguments.iter().map(|argument| self.single(argument, scope));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        if arguments.is_empty() {
            return Ok(self.result(family, slice::from_ref(&scope.read(scope.focus)), scope));
        }
        Ok(self.result(family, &arguments, scope))
    }

    /// Charges for a function or an operator, which has at least one argument.
    fn result(&mut self, family: Family, arguments: &[Bag], scope: Scope) -> Bag {
        let total = |of: fn(&Bag) -> f64| arguments.iter().map(of).sum::<f64>();
        let (first, runs) = (&arguments[0], scope.runs);
        let (bytes, longest) = (total(Bag::bytes), total(Bag::longest_bytes));
        self.steps += runs * CALL_STEPS + total(Bag::count);
        let read_bytes = match family {
            Family::Counts | Family::Root => 0.0,
            Family::Picks => arguments[1..].iter().map(Bag::bytes).sum(),
            Family::Names => runs * self.outline.name_bytes as f64,
            Family::Recodes => bytes * RECODING_GROWTH,
            _ => bytes,
        };
        self.steps += read_bytes / BYTES_PER_STEP;
        let result = match family {
            Family::Counts | Family::Reads => return Bag::of_one_value(runs, SHORT_BYTES),
            Family::Picks => return first.clone(),
            Family::Root => return Bag::of_document(self.outline, runs),
            Family::Computes => self.number(arguments.iter().map(Bag::longest_digits).fold(0.0, f64::max), scope),
            Family::ParsesDigits => self.number(longest.max(DOUBLE_DIGITS), scope),
            Family::Names => Bag::of_one_value(runs, self.outline.name_bytes as f64),
            Family::Copies => Bag::of_values(runs, 1.0, bytes, longest),
            Family::Recodes => {
                Bag::of_values(runs, 1.0, first.bytes() * RECODING_GROWTH, first.longest_bytes() * RECODING_GROWTH)
            }
            Family::Joins => {
                let separator_bytes = arguments.get(1).map_or(0.0, Bag::longest_bytes);
                Bag::of_values(runs, 1.0, bytes + first.count() * separator_bytes, first.per_run * longest)
            }
            Family::Splits => Bag::of_values(bytes, longest, bytes, longest),
            Family::Atomizes => Bag::of_values(first.count(), first.per_run, bytes, longest),
            Family::Deduplicates => {
                self.steps += first.per_run * (first.count() + bytes / BYTES_PER_STEP) / 2.0;
                Bag::of_values(first.count(), first.per_run, bytes, longest)
            }
        };
        self.steps = capped(self.steps + result.count() + result.bytes() / BYTES_PER_STEP);
        result
    }

    /// The result of arithmetic that yields about `digits` digits.
    fn number(&mut self, digits: f64, scope: Scope) -> Bag {
        if digits > MAX_XPATH_DIGITS as f64 {
            self.steps = UNAFFORDABLE;
        }
        Bag::of_one_value(scope.runs, SHORT_BYTES.max(digits + 1.0))
    }
}
