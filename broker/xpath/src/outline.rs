//! The shape of a document, read within the limits before a tree is built for it.

use hashbrown::HashMap;
use xmlparser::{ElementEnd, Token, Tokenizer};

use crate::error::Limit;
use crate::limits::{MAX_XML_ATTRIBUTES, MAX_XML_DEPTH, MAX_XML_NAMESPACES, MAX_XML_NODES};

/// Passing a node while gathering an element's text costs about as much as copying this many bytes.
const BYTES_PER_NODE: u32 = 4;
const SAMPLE_BRANCHES: usize = 10;
const SAMPLE_LEAVES_PER_BRANCH: usize = 7;
const SAMPLE_TEXT_BYTES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Element,
    /// Includes namespace declarations.
    Attribute,
    Other,
}

pub(crate) struct Node {
    pub(crate) kind: Kind,
    pub(crate) parent: u32,
    name: u32,
    /// An upper bound on the length of the node's string value.
    pub(crate) bytes: u32,
}

/// The nodes in document order. The first is the document, and is its own parent.
pub(crate) struct Outline {
    pub(crate) nodes: Vec<Node>,
    /// Local names. The sample has none, and passes every name test.
    names: HashMap<Box<str>, u32>,
    /// The most that asking for a node's name or namespace can read or return.
    pub(crate) name_bytes: usize,
}

impl Outline {
    /// `None` if the text is not XML, or has a document type declaration.
    pub(crate) fn scan(text: &str) -> Result<Option<Self>, Limit> {
        let mut outline = Self::empty();
        let mut current = 0;
        // For each open element, the namespace declarations on it and above it.
        let mut namespaces: Vec<usize> = Vec::new();
        let mut attributes = 0;
        for token in Tokenizer::from(text) {
            match token {
                Ok(Token::ElementStart { local, span, .. }) => {
                    current = outline.add_named(Kind::Element, current, &local, 0);
                    outline.name_bytes = outline.name_bytes.max(span.len());
                    namespaces.push(namespaces.last().copied().unwrap_or(0));
                    attributes = 0;
                }
                Ok(Token::Attribute { prefix, local, value, span }) => {
                    outline.add_named(Kind::Attribute, current, &local, value.len());
                    attributes += 1;
                    let mut name_bytes = prefix.len() + ":".len() + local.len();
                    if let Some(declared) = namespaces.last_mut().filter(|_| prefix == "xmlns" || local == "xmlns") {
                        *declared += 1;
                        name_bytes = span.len() + *declared * BYTES_PER_NODE as usize;
                    }
                    outline.name_bytes = outline.name_bytes.max(name_bytes);
                }
                Ok(Token::ElementEnd { end: ElementEnd::Close(..) | ElementEnd::Empty, .. }) => {
                    current = outline.nodes[current as usize].parent;
                    namespaces.pop();
                }
                Ok(Token::Text { text } | Token::Cdata { text, .. } | Token::Comment { text, .. }) => {
                    outline.add(Kind::Other, current, text.len());
                }
                Ok(Token::ProcessingInstruction { target, span, .. }) => {
                    outline.add(Kind::Other, current, span.len());
                    outline.name_bytes = outline.name_bytes.max(target.len());
                }
                Ok(Token::Declaration { .. } | Token::ElementEnd { .. }) => {}
                Ok(_) | Err(_) => return Ok(None),
            }
            if outline.nodes.len() > MAX_XML_NODES {
                return Err(Limit::Nodes);
            } else if namespaces.len() > MAX_XML_DEPTH {
                return Err(Limit::Depth);
            } else if attributes > MAX_XML_ATTRIBUTES {
                return Err(Limit::Attributes);
            } else if namespaces.last().is_some_and(|declared| *declared > MAX_XML_NAMESPACES) {
                return Err(Limit::Namespaces);
            }
        }
        Ok(Some(outline.with_text_summed()))
    }

    /// A small document. An expression that is too costly on it is refused outright.
    pub(crate) fn sample() -> Self {
        let mut outline = Self::empty();
        let root = outline.add(Kind::Element, 0, 0);
        for _ in 0..SAMPLE_BRANCHES {
            let branch = outline.add(Kind::Element, root, 0);
            outline.add(Kind::Attribute, branch, SAMPLE_TEXT_BYTES);
            for _ in 0..SAMPLE_LEAVES_PER_BRANCH {
                let leaf = outline.add(Kind::Element, branch, 0);
                outline.add(Kind::Other, leaf, SAMPLE_TEXT_BYTES);
            }
        }
        outline.with_text_summed()
    }

    /// A test of whether a node has this local name.
    pub(crate) fn is_named(&self, local_name: &str) -> impl Fn(&Node) -> bool + use<> {
        let (any, name) = (self.names.is_empty(), self.names.get(local_name).copied());
        move |node| any || Some(node.name) == name
    }

    fn empty() -> Self {
        let mut outline = Self { nodes: Vec::new(), names: HashMap::new(), name_bytes: SAMPLE_TEXT_BYTES };
        outline.add(Kind::Other, 0, 0);
        outline
    }

    fn add(&mut self, kind: Kind, parent: u32, bytes: usize) -> u32 {
        self.nodes.push(Node { kind, parent, name: 0, bytes: bytes as u32 });
        self.nodes.len() as u32 - 1
    }

    fn add_named(&mut self, kind: Kind, parent: u32, name: &str, bytes: usize) -> u32 {
        let position = self.add(kind, parent, bytes);
        self.nodes[position as usize].name = *self.names.entry_ref(name).or_insert(position);
        position
    }

    fn with_text_summed(mut self) -> Self {
        for position in (1..self.nodes.len()).rev() {
            let Node { kind, parent, bytes, .. } = self.nodes[position];
            self.nodes[parent as usize].bytes += BYTES_PER_NODE + if kind == Kind::Attribute { 0 } else { bytes };
        }
        self
    }
}
