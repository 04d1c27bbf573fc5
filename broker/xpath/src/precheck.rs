//! Bounds an expression before the parser sees it, since parsing is recursive and exponential in the nesting.

use xee_xpath_lexer::{Token, lexer};

use crate::error::ParseError;
use crate::limits::{MAX_XPATH_NESTED_TOKENS, MAX_XPATH_TOKENS};

pub(crate) fn precheck(text: &str) -> Result<(), ParseError> {
    // How often the parser may read a token, for each bracket that is open.
    let mut readings = Vec::new();
    let mut total = 0;
    let mut follows_if = false;
    for (position, (token, span)) in lexer(text).enumerate() {
        let refuse = |message: String| Err(ParseError::new(span.start, message));
        if position == MAX_XPATH_TOKENS {
            return refuse(format!("the expression is longer than the limit of {MAX_XPATH_TOKENS} tokens"));
        }
        let current = readings.last().copied().unwrap_or(1);
        total += current;
        if total > MAX_XPATH_NESTED_TOKENS {
            return refuse(format!(
                "the expression is nested too deeply: the limit is {MAX_XPATH_NESTED_TOKENS} tokens, \
                 where a token counts double for each bracket around it"
            ));
        }
        match token {
            // What fails as a condition is tried again as a function's argument.
            Token::LeftParen if follows_if => readings.push(current * 3),
            Token::LeftParen | Token::LeftBracket => readings.push(current * 2),
            Token::RightParen | Token::RightBracket => drop(readings.pop()),
            Token::LeftBrace => return refuse("inline functions, maps and arrays are not allowed".into()),
            _ => {}
        }
        follows_if = token == Token::If;
    }
    Ok(())
}
