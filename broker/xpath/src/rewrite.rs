//! Rewrites an expression around two places where the interpreter departs from XPath.
//!
//! - Arithmetic fails on `<total> 12 </total>`, though a cast ignores the spaces. So an operand that may be untyped is
//!   given the cast that the specification implies.
//! - A predicate fails if it yields several nodes, as `order[item]` may. So nodes are turned into a boolean first.

use std::sync::LazyLock;

use xee_xpath_ast::ast::{
    ApplyExpr, ApplyOperator, BinaryOperator, Expr, ExprS, ExprSingle, ExprSingleS, FunctionCall, Name, PathExpr,
    Postfix, PrimaryExpr, Span, StepExpr,
};
use xee_xpath_ast::{FN_NAMESPACE, WithSpan};

use crate::functions::{Family, function};

static TRUE_IF_NODE: LazyLock<ApplyOperator> =
    LazyLock::new(|| operator_of(". ! (if (. instance of node()) then true() else .)"));
static CAST_NODE: LazyLock<ApplyOperator> = LazyLock::new(|| operator_of(". cast as xs:double?"));
static CAST_IF_UNTYPED: LazyLock<ApplyOperator> =
    LazyLock::new(|| operator_of(". ! (if (data(.) instance of xs:untypedAtomic) then . cast as xs:double else .)"));

fn operator_of(template: &str) -> ApplyOperator {
    let parsed = ExprSingle::parse(template).expect("the template is XPath");
    let ExprSingle::Apply(apply) = unwrapped(&parsed.value) else { unreachable!("the template applies an operator") };
    apply.operator.clone()
}

/// The parser wraps an operator's expression in a path of one parenthesized step.
fn unwrapped(expression: &ExprSingle) -> &ExprSingle {
    let ExprSingle::Path(path) = expression else { return expression };
    parenthesized(path).unwrap_or(expression)
}

fn parenthesized(path: &PathExpr) -> Option<&ExprSingle> {
    let [step] = &path.steps[..] else { return None };
    let StepExpr::PrimaryExpr(primary) = &step.value else { return None };
    let PrimaryExpr::Expr(inner) = &primary.value else { return None };
    let [only] = &inner.value.as_ref()?.0[..] else { return None };
    Some(unwrapped(&only.value))
}

fn is_arithmetic(operator: BinaryOperator) -> bool {
    use BinaryOperator::*;
    matches!(operator, Add | Sub | Mul | Div | IntDiv | Mod)
}

fn cast(operand: &mut PathExpr) {
    let Some(last) = operand.steps.last() else { return };
    let operator = match (&last.value, parenthesized(operand)) {
        (StepExpr::AxisStep(_), _) => CAST_NODE.clone(),
        (StepExpr::PrimaryExpr(primary), _) if matches!(primary.value, PrimaryExpr::Literal(_)) => return,
        (_, Some(ExprSingle::Binary(binary))) if is_arithmetic(binary.operator) => return,
        _ => CAST_IF_UNTYPED.clone(),
    };
    let span = last.span;
    *operand = applied(PathExpr { steps: std::mem::take(&mut operand.steps) }, operator, span);
}

fn in_predicate(predicate: &mut ExprS) {
    let (parts, span) = (&mut predicate.value.0, predicate.span);
    rewrite(parts);
    let only = if let [only] = &parts[..] { Some(unwrapped(&only.value)) } else { None };
    if only.is_some_and(yields_no_nodes) {
        return;
    }
    let ends_in_axis =
        |path: &PathExpr| matches!(path.steps.last().map(|step| &step.value), Some(StepExpr::AxisStep(_)));
    let yields_only_nodes = matches!(only, Some(ExprSingle::Path(path)) if ends_in_axis(path));
    let whole = path_of(PrimaryExpr::Expr(Some(Expr(std::mem::take(parts))).with_span(span)), span);
    let repaired = match yields_only_nodes {
        true => call("exists", whole, span),
        false => applied(call("head", whole, span), TRUE_IF_NODE.clone(), span),
    };
    parts.push(ExprSingle::Path(repaired).with_span(span));
}

/// Returns `false` when in doubt.
fn yields_no_nodes(expression: &ExprSingle) -> bool {
    use BinaryOperator::{Except, Intersect, Union};
    match expression {
        ExprSingle::Binary(binary) => !matches!(binary.operator, Union | Intersect | Except),
        ExprSingle::Quantified(_) => true,
        ExprSingle::Path(path) => match path.steps.last().map(|step| &step.value) {
            Some(StepExpr::PrimaryExpr(primary)) => match &primary.value {
                PrimaryExpr::Literal(_) => true,
                PrimaryExpr::FunctionCall(call) => {
                    matches!(function(&call.name.value, call.arguments.len()), Some(Family::Counts | Family::Reads))
                }
                _ => false,
            },
            _ => false,
        },
        _ => false,
    }
}

fn path_of(primary: PrimaryExpr, span: Span) -> PathExpr {
    PathExpr { steps: vec![StepExpr::PrimaryExpr(primary.with_span(span)).with_span(span)] }
}

fn applied(path_expr: PathExpr, operator: ApplyOperator, span: Span) -> PathExpr {
    let apply = ExprSingle::Apply(ApplyExpr { path_expr, operator }).with_span(span);
    path_of(PrimaryExpr::Expr(Some(Expr(vec![apply])).with_span(span)), span)
}

fn call(function: &str, argument: PathExpr, span: Span) -> PathExpr {
    let name = Name::new(function.to_owned(), FN_NAMESPACE.to_owned(), String::new()).with_span(span);
    let arguments = vec![ExprSingle::Path(argument).with_span(span)];
    path_of(PrimaryExpr::FunctionCall(FunctionCall { name, arguments }), span)
}

/// Does not look inside the forms that are refused.
pub(crate) fn rewrite(expressions: &mut [ExprSingleS]) {
    expressions.iter_mut().for_each(in_single);
}

fn in_single(expression: &mut ExprSingleS) {
    let [first, second] = match &mut expression.value {
        ExprSingle::Path(path) => return in_path(path),
        ExprSingle::Apply(apply) => {
            in_path(&mut apply.path_expr);
            return match &mut apply.operator {
                ApplyOperator::SimpleMap(bodies) => bodies.iter_mut().for_each(in_path),
                ApplyOperator::Unary(_) => cast(&mut apply.path_expr),
                _ => {}
            };
        }
        ExprSingle::Binary(binary) => {
            for operand in [&mut binary.left, &mut binary.right] {
                in_path(operand);
                if is_arithmetic(binary.operator) {
                    cast(operand);
                }
            }
            return;
        }
        ExprSingle::If(choice) => {
            rewrite(&mut choice.condition.value.0);
            [&mut choice.then, &mut choice.else_]
        }
        ExprSingle::Let(binding) => [&mut binding.var_expr, &mut binding.return_expr],
        ExprSingle::For(each) => [&mut each.var_expr, &mut each.return_expr],
        ExprSingle::Quantified(each) => [&mut each.var_expr, &mut each.satisfies_expr],
    };
    in_single(first);
    in_single(second);
}

fn in_path(path: &mut PathExpr) {
    for step in &mut path.steps {
        match &mut step.value {
            StepExpr::AxisStep(step) => step.predicates.iter_mut().for_each(in_predicate),
            StepExpr::PrimaryExpr(primary) => in_primary(&mut primary.value),
            StepExpr::PostfixExpr { primary, postfixes } => {
                in_primary(&mut primary.value);
                for postfix in postfixes {
                    if let Postfix::Predicate(test) = postfix {
                        in_predicate(test);
                    }
                }
            }
        }
    }
}

fn in_primary(primary: &mut PrimaryExpr) {
    match primary {
        PrimaryExpr::Expr(inner) => inner.value.iter_mut().for_each(|inner| rewrite(&mut inner.0)),
        PrimaryExpr::FunctionCall(call) => rewrite(&mut call.arguments),
        _ => {}
    }
}
